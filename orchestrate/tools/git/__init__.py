"""Lets an agent in the user's own checkout commit, branch, fetch and push, once the user allows it.

Its shell stays in the sandbox, where the git directory is read-only and there are no keys. `bridge` gives that shell a
function `git`, which hands such calls to us. `calls` says which those are, and `outside` runs them as the user.
Hooks and filters may run files that the agent can edit, so `hooks` sends them back into the sandbox.
"""
