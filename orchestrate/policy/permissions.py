"""One agent's mode, rules and folders, and the decision on a path that it reads or writes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec

from orchestrate.policy.access import ReadsPath, WritesPath
from orchestrate.policy.agent_paths import AgentPaths, holds_keys
from orchestrate.policy.decision import Decision, by_rule
from orchestrate.policy.domains import RuledList, in_both
from orchestrate.policy.modes import Mode
from orchestrate.policy.path_patterns import GlobIndex, candidates, escaped, literal
from orchestrate.policy.rules import EDITORS, READERS, Behaviour, Rule

PLANNING = "you are in plan mode, which is read-only until your plan is approved."


class Bounds(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What settings forbid in every mode, whatever the rules allow."""

    no_outside_reads: bool = False
    no_outside_writes: bool = False
    no_questions: bool = False
    no_new_rules: bool = False

    def joined_with(self, other: Self) -> Self:
        return type(self)(**{name: getattr(self, name) or getattr(other, name) for name in self.__struct_fields__})


@dataclass(frozen=True)
class Permissions:
    mode: Mode
    rules: Sequence[Rule]
    agent_paths: AgentPaths
    own_commands: Collection[str] = ()
    """The user's `--verify` and `--setup`, and the present task's check, which are always allowed."""
    is_sandboxed: bool = False
    trusts_sandbox: bool = True
    """Whether sandboxed commands pass without asking."""
    excluded_commands: Sequence[str] = ()
    """Patterns of commands that run outside the sandbox."""
    only_commands: Sequence[str] = ()
    """If the agent's definition gives it no more of Bash than these patterns. They allow nothing by themselves."""
    ceiling: "Permissions | None" = None
    """On a worker, the worker's own permissions. What those do not allow outright is denied."""
    bounds: Bounds = field(default_factory=Bounds)

    def first(self, behaviour: Behaviour, matches: Callable[[Rule], bool]) -> Rule | None:
        return next((rule for rule in self._in_force if rule.behaviour == behaviour and matches(rule)), None)

    def restriction(self, matches: Callable[[Rule], bool]) -> Rule | None:
        return self.first("deny", matches) or self.first("ask", matches)

    def hides(self, tool: str) -> bool:
        return self.first("deny", lambda rule: rule.matches_whole(tool) and not rule.is_passing) is not None

    def domains(self) -> RuledList:
        """What the rules say of the addresses to which a fetch leads. No mode changes that."""
        allowed, denied = (
            [str(rule.domain) for rule in self.rules if rule.domain and rule.behaviour == behaviour]
            for behaviour in ("allow", "deny")
        )
        if self.ceiling:
            return RuledList(in_both(allowed, map(str, self.ceiling.domains().allowed)), denied)
        return RuledList(allowed, denied)

    def may_list(self, path: Path) -> bool:
        """Whether a search of a folder may take in this file."""
        is_restricted = self._path_rules and self.path_restriction(ReadsPath(path))
        return not (is_restricted or holds_keys(path))

    def path_restriction(self, access: ReadsPath | WritesPath) -> Rule | None:
        """A link counts by its own name and by its target's. What may not be read may not be edited either."""
        families = (*READERS, *EDITORS) if isinstance(access, WritesPath) else READERS
        return _gravest(rule for rule in self._covering(*_names(access)) if rule.tool in families)

    def denied_paths(self, family: Sequence[str]) -> list[Path]:
        """What exists now that deny rules about `READERS` or `EDITORS` cover, as few paths as will do. It blocks."""
        existing = self._existing(lambda rule: rule.behaviour == "deny" and rule.tool in family)
        found: set[Path] = set()
        for path in sorted({path for path, _ in existing}):
            if found.isdisjoint(path.parents):
                found.add(path)
        return sorted(found)

    def restriction_below(self, folder: Path) -> Rule | None:
        """For a command that reads every file in a folder. It blocks."""
        existing = self._existing(lambda rule: rule.tool in READERS)
        return _gravest(rule for path, rule in existing if path.is_relative_to(folder))

    def judge_path(self, tool: str, access: ReadsPath | WritesPath) -> Decision:
        path, agent_paths, writes = access.path, self.agent_paths, isinstance(access, WritesPath)
        folder, rule = agent_paths.folder_of(path, writes=writes), self.path_restriction(access)
        if rule and rule.behaviour == "deny":
            return by_rule(rule, str(path))
        if holds_keys(path):
            return Decision("deny", f"{path} may hold keys or tokens, so no agent can use it.")
        is_git = writes and folder is not None and ".git" in map(str.casefold, path.relative_to(folder).parts)
        if agent_paths.worktree and (folder is None or is_git):
            return Decision(
                "deny", f"{path} is outside the files of your worktree, {agent_paths.root}. Use a path inside it."
            )
        if writes and self.mode == "plan":
            return Decision("deny", PLANNING)
        if folder is None and (self.bounds.no_outside_writes if writes else self.bounds.no_outside_reads):
            setting = f"block{'Writes' if writes else 'Reads'}OutsideWorkingDirectories"
            return Decision("deny", f"{path} is outside the working directories, and the setting {setting} is on.")
        if rule:
            return by_rule(rule, str(path))
        if self.mode == "bypassPermissions":
            return Decision("allow", "the mode is bypassPermissions.")
        if writes and any(map(agent_paths.is_protected, _names(access))):
            return Decision(
                "ask", f"{path} is protected, since it decides what runs or what is allowed.", str(path), is_firm=True
            )
        return self._judge_unrestricted_path(tool, access, folder)

    def _judge_unrestricted_path(self, tool: str, access: ReadsPath | WritesPath, folder: Path | None) -> Decision:
        path, writes = access.path, isinstance(access, WritesPath)
        if folder and (not writes or self.mode in ("acceptEdits", "auto")):
            return Decision(
                "allow", f"{path} is in a working directory" + (f", and the mode is {self.mode}." if writes else ".")
            )
        names = [self.agent_paths.as_users(each) for each in _names(access)]
        family = (EDITORS if writes else READERS)[0]

        def allows(rule: Rule) -> bool:
            return (rule.is_about(tool) or rule.tool == family) and (
                not rule.specifier or all(map(rule.matches_path, names))
            )

        if rule := self.first("allow", allows):
            return by_rule(rule, str(path))
        why = f"the mode {self.mode} asks before edits." if folder else f"{path} is outside the working directories."
        scope = self.agent_paths.as_users(folder) if folder else path
        return Decision("ask", why, str(path), suggestions=(f"{family}({literal(scope)})",))

    @cached_property
    def _in_force(self) -> Sequence[Rule]:
        return [rule for rule in self.rules if rule.behaviour != "ask" or self.mode != "bypassPermissions"]

    @cached_property
    def _path_rules(self) -> list[Rule]:
        return [rule for rule in self._in_force if rule.restricts and rule.globs]

    @cached_property
    def _index(self) -> GlobIndex:
        return GlobIndex([rule.globs for rule in self._path_rules])

    def _covering(self, *paths: Path) -> Iterator[Rule]:
        """The restrictions on any of these, or on the user's files of which they are copies."""
        forms = {form for path in paths for form in (path, self.agent_paths.as_users(path))}
        rules = (self._path_rules[position] for position in self._index.positions(*forms))
        return (rule for rule in rules if any(map(rule.matches_path, forms)))

    def _existing(self, counts: Callable[[Rule], bool]) -> Iterator[tuple[Path, Rule]]:
        agent_paths = self.agent_paths
        trees = [tree for tree in (agent_paths.project, agent_paths.worktree) if tree]
        globs = [each for rule in filter(counts, self._path_rules) for each in rule.globs]
        if agent_paths.worktree:
            theirs, ours = (f"{escaped(str(tree))}/" for tree in trees)
            globs += [ours + each.removeprefix(theirs) for each in globs if each.startswith(theirs)]
        for path in candidates(globs, trees):
            yield from ((path, rule) for rule in self._covering(path) if counts(rule))


def _gravest(rules: Iterable[Rule]) -> Rule | None:
    return min(rules, key=lambda rule: rule.behaviour != "deny", default=None)


def _names(access: ReadsPath | WritesPath) -> set[Path]:
    return {access.path, access.written or access.path}
