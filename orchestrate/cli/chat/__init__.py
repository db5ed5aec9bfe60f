"""The chat's terminal.

It has two halves, which share only the values in `frame.py`. `prompt`, `keys`, `menu` and `completion` run on
prompt_toolkit in the thread that `bridge` starts, and import nothing slow, so that the prompt is up at once.
The rest runs under trio, beside the run. Start reading at `session.py`.
"""
