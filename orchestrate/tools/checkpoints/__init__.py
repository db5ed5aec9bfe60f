"""Taking back what a job or a chat changed in the user's files.

A run's `journal` lists its changes, with a copy of what each replaced, and `undoing` plays that backwards. The
`recorder` fills the journal. A file tool says which file it will change. A command does not, so the directory is
compared (`scan`) with a copy of itself (`mirror`) before and after. `calls` does that around a tool call, and asks
first if the call would destroy (`risk`) a file that has no copy.
"""
