"""A run as one page of HTML, which has no script and loads nothing."""
