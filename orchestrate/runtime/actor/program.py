"""Starting the command of an agent definition for an actor: whether it may, with which variables, and how confined."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from orchestrate.checks.sandboxing import confine_program, new_sandbox
from orchestrate.config.policy import lacks_sandbox
from orchestrate.extensions.definitions import Definition
from orchestrate.forges.tokens import TOKEN_VARIABLES
from orchestrate.policy.access import Attempt, HasEffects, StartsAgent
from orchestrate.policy.sandbox import SandboxAccess
from orchestrate.processes.shell import Finished
from orchestrate.runs.repository.local import RunRepository
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.execution.programs import chosen_agents, refusal_of, why_unusable
from orchestrate.store.location import DATABASE_VARIABLES
from orchestrate.tools.confinement import run_command
from orchestrate.tools.toolbox import Toolbox

COULD_NOT_START = (126, 127)
_OBEY_THE_REPOSITORY = ("codex", "gemini")
"""They may start the servers and hooks that a folder of their name lists, and we have no switch for that."""


@dataclass
class Program:
    _run: Run
    _repository: RunRepository
    _me: Membership
    _toolbox: Toolbox
    role: Definition
    _is_permitted: bool = False

    @property
    def is_read_only(self) -> bool:
        return self._me.member.kind in ("lead", "reviewer")

    @property
    def command(self) -> str:
        """In a worktree, PATH may lead to files that an agent wrote. So an installed agent is called by its path."""
        role, command = self.role, self.role.command or ""
        if not (role.is_ready_made_agent and (path := role.installed_at(self._run.environment))):
            return command
        before, _, after = command.rpartition(role.program)
        return before + shlex.quote(path) + after

    async def refusal(self) -> str | None:
        """Why it may not start. This may ask the user, but only once."""
        run, me, gate, name = self._run, self._me, self._toolbox.gate, self.role.name
        if self._is_permitted:
            return None
        if problem := why_unusable(self.role, run.policy):
            return problem
        is_in_users_task = me.task is not None and not (me.task.creator or me.member.role)
        decision = refusal_of(
            self.role,
            gate.permissions,
            is_users_choice=is_in_users_task or me.member.kind == "reviewer" or self.role in chosen_agents(run),
            lacks_sandbox=lacks_sandbox(run.options, run.policy),
        )
        call_id = f"{me.name}/start/{me.piece_of_work}"
        attempt = Attempt("Agent", [StartsAgent(name), HasEffects()], {"subagent_type": name}, call_id)
        if refusal := await gate.check(attempt, decision):
            return f"The program {name} may not run: {refusal.reason}"
        self._is_permitted = True
        return None

    async def run(self, script: str, *, output: Path, seconds: float) -> Finished:
        run, me = self._run, self._me
        worktree = self._repository.worktree(me.site.worktree or me.name)
        sandbox = new_sandbox(run, SandboxAccess.HOME)
        async with sandbox.running():
            confinement = confine_program(
                run,
                sandbox,
                lambda: self._toolbox.gate.permissions,
                worktree,
                may_write=not self.is_read_only,
                nests=bool(self.role.protocol),
                hides=[f".{name}" for name in _OBEY_THE_REPOSITORY if self.role.protocol and name in self._words],
            )
            return await run_command(
                confinement if run.policy.is_sandboxed else None,
                script,
                cwd=Path(me.site.directory),
                environment=self._environment(),
                output=output,
                seconds=seconds,
            )

    @property
    def _words(self) -> list[str]:
        return re.findall(r"\w+", self.role.command or "")

    def _environment(self) -> dict[str, str]:
        """Of the keys that our own commands never see, it gets those that its command names."""
        run = self._run
        withheld = run.environment.keys() - run.environment_without_keys.keys() - DATABASE_VARIABLES
        named = (withheld | (run.environment.keys() & TOKEN_VARIABLES)).intersection(self._words)
        if self.role.is_ready_made_agent:
            named -= _meant_for_other_addresses(run)
        return {
            **self._toolbox.workspace.environment,
            **{name: run.environment[name] for name in named},
            "CLAUDE_PROJECT_DIR": run.policy.project,
            "ORCHESTRATE_TASK_ID": self._me.task_id() or "",
        }


def _meant_for_other_addresses(run: Run) -> set[str]:
    """Another agent knows nothing of our options, and would send these keys to its vendor."""
    prefix, address = f"{run.catalogue.provider.upper()}_", run.options.base_url
    keys = {endpoint.key_env for endpoint in run.options.providers.values() if endpoint.key_env}
    if address and address != run.environment.get(f"{prefix}BASE_URL"):
        keys |= {name for name in run.environment if name.startswith(prefix)}
    return keys
