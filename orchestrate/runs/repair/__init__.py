"""Making a run with damaged files fit to go on."""
