"""Reading the command line: flags, help, Tab completion, and the answers to mistakes."""
