"""Where a run meets its hooks: what each event is told, and what comes of the answer.

`firing` serves the whole run, `session` its start and end, `agent` one agent's life, and `calls` its tool calls.
"""
