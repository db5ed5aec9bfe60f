"""A chat: a job whose main agent waits for the user, who steers it by mail."""
