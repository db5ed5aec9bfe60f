"""The task board and plan files."""
