"""Something that the sandbox kept from a command, and that the user could allow."""

from typing import Any, Literal

import msgspec

BlockKind = Literal["host", "port", "read", "write", "docker", "git"]


class Block(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: BlockKind
    target: str
    """A host with its port, a port of the user's machine, a real path, or a command."""
    patterns: tuple[str, ...] = ()
    """For a command: the beginnings of the commands that a lasting permission would cover."""

    @property
    def action(self) -> str:
        """Completes "A command wants to …"."""
        return {
            "host": f"connect to {self.target}",
            "port": f"connect to port {self.target} of your machine",
            "read": f"read {self.target}",
            "write": f"read and write {self.target}",
            "docker": f"run `{self.target}` outside the sandbox, for Docker",
            "git": f"run `{self.target}` in your repository",
        }[self.kind]

    @property
    def settings(self) -> dict[str, Any]:
        """What allows it, as part of a settings file. Empty for a command that no pattern can describe."""
        rules = {"permissions": {"allow": [f"Bash({each} *)" for each in self.patterns]}}
        match self.kind:
            case "host":
                return {"sandbox": {"network": {"allowedDomains": [self.target]}}}
            case "port":
                return {"sandbox": {"network": {"hostPorts": [int(self.target)]}}}
            case "read" | "write":
                return {"sandbox": {"filesystem": {f"allow{self.kind.title()}": [self.target]}}}
            case "docker" if self.patterns:
                return {"sandbox": {"excludedCommands": [f"{each} *" for each in self.patterns]}, **rules}
        return rules if self.patterns else {}
