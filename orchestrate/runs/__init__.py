"""What is stored about a run, and finding it again."""
