"""Records what a job or a chat changes in the user's files, so that it can be undone.

`journal` lists a run's changes, each with a copy of what it replaced, and `undoing` plays them backwards. `recorder`
fills the journal. A file tool says which file it will change. A command does not, so before and after it `scan` lists
the directory and compares it with the copy in `mirror`. `tools/recording.py` does that around each tool call, and asks
the user first if the call would destroy a file that has no copy.
"""
