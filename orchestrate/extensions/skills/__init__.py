"""Skills and commands: instructions in Markdown files, which reach a conversation only when they are used."""
