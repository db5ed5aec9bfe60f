"""A machine that lends itself to runs that were started elsewhere: `orchestrate worker`."""
