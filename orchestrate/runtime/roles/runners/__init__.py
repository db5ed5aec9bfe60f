"""Who does a teammate's work: our model, a program, or a guest. The steps of a task are the same."""
