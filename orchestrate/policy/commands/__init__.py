"""What a shell command would do, found without running it.

`shell/` parses the text. `flow` follows the script through its branches and loops, and passes each command in it to
`simple_command`, which expands its words, removes wrappers such as `env`, and asks `programs/` whether it only reads.
Every step works from a list of what it understands. Anything else is reported as not understood, or not read-only.
"""

from orchestrate.policy.commands.findings import Analysis, Part
from orchestrate.policy.commands.flow import analyse
from orchestrate.policy.commands.outline import outline

__all__ = ["Analysis", "Part", "analyse", "outline"]
