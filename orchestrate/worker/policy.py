"""A run's policy under a worker's. It starts as the worker's own, and takes from the run only rules and limits."""

import glob
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import replace as changed
from pathlib import Path

from msgspec.structs import replace

from orchestrate.checks.sandboxing import sandbox_settings
from orchestrate.config.configuration import Configuration
from orchestrate.config.home import orchestrate_home, user_home
from orchestrate.config.options import Options
from orchestrate.config.policy import Ceiling, Policy
from orchestrate.errors import UsageError
from orchestrate.extensions.skills.skill import Skill
from orchestrate.policy.access import Attempt, RunsCommand
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.domains import AllowList, in_both
from orchestrate.policy.hooks.hook import Hook, with_variables
from orchestrate.policy.judgement import WORKERS_POLICY, decide
from orchestrate.policy.modes import Mode
from orchestrate.policy.path_patterns import below, escaped
from orchestrate.policy.rules import Rule
from orchestrate.policy.sandbox import SandboxSettings
from orchestrate.text import listing, one_line
from orchestrate.worker.definitions import WorkerDefinitions


def mode_of(own: Configuration) -> Mode:
    return own.options.permission_mode or own.policy.capped("acceptEdits")


def capped_policy(run: Policy, configuration: Configuration, roles: WorkerDefinitions) -> Policy:
    """Raises `UsageError` if the worker cannot keep to what the run's user was promised."""
    own, options = configuration.policy, configuration.options
    if run.is_sandboxed and not own.is_sandboxed and options.sandbox != "off":
        raise UsageError(
            f"The run has a sandbox, and the worker has none. {own.no_sandbox_because}\n"
            "To take such runs all the same, start the worker with: --sandbox off"
        )
    move = _Move(run, own)
    mode = mode_of(configuration)
    # As deny rules of the run's they also hide tools and files, and hold for redirects and landings.
    barriers = (
        replace(rule, behaviour="deny", source=f"{WORKERS_POLICY}: {rule.source}")
        for rule in own.rules
        if rule.behaviour == "deny" or (rule.restricts and mode != "bypassPermissions")
    )
    skills = {name: move.skill(each, run.extensions.skills.get(name)) for name, each in own.extensions.skills.items()}
    return replace(
        own,
        ceiling=Ceiling(
            mode=mode,
            rules=own.rules,
            sandbox=sandbox_settings(own),
            definitions=tuple(roles.own),
            run_has_sandbox=run.is_sandboxed,
        ),
        rules=(*barriers, *map(move.rule, run.rules)),
        managed_mode=run.managed_mode,
        sandbox=_sandbox(run, own, move),
        hook_scripts=(*own.hook_scripts, *move.project_files((*run.hook_scripts, *run.extensions.protected))),
        mcp_servers=tuple(server for server in own.mcp_servers if server.agent in (None, *roles.own)),
        extensions=replace(own.extensions, skills=skills),
        skipped_instructions=(*own.skipped_instructions, *run.skipped_instructions),
        bounds=own.bounds.joined_with(run.bounds),
        has_memory=own.has_memory and run.has_memory,
    )


def with_setup_judged(policy: Policy, options: Options, environment: Mapping[str, str]) -> tuple[Policy, list[str]]:
    """Also returns warnings. Raises `UsageError` if the worker may not run `--setup` at all. It blocks."""
    if not (setup := options.setup):
        return policy, []
    root, state = Path(policy.project), orchestrate_home(environment)
    agent_paths = AgentPaths(root, state, root, root, user_home(environment), root, worktree=root)
    permissions = policy.permissions("acceptEdits", agent_paths, [setup])
    assert policy.ceiling
    assert permissions.ceiling
    attempt = Attempt("Bash", [RunsCommand(setup, root)], {"command": setup})
    if (decision := decide(changed(permissions, rules=()), attempt)).behaviour != "allow":
        raise UsageError(f"The run's --setup is `{one_line(setup, 200)}`, and {decision.reason}")
    # On the run's own machine a first set-up has the whole network, as the user's word. Here that takes a rule.
    if decide(changed(permissions.ceiling, trusts_sandbox=False), attempt).behaviour == "allow":
        return replace(policy, ceiling=replace(policy.ceiling, allows_setup=True)), []
    return policy, [
        f"On the worker, --setup reaches {listing(policy.ceiling.sandbox.allowed_domains, 6) or 'no network'}. "
        f"If it needs more, start the worker with: --allow {shlex.quote(f'Bash({setup})')}"
    ]


