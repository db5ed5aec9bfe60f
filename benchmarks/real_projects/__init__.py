"""A scripted team does ordinary work in real projects, with the suggested commands and the default sandbox."""
