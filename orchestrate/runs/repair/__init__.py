"""Making a run with damaged files fit to go on. docs/storage.md says what becomes of each file."""
