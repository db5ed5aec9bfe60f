"""Fires the user's hooks: what each event is told, and what comes of the answer.

`firing` serves the whole run, `agent` one agent, and `calls` its tool calls.
"""
