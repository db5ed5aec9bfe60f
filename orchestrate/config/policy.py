"""What a run's agents may do. It is settled as an execution starts, so all hosts agree and no agent can change it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from orchestrate.config.extensions import Extensions
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.mailbox.blocks import Block
from orchestrate.models.catalogue import ModelFacts
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.hooks import Hook
from orchestrate.policy.modes import Mode, narrowest
from orchestrate.policy.permissions import Bounds, Permissions
from orchestrate.policy.rules import Rule
from orchestrate.policy.sandbox import SandboxSettings
from orchestrate.tools.mcp.server import Server


class Ceiling(msgspec.Struct, frozen=True, kw_only=True):
    """A worker's own say in what a run's agents do on it. It never comes from a store."""

    mode: Mode
    rules: tuple[Rule, ...]
    sandbox: SandboxSettings
    definitions: tuple[str, ...]
    """The names of the agent types that are the worker's own."""
    run_has_sandbox: bool
    allows_setup: bool = False
    """Whether its rules allow the run's `--setup`, and not just its sandbox."""


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    project: str = ""
    """The top of the user's checkout, or the directory where they started if that is in none."""
    home: str = ""
    """The user's. With `project`, it lets another machine make sense of the paths in rules."""
    rules: tuple[Rule, ...] = ()
    bounds: Bounds = msgspec.field(default_factory=Bounds)
    directories: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    """The files and folders outside the project to which its instruction files may lead."""
    skipped_instructions: tuple[str, ...] = ()
    """The patterns of `claudeMdExcludes`."""
    has_memory: bool = True
    hooks: tuple[Hook, ...] = ()
    hook_scripts: tuple[str, ...] = ()
    driver_scripts: tuple[str, ...] = ()
    """Those of the project that the user's git filters, merge drivers and diff tools name."""
    programs: tuple[str, ...] = ()
    """The commands of agent definitions that count."""
    hooks_are_off: bool = False
    """Only those in `hooks` run: none from agent definitions."""
    mcp_servers: tuple[Server, ...] = ()
    sandbox: SandboxSettings = msgspec.field(default_factory=SandboxSettings)
    no_sandbox_because: str | None = "the run has no policy yet."
    must_be_sandboxed: bool = False
    """Managed settings require the sandbox, so no answer lets a command leave it."""
    only_providers: tuple[str, ...] = ()
    """If managed settings do not allow them all."""
    extensions: Extensions = msgspec.field(default_factory=Extensions)
    is_trusted: bool = False
    """Whether the repository's own settings count."""
    trusted_digest: str | None = None
    """Of those settings, if it was `--trust` that made them count."""
    managed_mode: Mode | None = None
    """The widest that managed settings allow."""
    prices: dict[str, ModelFacts] = {}
    """The user's own, and those of the run's models. No worker counts with lower ones."""
    ceiling: Ceiling | None = None
    """On a worker. Then `rules` are the run's with the worker's restrictions, and `sandbox` is limited by both."""

    def capped(self, mode: Mode) -> Mode:
        """For the mode that follows plan mode, which no flag or setting has chosen."""
        return mode if self.managed_mode == "plan" else narrowest(mode, self.managed_mode)

    def permissions(
        self, mode: Mode, agent_paths: AgentPaths, own_commands: Collection[str], of_skills: Sequence[Rule] = ()
    ) -> Permissions:
        ground = replace(
            agent_paths,
            additional=tuple(map(Path, self.directories)),
            hook_scripts=agent_paths.hook_scripts.union(map(Path, (*self.hook_scripts, *self.extensions.protected))),
            readable=tuple(map(Path, self.extensions.folders)),
        )

        def under(mode: Mode, rules: Sequence[Rule], sandbox: SandboxSettings) -> Permissions:
            trusts_sandbox = sandbox.auto_allow is not False
            outside = sandbox.excluded_commands
            return Permissions(mode, rules, ground, (), self.is_sandboxed, trusts_sandbox, outside, bounds=self.bounds)

        permissions = replace(under(mode, (*self.rules, *of_skills), self.sandbox), own_commands=own_commands)
        if not (ceiling := self.ceiling):
            return permissions
        # The run counts on a sandbox only where its own machine has one: a task's check is run there.
        return replace(
            permissions,
            is_sandboxed=self.is_sandboxed and ceiling.run_has_sandbox,
            ceiling=under(ceiling.mode, ceiling.rules, ceiling.sandbox),
        )

    @property
    def is_sandboxed(self) -> bool:
        return self.no_sandbox_because is None

    @property
    def lets_run_commands(self) -> bool:
        """Whether commands in general pass without a question, in any mode but plan."""
        whole = {rule.behaviour for rule in self.rules if rule.matches_whole("Bash")}
        return whole <= {"allow"} and (bool(whole) or (self.is_sandboxed and self.sandbox.auto_allow is not False))


class Grants(msgspec.Struct, frozen=True):
    """The answers that hold for every agent."""

    rules: tuple[Rule, ...] = ()
    """What the user has answered "always" to, in this execution."""
    allowed: tuple[Block, ...] = ()
    """What the sandbox is open for, until the run ends."""
    refused: tuple[Block, ...] = ()
    """What it has blocked in this execution, and nobody has allowed."""


def lacks_sandbox(options: Options, policy: Policy) -> bool:
    """There is none, and that was not the user's choice."""
    is_off = options.sandbox == "off" or (options.sandbox is None and policy.sandbox.enabled is False)
    return not (policy.is_sandboxed or is_off)


def would_run_unconfined(options: Options, policy: Policy, *, is_swarm: bool, tasks_run_code: bool = False) -> bool:
    """Whether code that agents write would run with the user's rights, although the user has not said that it may."""
    if options.dry_run or not lacks_sandbox(options, policy):
        return False
    may_run_anything = policy.lets_run_commands or options.permission_mode == "bypassPermissions"
    return bool(options.verify or options.setup or tasks_run_code or (is_swarm and not may_run_anything))


def about_no_sandbox(policy: Policy) -> str:
    return (
        f"There is no sandbox. {policy.no_sandbox_because}\n"
        "Without one, checks and set-ups run what agents have written with all of your rights."
    )


def check_can_work(options: Options, policy: Policy, *, is_attended: bool) -> None:
    """Refuse a swarm whose agents would spend money on being denied."""
    if is_attended or options.wait_for_approval or options.dry_run:
        return
    if options.permission_mode == "plan":
        raise UsageError("In the mode plan you approve each plan, and there is no terminal. Add --wait-for-approval.")
    if not (
        policy.is_sandboxed
        or options.permission_mode
        or options.allow
        or any(not rule.restricts and rule.is_about("Bash") for rule in policy.rules)
    ):
        raise UsageError(
            "Agents could run no commands: there is no terminal to ask at, and no sandbox. "
            f"{policy.no_sandbox_because}\nUse the sandbox, or say what they may do with all of your rights:\n"
            "  --allow 'Bash(npm test *)'       these commands; or --allow Bash for any\n"
            "  --permission-mode acceptEdits    edits, read-only commands, --verify and --setup\n"
            "  --permission-mode auto           what a model judges safe\n"
            "  --wait-for-approval              what you allow with `orchestrate approve`"
        )


def check_keeps_sandbox(earlier: Policy, now: Policy) -> None:
    if earlier.is_sandboxed and not now.is_sandboxed:
        raise UsageError(
            f"The run had a sandbox, and would now have none. {now.no_sandbox_because}\n"
            "Checks that a model wrote for its tasks would then run outside. To go on all the same, add: --sandbox off"
        )
