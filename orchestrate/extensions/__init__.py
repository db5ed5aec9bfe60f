"""What users bring, as files: agent definitions, skills, plugins, styles, instructions and notes."""