def what_is_lost(run: Policy, here: Policy) -> Iterator[str]:
    fix = "Set them up in the worker's home, or start it with --trust if they are the repository's."
    known = set(map(_essence, here.hooks))
    if hooks := dict.fromkeys(f"{hook.event} ({hook.source})" for hook in run.hooks if _essence(hook) not in known):
        yield f"The worker does not have these hooks, so they do not run there: {listing(hooks)}. {fix}"
    keys = {server.key for server in here.mcp_servers}
    if servers := [server.key for server in run.mcp_servers if server.key not in keys]:
        yield f"The worker does not have these MCP servers: {listing(servers)}. {fix}"
    if run.is_sandboxed and not here.is_sandboxed:
        yield "The worker runs commands with no sandbox, so they need an allow rule of the run's and one of its own."


def _essence(hook: Hook) -> Hook:
    """Without what says where its file lies."""
    return replace(with_variables([hook], {})[0], source="")


def _sandbox(run: Policy, own: Policy, move: "_Move") -> SandboxSettings:
    try:
        theirs, ours = sandbox_settings(run), sandbox_settings(own)
        AllowList(theirs.allowed_domains, theirs.denied_domains)
    except ValueError as error:
        raise UsageError(f"The run's sandbox lists {one_line(str(error))!r}, which is not a host.") from error
    limits = replace(
        theirs.restrictions(),
        deny_read=move.patterns(theirs.deny_read, glob.escape, restricts=True),
        deny_write=move.patterns(theirs.deny_write, glob.escape, restricts=True),
        excluded_commands=theirs.excluded_commands,
    )
    domains = in_both(ours.allowed_domains, theirs.allowed_domains) if run.is_sandboxed else ours.allowed_domains
    return replace(limits.merged_with(ours), allowed_domains=domains, auto_allow=theirs.auto_allow)


@dataclass(frozen=True)
class _Move:
    """From the paths of the run's machine to this one's."""

    there: Policy
    here: Policy

    def rule(self, rule: Rule) -> Rule:
        return replace(rule, globs=self.patterns(rule.globs, escaped, restricts=rule.restricts))

    def skill(self, ours: Skill, theirs: Skill | None) -> Skill:
        """Its rules join the run's, so only the run's own copy can allow anything."""
        limits = (rule for rule in ours.rules if rule.restricts)
        return replace(ours, rules=(*limits, *map(self.rule, theirs.rules if theirs else ())))

    def patterns(self, patterns: Iterable[str], escape: Callable[[str], str], *, restricts: bool) -> tuple[str, ...]:
        """One that `restricts` is read as widely as it could be meant."""
        moved: list[str] = []
        for pattern in patterns:
            readings = [
                [f"{escape(new)}/{rest}".rstrip("/") for rest in below(pattern, Path(old))] if old else []
                for old, new in ((self.there.project, self.here.project), (self.there.home, self.here.home))
            ] + [[pattern]]
            moved += [each for reading in readings for each in reading] if restricts else next(filter(None, readings))
        return tuple(dict.fromkeys(moved))

    def project_files(self, paths: Iterable[str]) -> Iterator[str]:
        for path in map(Path, paths):
            if path.is_relative_to(self.there.project):
                yield str(self.here.project / path.relative_to(self.there.project))
