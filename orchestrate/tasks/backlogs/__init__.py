"""Other tools' backlogs. Each reader gives a `Backlog`, and `resolution` makes tasks of it."""
