"""`orchestrate batch`: many headless jobs from one file."""
