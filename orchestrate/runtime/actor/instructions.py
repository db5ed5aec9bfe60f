"""Brings one agent its instructions: the project's at the start, and the rest with the files that they are about."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import trio

from orchestrate.agents.agent import Agent
from orchestrate.agents.asides import Aside, matches
from orchestrate.agents.framing import reminder
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.transcript import Told
from orchestrate.config.instruction_places import places_of
from orchestrate.config.names import MAIN
from orchestrate.config.note_folders import note_folders_of
from orchestrate.config.policy import Policy
from orchestrate.extensions.instructions import Finder, Instructions
from orchestrate.extensions.notes import Contents, NoteFolder
from orchestrate.policy.permissions import Permissions
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime.hooks.agent import AgentHooks
from orchestrate.text import listing, well_formed


@dataclass(frozen=True)
class _Due:
    file: Instructions
    reason: str
    """As hooks know it."""
    trigger: str
    reach: str


@dataclass
class InstructionLoader(Feature):
    store: RunStore
    policy: Policy
    environment: Mapping[str, str]
    agent: Agent
    hooks: AgentHooks
    _of_project: list[Instructions] | None = None
    _has_path_rules: bool = True
    _keys: dict[str, set[str]] = field(default_factory=dict)
    """Of what belongs with each file that has been used, so that most steps need not look at the disk."""

    def attach(self) -> None:
        self.agent.asides.sources.append(self._asides)

    async def opening(self) -> list[Told]:
        finder, self._keys = self._finder(), {}
        self._of_project = await trio.to_thread.run_sync(finder.for_project)
        self._has_path_rules = any(file.globs for file in self._of_project)
        await self._report(finder)
        files = [file for file in self._of_project if not file.globs]
        for file in files:
            await self._announce(file, "session_start")
        texts = (f"Instructions from {finder.places.label(file.source)}:\n\n{file.text}" for file in files)
        return [Told(well_formed(reminder(text))) for text in texts]

    async def _asides(self, used: Sequence[str]) -> list[Aside]:
        in_view = self.agent.conversation.asides.keys()
        # Unless there are rules for paths, one file of a folder stands for all.
        scopes = {path if self._has_path_rules else path.rpartition("/")[0]: path for path in reversed(used)}
        unserved = [path for path in reversed(scopes.values()) if path not in self._keys or self._keys[path] - in_view]
        if not unserved:
            return []
        finder, asides = self._finder(), {}
        found = await trio.to_thread.run_sync(lambda: list(self._due(finder, unserved)))
        await self._report(finder)
        self._keys |= {path: set() for path in unserved}
        for due in found:
            self._keys[due.trigger].add(key := f"instructions/{str(due.file.source)!a}")
            if key not in in_view and key not in asides:
                await self._announce(due.file, due.reason, trigger_file_path=str(finder.places.project / due.trigger))
                heading = f"Instructions from {finder.places.label(due.file.source)}, for {due.reach}"
                asides[key] = Aside(key, f"{heading}:\n\n{due.file.text}")
        return list(asides.values())

    def _due(self, finder: Finder, used: Sequence[str]) -> Iterator[_Due]:
        if self._of_project is None:
            self._of_project = finder.for_project()
        places, nested = finder.places, {}
        known = {file.source for file in self._of_project if not file.globs}
        rules = [file for file in self._of_project if file.source not in known]
        for path in used:
            for folder in (places.project / each for each in reversed(Path(path).parents)):
                if folder not in nested:
                    nested[folder] = [file for file in finder.for_folder(folder) if file.source not in known]
                reach = f"the files in {places.label(folder)}"
                yield from (_Due(file, "nested_traversal", path, reach) for file in nested[folder])
            # A rule beside a subfolder's own settings speaks of paths from there.
            names = [path, str(Path(places.project, path)).removeprefix(f"{places.directory}/")]
            for file in rules:
                if matches(file.globs, (name for name in names if not name.startswith("/"))):
                    yield _Due(file, "path_glob_match", path, f"files that match {listing(file.globs)}")

    def _finder(self) -> Finder:
        return _finder_for(self.agent.toolbox.gate.permissions, self.policy, self.environment)

    async def _report(self, finder: Finder) -> None:
        for problem in finder.problems:
            await self.store.warn_once(problem)

    async def _announce(self, file: Instructions, reason: str, **more: str) -> None:
        await self.hooks.fire(
            "InstructionsLoaded",
            file_path=str(file.source),
            memory_type=file.scope,
            load_reason="include" if file.importer else reason,
            **({"parent_file_path": str(file.importer)} if file.importer else {}),
            **({"globs": list(file.globs)} if file.globs else {}),
            **more,
        )


def _finder_for(permissions: Permissions, policy: Policy, environment: Mapping[str, str]) -> Finder:
    agent_paths = permissions.agent_paths
    places = places_of(agent_paths.as_users(agent_paths.root), agent_paths.project, environment, agent_paths.worktree)

    def is_approved(path: Path) -> bool:
        is_imported = any(map(path.is_relative_to, policy.imports))
        return is_imported or agent_paths.folder_of(path, writes=True) in agent_paths.additional

    def is_skipped(path: Path) -> bool:
        return matches(policy.skipped_instructions, [str(path).lstrip("/")])

    return Finder(places, permissions.may_list, is_approved, is_skipped)


@dataclass(frozen=True)
class Overview:
    """The instructions and notes that a run's main agent would get now, for the user to see."""

    instructions: list[Instructions]
    note_folders: list[tuple[NoteFolder, Contents]]
    """The first is where it saves."""
    problems: list[str]


def overview_of(run: Run) -> Overview:
    """It blocks."""
    project = Path(run.policy.project)
    permissions = run.policy.permissions(run.mode, run.agent_paths(MAIN, run.directory), ())
    finder = _finder_for(permissions, run.policy, run.environment)
    instructions = finder.for_project()
    role = run.definition(run.options.agent) if run.options.agent and run.record.kind != "run" else None
    note_folders = note_folders_of(Path(run.record.project), project, run.environment, permissions.may_list, role)
    read = note_folders.read() if run.policy.has_memory else []
    return Overview(instructions, read, [*finder.problems, *(each for _, found in read for each in found.problems)])
