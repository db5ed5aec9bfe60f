"""What a shell command would do, found without running it.

`parsing` and `lexing` turn the text into `syntax`. `flow` follows that through its branches and loops, and gives each
simple command to `parts`, which expands its words, peels its wrappers, and asks `programs` whether it only reads.
Every step works from a list of what it understands. Anything else is a doubt, or is not read-only.
"""

from orchestrate.policy.commands.findings import Analysis, Part
from orchestrate.policy.commands.flow import analyse
from orchestrate.policy.commands.outline import outline

__all__ = ["Analysis", "Part", "analyse", "outline"]
