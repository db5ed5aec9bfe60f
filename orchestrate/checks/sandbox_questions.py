"""Asks the user about what the sandbox has blocked, and keeps track of what is allowed and refused in a run."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec
import trio

from orchestrate.concurrency import in_background
from orchestrate.config.policy import Grants
from orchestrate.events import PermissionAsked
from orchestrate.mailbox.blocks import Block
from orchestrate.mailbox.mail import PermissionAnswer, PermissionRequest
from orchestrate.policy.access import Attempt, ReadsPath, RunsCommand, WritesPath
from orchestrate.policy.command_judgement import runs_in_sandbox
from orchestrate.policy.domains import Endpoint, as_address, in_both, is_public
from orchestrate.policy.judgement import decide
from orchestrate.policy.permissions import Permissions
from orchestrate.runs import approvals
from orchestrate.runs.run import Run
from orchestrate.text import well_formed

PATIENCE_SECONDS = 300.0
"""After this a question counts as refused, so that a run that was left alone goes on."""
_MAX_LISTED = 50


@dataclass
class SandboxQuestions:
    """For one agent, or one check. Answers that last are in the store, where every process finds them."""

    run: Run
    asker: str
    permissions: Callable[[], Permissions]
    notify: Callable[[str], Awaitable[None]] | None = None
    once: dict[str, set[Block]] = field(default_factory=dict)
    """What is allowed for the next run of each command."""

    async def granted(self, command: RunsCommand) -> list[Block]:
        lasting = (await self.run.store.grants.read()).allowed
        blocks = [*self.once.get(command.command, ()), *lasting]
        if not blocks:
            return []
        return await trio.to_thread.run_sync(lambda: [each for each in blocks if self._applies(each, command)])

    async def ask(self, command: RunsCommand, block: Block, *, only_notes: bool) -> PermissionAnswer | None:
        """None if nobody has answered, or if the user may not be asked."""
        if not await trio.to_thread.run_sync(self._rules_admit, block, command):
            return None
        permissions, grants = self.permissions(), await self.run.store.grants.read()
        # In a chat the user may have changed their mind, and is there to say so.
        is_settled = only_notes or (block in grants.refused and self.run.record.kind != "chat")
        answer = None
        if self.run.can_ask and not (is_settled or permissions.bounds.no_questions or permissions.mode == "dontAsk"):
            with trio.move_on_after(PATIENCE_SECONDS):
                answer = await self._put(command, block, may_last=not permissions.bounds.no_new_rules)
        if is_allowed := bool(answer and answer.allowed):
            self.once.setdefault(command.command, set()).add(block)
        await self.note(block, is_refused=not is_allowed)
        return answer

    async def note(self, block: Block, *, is_refused: bool) -> None:
        """For the summary."""

        def change(grants: Grants) -> Grants:
            others = [each for each in grants.refused if each != block]
            refused = (*others, block)[-_MAX_LISTED:] if is_refused else tuple(others)
            return grants if {*refused} == {*grants.refused} else msgspec.structs.replace(grants, refused=refused)

        await self.run.store.grants.update(change)

    async def _put(self, command: RunsCommand, block: Block, *, may_last: bool) -> PermissionAnswer:
        store, question_id = self.run.store, secrets.token_hex(3)
        request = PermissionRequest(
            "Sandbox",
            well_formed(command.command),
            _reason(block),
            block=block,
            may_last=may_last and bool(block.settings),
        )
        notice = f"{self.asker} needs your permission to {block.action}"
        async with in_background(*([partial(self.notify, notice)] if self.notify else [])):
            await store.emit(PermissionAsked(question_id, self.asker, "Sandbox", block.action, self.run.record.can_ask))
            return await approvals.ask(store, self.asker, question_id, request)

    def _applies(self, block: Block, command: RunsCommand) -> bool:
        if block.kind == "docker" and block.target != command.command:
            excluding = replace(self.permissions(), is_sandboxed=True, excluded_commands=block.patterns)
            if runs_in_sandbox(excluding, command):
                return False
        return self._rules_admit(block, command)

    def _rules_admit(self, block: Block, command: RunsCommand) -> bool:
        """No answer outranks a deny rule, a setting that restricts, or a worker's own policy."""
        permissions, ceiling = self.permissions(), self.run.policy.ceiling
        if ceiling:
            return block.kind == "host" and bool(in_both(ceiling.sandbox.allowed_domains, [block.target]))
        bounds, path = permissions.bounds, Path(block.target)
        match block.kind:
            case "read":
                rule = permissions.path_restriction(ReadsPath(path))
                return not (bounds.no_outside_reads or (rule and rule.behaviour == "deny"))
            case "write":
                rule = permissions.path_restriction(WritesPath(path))
                is_denied = permissions.hides("Edit") or (rule and rule.behaviour == "deny")
                is_bounded = bounds.no_outside_reads or bounds.no_outside_writes or permissions.mode == "plan"
                return not (is_denied or is_bounded or permissions.agent_paths.is_protected(path))
            case "docker":
                outside = Attempt("Bash", [replace(command, leaves_sandbox=True)])
                is_bounded = bounds.no_outside_reads or bounds.no_outside_writes or self.run.policy.must_be_sandboxed
                return not is_bounded and decide(permissions, outside).behaviour != "deny"
        return True


def _reason(block: Block) -> str:
    """Completes "It asks because …"."""
    match block.kind:
        case "docker":
            return (
                "its output says that Docker is out of reach. Outside the sandbox, the command and any code of an "
                "agent's that it runs have all of your rights, files and network."
            )
        case "host":
            address = as_address((host := Endpoint.parse(block.target)).host)
            is_local = host.is_loopback or (address and not is_public(address))
            place = " It is on your own machine or network." if is_local else ""
            return f"the host is not listed.{place} A command can send it anything that it can read."
        case "port":
            return "its output says that a connection was refused, and a program of yours listens on that port."
    path = Path(block.target)
    extent = (
        " That covers all that is in the folder." if path.is_dir() else "" if path.exists() else " It will be made."
    )
    return f"its output suggests that the sandbox kept it from that path.{extent}"
