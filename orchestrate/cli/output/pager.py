"""A patch on a terminal, with the pager and the colours that the user has chosen for git."""

import os
import signal
import subprocess
from dataclasses import dataclass
from typing import Self

from orchestrate.cli.output.diffs import COLOURS, patch_lines
from orchestrate.cli.output.terminal import console, show_bytes
from orchestrate.worktrees.git import Git

_OFF, _ON = ("false", "no", "off", "0", "never", ""), ("true", "yes", "on", "1")
_COULD_NOT_RUN = (126, 127)


@dataclass(frozen=True)
class Pager:
    command: str
    colours: dict[str, str]
    """An escape code for each kind of line that has one."""

    @classmethod
    async def of(cls, git: Git) -> Self:
        settings = await git.settings(r"^(pager|color)\.diff$")
        command = settings.get("pager.diff", "true")
        if command.lower() in (*_ON, *_OFF):
            command = await git.text("var", "GIT_PAGER") if command.lower() in _ON else ""
        *users, _ours = (await git.text("config", "--get-all", "color.ui")).split("\n")  # `Git` turns it off.
        is_off = settings.get("color.diff", ["auto", *users][-1]).lower() in _OFF
        if is_off or console().no_color or console().is_dumb_terminal:
            return cls(command, {})
        get = ("config", "--get-color")
        return cls(command, {kind: await git.text(*get, f"color.diff.{kind}", it) for kind, it in COLOURS.items()})

    def show(self, patch: bytes) -> None:
        """Returns when the user has left the pager."""
        lines = ((self.colours.get(kind), line) for kind, line in patch_lines(patch))
        text = "".join(f"{code}{line}\x1b[m\n" if code else f"{line}\n" for code, line in lines)
        data = text.encode(console().encoding, errors="replace")
        if not (data and self.command) or self._page(data) in _COULD_NOT_RUN:
            show_bytes(data)

    def _page(self, data: bytes) -> int:
        environment = {"LESS": "FRX", "LV": "-c", **os.environ}  # As git does: pass colours, and do not page a little.
        usual = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the pager's to handle.
        try:
            return subprocess.run(self.command, shell=True, input=data, env=environment, check=False).returncode
        finally:
            signal.signal(signal.SIGINT, usual)
