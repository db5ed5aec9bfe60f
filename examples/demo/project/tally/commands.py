"""The modules that can be named on the command line. Each has a `report(path)`."""

COMMANDS = []
