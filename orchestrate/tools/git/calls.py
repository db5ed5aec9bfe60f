"""The git commands that may run outside the sandbox. No option listed here names a program, or a file to read."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrate.errors import OrchestrateError
from orchestrate.policy.commands.programs.options import NotReadOnlyError, Options, ParsedOptions
from orchestrate.text import listing

SUBCOMMANDS = {
    "add": Options("AuvnNf", "all update verbose dry-run intent-to-add force no-all renormalize chmod:"),
    "rm": Options("rqf", "cached quiet force ignore-unmatch"),
    "reset": Options("q", "quiet soft mixed"),
    "restore": Options("Sq", "staged quiet"),
    "commit": Options(
        "am:F:qsnoiS::C:",
        """all message: file: quiet signoff no-signoff no-verify only include amend no-edit allow-empty author: date:
        reset-author fixup: squash: gpg-sign:: no-gpg-sign trailer: cleanup: reuse-message: allow-empty-message""",
    ),
    "branch": Options("dDmMfqtu:", "delete move force quiet track:: no-track set-upstream-to: unset-upstream"),
    "tag": Options("asdfm:F:", "annotate sign no-sign delete force message: file:"),
    "switch": Options("c:C:dqt", "create: force-create: detach quiet track:: no-track"),
    "checkout": Options("b:B:qt", "detach quiet track:: no-track"),
    "fetch": Options(
        "pPtnfqv", "all prune prune-tags tags no-tags force quiet verbose dry-run depth: deepen: unshallow"
    ),
    "push": Options(
        "ufdnqvo:",
        """set-upstream force force-with-lease:: force-if-includes delete dry-run quiet verbose all tags follow-tags
        atomic no-verify porcelain push-option:""",
    ),
}
_TAKE_PATHS = ("add", "rm", "reset", "restore", "commit")
_ONLY_WITH = {"rm": ("cached",), "restore": ("staged", "S")}
"""Without one of these they would write the user's files, and no sandbox would protect any."""


class GitRefusedError(OrchestrateError):
    """The message goes to the model, as git's own error would."""


@dataclass(frozen=True)
class GitCall:
    subcommand: str
    given: ParsedOptions
    paths: Sequence[str]
    """What follows `--`."""

    @classmethod
    def parse(cls, words: Sequence[str]) -> "GitCall":
        subcommand, *rest = words
        options, dashes = SUBCOMMANDS[subcommand], [*rest, "--"].index("--")
        try:
            given = options.read(rest[:dashes])
        except NotReadOnlyError:
            names = [f"--{name.rstrip(':')}" for name in options.long.split()]
            raise GitRefusedError(
                f"Here git {subcommand} takes only {listing(names, 30)} and their short forms."
            ) from None
        if (needed := _ONLY_WITH.get(subcommand)) and not given.has(*needed):
            raise GitRefusedError(f"Here git {subcommand} works only with --{needed[0]}. Change the files yourself.")
        paths = rest[dashes + 1 :]
        if paths and subcommand not in _TAKE_PATHS:
            raise GitRefusedError(f"Here git {subcommand} takes no paths. To restore a file: git show HEAD:FILE > FILE")
        return cls(subcommand, given, paths)

    @property
    def operands(self) -> list[str]:
        return [*self.given.operands, *self.paths]

    @property
    def message_file(self) -> str | None:
        """It has to be read in the sandbox, or any file could be made a message."""
        return next(reversed(self.given.values("F", "file")), None)

    @property
    def writes_config(self) -> bool:
        changes_branch = self.subcommand == "branch" and not all(name in "fq" for name, _ in self.given.options)
        sets_upstream = self.subcommand == "push" and self.given.has("u", "set-upstream")
        return changes_branch or sets_upstream or (self.moves_head and self.given.has("t", "track"))

    @property
    def moves_head(self) -> bool:
        return self.subcommand in ("switch", "checkout")

    def arguments(self, message_file: str) -> list[str]:
        """Spelled afresh, so that git cannot read a word differently from us."""
        words = [self.subcommand]
        for name, value in self.given.options:
            is_short = len(name) == 1
            if name in ("F", "file"):
                words.append(f"--file={message_file}")
            elif value:
                words.append(f"-{name}{value}" if is_short else f"--{name}={value}")
            else:
                takes_value = SUBCOMMANDS[self.subcommand].needs_value(flag := f"-{name}" if is_short else f"--{name}")
                words += [flag, ""] if takes_value else [flag]
        has_dashes = self.paths or self.subcommand == "checkout"  # There they say that nothing before is a path.
        return [*words, *self.given.operands, *(["--"] if has_dashes else []), *self.paths]
