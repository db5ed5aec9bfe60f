"""What an agent may do, given its role, its site, its task and its skills."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrate.config.names import MAIN
from orchestrate.errors import OrchestrateError
from orchestrate.extensions.definitions import Definition
from orchestrate.models.provider import ModelError
from orchestrate.models.retry import Model
from orchestrate.policy.access import Attempt
from orchestrate.policy.decision import Decision
from orchestrate.policy.gate import Gate
from orchestrate.policy.modes import Mode, narrowest
from orchestrate.policy.permissions import Permissions
from orchestrate.policy.rules import Rule
from orchestrate.runs.assignment import Site
from orchestrate.runs.chat_mode import users_mode
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.execution.models import halt_if_need_be
from orchestrate.runtime.execution.side_request import ask_aside
from orchestrate.text import one_line, packaged_text

_CLASSIFIER_PROMPT = packaged_text(__package__, "classifier.md")
_MAX_CHARACTERS = 20_000


class AgentPermissions:
    """Keeps the permissions of the agent's `gate` up to date."""

    def __init__(self, run: Run, me: Membership, model: Model) -> None:
        self._run = run
        self._me = me
        self._model = model
        self._only_commands: Sequence[str] = ()
        self._of_skills: Sequence[Rule] = ()
        self._users_mode: Mode | None = None
        self.role: Definition | None = None
        follows_user = run.record.kind == "chat" and not me.member.is_leader
        refresh = self._read_users_mode if follows_user else None
        self.gate = Gate(self._permissions(), grants=self._grants, classify=self._classify, refresh=refresh)
        me.on_change = self.review

    @property
    def mode(self) -> Mode:
        return self.gate.permissions.mode

    @property
    def inherited_mode(self) -> Mode:
        return self._me.assignment.mode or self._run.mode

    def must_plan(self, role: Definition | None) -> bool:
        return self._me.assignment.must_plan or "plan" in (self.inherited_mode, role and role.permission_mode)

    def take_role(self, role: Definition | None, only_commands: Sequence[str]) -> None:
        """Its mode can narrow what was inherited, never widen it."""
        self.role, self._only_commands = role, only_commands
        self.review()

    def take_skills(self, rules: Sequence[Rule]) -> None:
        self._of_skills = rules
        self.review()

    def review(self) -> None:
        """Call this after a change of the run's mode, or of what the assignment says about planning."""
        self.gate.permissions = self._permissions()

    def _permissions(self) -> Permissions:
        run, site, task = self._run, self._me.site, self._me.task
        worktree = run.store.worktrees / site.worktree if site.worktree else None
        if run.policy.ceiling:
            _check_site(self._me.name, site, worktree or Path(run.policy.project))
        agent_paths = run.agent_paths(self._me.name, Path(site.directory), worktree)
        # A task's check was written by the user, or passed a gate when the task was made.
        checks = (task.verify,) if task and task.verify else ()
        permissions = run.policy.permissions(self._mode(), agent_paths, (*run.own_commands, *checks), self._of_skills)
        return replace(permissions, only_commands=self._only_commands)

    def _mode(self) -> Mode:
        run, assignment = self._run, self._me.assignment
        if self.must_plan(self.role) and assignment.plan_approved_for != self._me.piece_of_work:
            return "plan"
        widest = run.usual_mode if run.mode == "plan" else run.mode
        limits = (assignment.mode, self.role.permission_mode if self.role else None)
        return narrowest(widest, self._users_mode, *(mode for mode in limits if mode != "plan"))

    async def _read_users_mode(self) -> None:
        """From the store, since this agent may be in another process than the one that was told."""
        store = self._run.store
        mode = users_mode(await store.record.read(), await store.assignment(MAIN).read(), self._run.policy)
        if mode != self._users_mode:
            self._users_mode = mode
            self.review()

    async def _grants(self) -> Sequence[Rule]:
        return (await self._run.store.grants.read()).rules

    async def _classify(self, attempt: Attempt, question: Decision) -> Decision:
        """In the mode `auto` a model answers. It sees the user's words and the action, and no agent's or file's."""
        run = self._run
        if len(question.subject) > _MAX_CHARACTERS:
            return Decision("deny", "it is too long for the classifier to judge. Split it.")
        asked = None if (await run.store.record.read()).is_clients else run.record.prompt
        goal = (asked or "Work off a list of coding tasks in this repository.")[:_MAX_CHARACTERS]
        if run.record.kind == "chat":
            goal = "\n\n".join((await run.store.record.read()).requests) or "(The user has asked for nothing.)"
        facts = {"user-request": goal, "project": run.policy.project, "tool": attempt.tool, "action": question.subject}
        try:
            reply = await ask_aside(self._model, run.options.model, _CLASSIFIER_PROMPT, facts)
        except ModelError as error:
            await halt_if_need_be(error, run, self._me.member, run.options.model)
            return Decision("deny", f"the classifier could not be asked. {error}")
        if reply.stop_reason == "end_turn" and reply.text.strip(" .*").upper() == "ALLOW":
            return Decision("allow", "the classifier allowed it.")
        reason = one_line(reply.text.removeprefix("DENY").lstrip(" :."), 300)
        return Decision("deny", f"the classifier did not allow it: {reason or 'no reason given'}")


def _check_site(name: str, site: Site, top: Path) -> None:
    """A worker does not trust an agent's stored name and site, which decide which folders it may write."""
    names = (name, *filter(None, [site.worktree]))
    is_inside = Path(site.directory).resolve().is_relative_to(top.resolve())
    if not is_inside or any("/" in each or each in ("", ".", "..") for each in names):
        raise OrchestrateError(f"{name!r} would work outside the worker's folders, in {site.directory!r}.")
