"""Text for the terminal that several commands and views share."""
