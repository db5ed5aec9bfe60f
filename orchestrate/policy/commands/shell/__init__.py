"""The shell's language: parsing a script, and expanding its words into arguments. Start at `syntax.py`."""
