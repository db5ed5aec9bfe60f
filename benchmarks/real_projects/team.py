"""The plan, and the scripted model that carries it out."""

import re
from dataclasses import dataclass, field

from benchmarks.real_projects.projects import Project
from orchestrate.testing import Request, ToolCall

PLAN = {
    "tasks": [
        {"id": "depend", "subject": "Add a dependency"},
        {"id": "rename", "subject": "Rename a test file"},
        {"id": "use", "subject": "Use the new dependency", "blockedBy": ["depend"]},
    ]
}
ENTRIES = {"depend": "- Added a dependency.", "rename": "- Renamed a test file.", "use": "- Used the dependency."}


@dataclass
class Team:
    """Each task runs its command and adds a line to the end of the changelog, so the first two conflict."""

    project: Project
    failures: list[str] = field(default_factory=list)
    conflicts: int = 0

    def __call__(self, request: Request) -> ToolCall | str:
        project, task = self.project, re.findall(r"Your task \(id (\w+)\)", request.prompt)[-1]
        self.failures += [f"{task}: {result.text}" for result in request.results if result.is_error]
        if request.turn < len(commands := self._commands(task)):
            return _bash(commands[request.turn])
        if not request.results and "conflict" in request.latest and project.changelog in request.latest:
            self.conflicts += 1
            return _bash(f"perl -ni -e 'print unless /^([<>|]{{7}} |={{7}}$)/' {project.changelog}")
        if not request.results:
            self.failures.append(f"{task}: {request.latest}")
        return "Done."

    def _commands(self, task: str) -> list[str]:
        project = self.project
        work = {"depend": [project.add], "rename": ["git mv {} {}".format(*project.rename)], "use": [project.use]}
        if project.manager == "pip":  # It has no command that edits a manifest.
            line = f'dependencies = ["{project.package}"]'
            work["depend"].append(rf"perl -pi -e 's/^\[project\]$/$&\n{line}/' pyproject.toml")
        return [*work[task], f"echo '{ENTRIES[task]}' >> {project.changelog}"]


def _bash(command: str) -> ToolCall:
    return ToolCall("Bash", {"command": command, "timeout": 600_000})
