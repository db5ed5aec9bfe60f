"""Who does a teammate's work: our model, a program, or a guest. The task's life cycle is the same."""
