"""How far a client may go: no further than the user's flags and settings let an agent go unasked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import trio

from orchestrate.config.home import orchestrate_home, user_home
from orchestrate.config.model_choice import check_user_brought_in
from orchestrate.config.options import Options
from orchestrate.config.policy import Policy
from orchestrate.config.settings_file import catalogue_for
from orchestrate.config.validation import find_definition
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.policy.access import Access, Attempt, ReadsPath, RunsCommand, StartsAgent
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.decision import Decision
from orchestrate.policy.judgement import decide
from orchestrate.policy.permissions import Permissions
from orchestrate.runs.record import CLIENT, usual_mode
from orchestrate.runs.run import Run
from orchestrate.runs.store import RunStore
from orchestrate.runtime.execution.programs import refusal_of, why_unusable
from orchestrate.runtime.hooks.firing import RunHooks
from orchestrate.tasks.task import TaskSpec

_ONLY_THE_USER = "Only the user can allow it, in the settings or with an option of `orchestrate mcp serve`."


@dataclass(frozen=True)
class ClientLimits:
    """Each check raises `UsageError`. Nobody is there to answer a question, so a question is a refusal."""

    options: Options
    policy: Policy
    definitions: Mapping[str, Definition]
    environment: Mapping[str, str]

    async def check_options(self, wanted: Mapping[str, Any]) -> None:
        for name, most in {"budget": self.options.spending_limit, "agents": self.options.agents}.items():
            if wanted.get(name, 0) > most:
                raise UsageError(f"{name} can be {most:g} at most. {_ONLY_THE_USER}")
        for name in ("verify", "setup"):
            own = getattr(self.options, name)
            if name in wanted and own and wanted[name] != own:
                raise UsageError(f"The user has set {name} to `{own}`, and that stays. Leave {name} out.")
            if name in wanted:
                # The sandbox is no reason to allow a set-up, which has the whole network.
                await self.check_command(wanted[name], is_confined=name == "verify")

    async def check_tasks(self, tasks: Iterable[TaskSpec]) -> None:
        for command, agent, model in dict.fromkeys((task.verify, task.agent, task.model) for task in tasks):
            if model:
                catalogue = catalogue_for(orchestrate_home(self.environment), self.options, self.environment)
                check_user_brought_in(catalogue.resolve(model), self.options, catalogue)
            if command:
                await self.check_command(command)
            if agent:
                await self.check_agent(agent)

    async def check_command(self, command: str, *, is_confined: bool = True) -> None:
        permissions = self._permissions
        if "\0" in command:
            raise UsageError("A command cannot hold a NUL character.")
        if command not in permissions.own_commands and not (self.options.tools is None or "Bash" in self.options.tools):
            raise UsageError(f"--tools leaves out Bash, so you cannot give a command. {_ONLY_THE_USER}")
        permissions = permissions if is_confined else replace(permissions, is_sandboxed=False)
        await _check(permissions, "Bash", RunsCommand(command, permissions.agent_paths.root), f"`{command}`")

    async def check_agent(self, name: str) -> None:
        role = find_definition(self.definitions, name)
        await _check(self._permissions, "Agent", StartsAgent(role.name), f"The agent type {role.name}")
        if problem := why_unusable(role, self.policy):
            raise UsageError(problem)
        if role.command and (decision := refusal_of(role, self._permissions, is_users_choice=False)):
            raise _refusal(f"The agent type {role.name}", decision)

    async def check_reading(self, path: Path) -> None:
        await _check(self._permissions, "Read", ReadsPath(Path(await trio.Path(path).resolve()), path), str(path))

    @property
    def _permissions(self) -> Permissions:
        project, options = Path(self.policy.project), self.options
        agent_paths = AgentPaths(
            root=project,
            state=orchestrate_home(self.environment),
            scratch=project,
            outputs=project,
            home=user_home(self.environment),
            project=project,
        )
        own_commands = tuple(filter(None, (options.verify, options.setup)))
        return self.policy.permissions(options.permission_mode or usual_mode("run"), agent_paths, own_commands)


async def _check(permissions: Permissions, tool: str, access: Access, what: str) -> None:
    decision = await trio.to_thread.run_sync(decide, permissions, Attempt(tool, [access]))
    if decision.behaviour != "allow":
        raise _refusal(what, decision)


def _refusal(what: str, decision: Decision) -> UsageError:
    return UsageError(f"{what} is not permitted: {decision.reason} {_ONLY_THE_USER}")


async def vet_tasks(store: RunStore, environment: Mapping[str, str], tasks: Iterable[TaskSpec]) -> None:
    if not any(hook.event == "TaskCreated" for hook in (await store.policy.read()).hooks):
        return
    hooks = RunHooks(await Run.load(store, environment))
    for task in (task for task in tasks if not task.already_done):
        about = {"task_id": task.id, "task_subject": task.subject, "task_description": task.description}
        verdict = await hooks.fire("TaskCreated", **about, teammate_name=CLIENT, team_name=store.id)
        if why := verdict.refusal or verdict.stop:
            raise UsageError(f"A TaskCreated hook of the user's refused the task {task.subject!r}. {why}")
