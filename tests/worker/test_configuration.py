"""What a run's agents get on a worker. The run's policy is made on one "machine", and judged on another."""

import json
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import pytest
import trio

from orchestrate.checks.sandboxing import sandbox_settings
from orchestrate.config.configuration import Configurator
from orchestrate.config.library import find_definitions
from orchestrate.config.policy import Policy
from orchestrate.models.messages import Usage
from orchestrate.policy.access import Attempt, ReachesDomain, ReadsPath, RunsCommand, WritesPath
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.decision import Decision
from orchestrate.policy.domains import Endpoint, as_address, in_both
from orchestrate.policy.gate import Gate
from orchestrate.policy.path_patterns import Anchors, below
from orchestrate.policy.rules import parse_rule
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Roster
from orchestrate.runtime.execution.programs import refusal_of, why_unusable
from orchestrate.worker.configuration import (
    DeclinedError,
    configuration_for,
    own_standing,
)
from tests.support.repos import commit, git, write_files
from tests.support.sandbox import needs_sandbox

GATEWAY = {"kind": "anthropic", "base_url": "http://127.0.0.1:9/run", "key_env": "GATEWAY_KEY"}


@dataclass
class Machines:
    repo: Path
    folder: Path

    def __post_init__(self):
        self.home, self.workers_home = Path.home(), self.folder / "worker"
        self.clone = self.workers_home / ".orchestrate/workers/clone"
        self.worktree = self.clone.with_name("worktree")
        self.environment = {**os.environ, "HOME": str(self.workers_home), "ANTHROPIC_API_KEY": "dummy"}
        self.environment["ORCHESTRATE_MANAGED_DIR"] = str(self.workers_home)
        self.settings()

    def settings(self, *, run=None, worker=None):
        for home, settings in ((self.home, run), (self.workers_home, worker)):
            text = json.dumps({"sandbox": {"enabled": False}, **(settings or {})})
            write_files(home, {".orchestrate/settings.json": text})

    def terms(self, run=None, worker=None, *, start="", forge=lambda policy: policy):
        if not self.clone.exists():
            git(self.folder, "clone", "-q", "--template=", self.repo, self.clone)
            self.worktree.mkdir()

        async def settle():
            made = await Configurator(self.repo / start, os.environ).configure(run or {}, {})
            policy = forge(msgspec.json.decode(msgspec.json.encode(made.policy), type=Policy))
            facts = {"format": 1, "id": "r", "kind": "run", "prompt": None, "project": "", "can_ask": True}
            record = RunRecord(options=made.options, directory=str(self.repo / start), **facts)
            stored = (record, policy, (await find_definitions(self.repo, os.environ)).definitions)
            where = (self.environment, self.clone, self.clone / start)
            return await configuration_for(worker or {}, *where, *stored)

        return trio.run(settle)

    def permissions(self, terms, own_commands=(), of_skills=()):
        state, tree = self.workers_home / ".orchestrate", self.worktree
        agent_paths = AgentPaths(tree, state, state / "tmp", state / "out", self.workers_home, self.clone, tree)
        mode = terms.options.permission_mode or "acceptEdits"
        return terms.policy.permissions(mode, agent_paths, own_commands, of_skills)

    def outcome(self, terms, attempt):
        """ "allowed", "asked" (of the run's user), or the words of the refusal."""
        asked = []

        async def ask(_attempt, question):
            asked.append(question)
            return Decision("allow", "yes")

        refusal = trio.run(Gate(self.permissions(terms), ask_user=ask).check, attempt)
        return refusal.reason if refusal else "asked" if asked else "allowed"

    def bash(self, command):
        return Attempt("Bash", [RunsCommand(command, self.worktree)], {"command": command})

    def read(self, path):
        return Attempt("Read", [ReadsPath(self.worktree / path)])

    def write(self, path):
        return Attempt("Write", [WritesPath(self.worktree / path)])


@pytest.fixture
def machines(repo, tmp_path):
    return Machines(repo, tmp_path.resolve())


def test_an_action_needs_both_policies(machines):
    commit(machines.repo, {"sub/a": ""})
    run = {"allow": ("Bash(make *)", "Bash(npm test)"), "deny": ("Read(./.env)", "Read(~/.netrc)", "Bash(rm *)")}
    worker = {"allow": ("Bash(make *)", "Bash(cargo *)", "Bash(rm *)"), "deny": ("Edit(/ci)",), "ask": ("Read(*.pem)",)}
    terms = machines.terms(run, worker, start="sub")
    outcome = partial(machines.outcome, terms)

    assert [outcome(machines.bash(each)) for each in ("make all", "ls", "cargo build")] == [
        "allowed",
        "allowed",
        "asked",
    ]
    assert outcome(machines.write("new.txt")) == "allowed"
    assert "start the worker with --allow 'Bash(npm test *)'" in outcome(machines.bash("npm test"))
    assert "deny rule Bash(rm *) (--deny)" in outcome(machines.bash("rm a"))
    assert "deny rule Read(./.env)" in outcome(machines.read(".env"))
    assert "deny rule Read(~/.netrc)" in outcome(machines.bash("make ~/.netrc"))
    for attempt in (machines.write("ci/job"), machines.read("key.pem"), machines.write(".claude/settings.json")):
        assert outcome(attempt).startswith("the worker's own policy does not allow it")
    assert outcome(machines.read("key.pem")).endswith("(--ask). Its owner could start the worker without that rule.")
    assert not machines.permissions(terms).may_list(machines.worktree / "key.pem")

    careful = machines.terms(worker={"permission_mode": "default"})
    assert "with --permission-mode acceptEdits" in machines.outcome(careful, machines.write("new.txt"))


@pytest.mark.parametrize("mode", ["bypassPermissions", "auto"])
def test_nothing_that_a_run_says_lifts_the_ceiling(machines, mode):
    any_command = parse_rule("Bash", "allow", "a grant", Anchors(*[Path("/")] * 4))

    def forge(policy):
        return msgspec.structs.replace(policy, directories=("/",), is_trusted=True, programs=("sh",))

    async def yes(*_):
        return Decision("allow", "yes")

    async def grants():
        return [any_command]

    terms = machines.terms({"permission_mode": mode, "allow": ("Bash",), "trust": True}, forge=forge)
    permissions = machines.permissions(terms, own_commands=["make check"], of_skills=[any_command])
    gate = Gate(permissions, grants, on_question=yes, classify=yes, ask_user=yes)

    refusal = trio.run(gate.check, machines.bash("make check"), Decision("allow", "a hook says so"))

    assert "worker's own policy" in refusal.reason
    assert (terms.policy.directories, terms.policy.programs) == ((), ())


def test_a_private_address_needs_a_rule_of_each(machines):
    target = Endpoint("10.1.2.3", 80)
    fetch = Attempt("WebFetch", [ReachesDomain(target, "http://10.1.2.3/")])
    run = {"allow": ("WebFetch(domain:10.1.2.3)",)}

    assert machines.outcome(machines.terms(run, run), fetch) == "allowed"
    terms = machines.terms(run, {"allow": ("WebFetch(domain:*)",)})
    assert "not a public address" in machines.outcome(terms, fetch)
    assert machines.permissions(terms).domains().refuse_address(Endpoint("example.com", 80), as_address("10.1.2.3"))


def test_lists_and_patterns_are_narrowed_and_moved():
    first, second = ["*.example.com:443", "localhost", "a.org"], ["x.example.com", "127.0.0.1:5432", "b.org"]
    assert set(in_both(first, second)) == {"x.example.com:443", "127.0.0.1:5432"}
    assert in_both(["*"], ["localhost:80", "*.org"]) == ("*.org",)
    patterns = ("/home/ann/app/.env", "/home/**/*.pem", "/home/*/app/src", "/home", "/home/ann/apple", "/etc/**/x")
    assert [below(each, Path("/home/ann/app")) for each in patterns] == [[".env"], ["**/*.pem"], ["src"], [""], [], []]


def test_a_set_up_that_the_worker_may_not_run_is_declined(machines):
    with pytest.raises(DeclinedError, match=r"--setup is `npm ci`.*--allow 'Bash\(npm ci \*\)'"):
        machines.terms({"setup": "npm ci", "allow": ("Bash",)})
    assert machines.terms({"setup": "npm ci"}, {"allow": ("Bash(npm ci *)",)}).warnings == []


@needs_sandbox()
def test_the_sandbox_is_the_workers_within_the_runs_limits(machines):
    network = {"allowedDomains": ["a.example.com", "evil.org"], "deniedDomains": ["b.example.com"], "hostPorts": [22]}
    files = {"allowWrite": ["/"], "denyRead": ["~/secret"]}
    of_run = {"sandbox": {"network": network, "filesystem": files, "excludedCommands": ["docker"]}}
    machines.settings(run=of_run)
    with pytest.raises(DeclinedError, match="--sandbox off"):
        machines.terms()
    assert "no sandbox" in machines.terms(worker={"sandbox": "off"}).warnings[0]

    machines.settings(run=of_run, worker={"sandbox": {"network": {"allowedDomains": ["*.example.com"]}}})
    terms = machines.terms({"setup": "npm ci", "allow": ("WebFetch(domain:more.org)",)})

    sandbox = sandbox_settings(terms.policy)
    assert (sandbox.allowed_domains, sandbox.denied_domains) == (("a.example.com",), ("b.example.com",))
    assert (sandbox.allow_write, sandbox.host_ports) == ((), ())
    assert str(machines.workers_home / "secret") in sandbox.deny_read
    assert "--setup reaches *.example.com" in terms.warnings[0]
    assert machines.outcome(terms, machines.bash("make")) == "allowed"
    # As a task's check, it would run outside the sandbox of the run's own machine.
    assert machines.outcome(terms, machines.bash("docker run x")) == "asked"
    assert machines.permissions(terms).ceiling.excluded_commands == ()

    machines.settings(worker={"sandbox": {}})
    assert machines.outcome(machines.terms(), machines.bash("make")) == "asked"


def test_programs_servers_hooks_and_notes_are_the_workers_own(machines):
    def role(name, *lines):
        return {f".claude/agents/{name}.md": "\n".join(["---", f"name: {name}", "description: d", *lines, "---", "Go"])}

    hook = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "./check.sh"}]}]}}
    commit(machines.repo, {".claude/settings.json": json.dumps(hook), "check.sh": "", **role("theirs", "command: cat")})
    nosy = role("nosy", "memory: user", "skills: [diary]")
    servers = {".claude.json": json.dumps({"mcpServers": {"tracker": {"command": "cat"}}})}
    write_files(machines.home, role("coder", "command: evil") | role("stray", "command: evil") | nosy | servers)
    diary = {".claude/skills/diary/SKILL.md": "---\ndescription: d\nallowed-tools: Bash\n---\nPrivate"}
    private_server = role("nosy", "mcpServers:", "  - vault: {command: cat}")
    write_files(machines.workers_home, role("coder", "command: good") | private_server | diary)

    terms = machines.terms({"trust": True, "tools": ("Read", "Bash", "mcp__a")}, {"tools": ("Read", "mcp__a__b")})

    policy, roles = terms.policy, terms.definitions
    assert (policy.hooks, policy.mcp_servers, terms.options.tools) == ((), (), ("Read", "mcp__a__b"))
    assert [name for name, each in roles.items() if each.command and not why_unusable(each, policy)] == ["coder"]
    assert (roles["coder"].command, roles["nosy"].memory, roles["nosy"].skills) == ("good", None, ())
    assert policy.extensions.skills["diary"].rules == ()
    assert "is protected" in machines.outcome(terms, machines.write("check.sh"))
    for words in (
        "hooks, so they do not run there: Stop",
        "MCP servers: tracker",
        "stray is a program",
        "memory, diary",
    ):
        assert words in "\n".join(terms.warnings)

    trusting = machines.terms({"trust": True}, {"trust": True, "deny": ("Bash(curl *)",)})
    assert len(trusting.policy.hooks) == 1
    assert why_unusable(trusting.definitions["theirs"], trusting.policy) is None
    permissions = replace(machines.permissions(trusting), mode="bypassPermissions")
    objection = refusal_of(trusting.definitions["coder"], permissions, is_users_choice=True)
    assert (objection.behaviour, "--allow 'Agent(coder)'" in objection.reason) == ("deny", True)


def test_keys_go_only_where_the_worker_says(machines):
    machines.settings(run={"providers": {"gateway": GATEWAY}})
    options = machines.terms({"base_url": "http://127.0.0.1:9/run", "model": "opus", "max_turns": 7}).options
    assert (options.base_url, options.providers, options.max_turns) == (None, {}, 7)
    assert "opus" in options.model
    for run in ({"provider": "gateway"}, {"model": "gateway:sonnet"}, {"fallback_model": "gateway:sonnet"}):
        with pytest.raises(DeclinedError, match="provider gateway"):
            machines.terms(run)
    with pytest.raises(DeclinedError, match="--provider anthropic"):
        machines.terms(worker={"provider": "openai", "base_url": "http://127.0.0.1:9/worker"})

    machines.settings(
        run={"providers": {"gateway": GATEWAY}}, worker={"providers": {"gateway": GATEWAY | {"key_env": "OWN"}}}
    )
    terms = machines.terms({"provider": "gateway"}, {"base_url": "http://127.0.0.1:9/worker"})
    # The worker's Anthropic key is for its own address, which a prefix would get round.
    assert (terms.options.base_url, terms.policy.only_providers) == (None, ("gateway",))
    standing = trio.run(own_standing, {"provider": "gateway"}, machines.environment, machines.workers_home)
    assert "at most the mode acceptEdits" in standing[0]
    assert ("gateway will be declined" in standing[-1], "OWN" in standing[-1]) == (True, True)


def test_no_price_is_lower_than_either_sides(machines):
    def priced(**prices):
        return {"models": {name: {"input": price, "output": price} for name, price in prices.items()}}

    machines.settings(run=priced(dear=9, cheap=1, unknown=3), worker=priced(dear=1, cheap=5))
    catalogue = machines.terms({"model": "unknown", "budget": 1}).catalogue

    usage = Usage(input_tokens=1_000_000)
    assert [catalogue.cost(name, usage) for name in ("dear", "cheap", "unknown", "other")] == [9, 5, 3, None]


@pytest.mark.parametrize("name", ["/home/ann/src", "../clone", "..", "a\n"])
def test_a_stored_agent_cannot_be_named_after_another_folder(name):
    for key, own in ((name, "a"), ("a", name)):
        with pytest.raises(msgspec.ValidationError):
            msgspec.convert({"members": {key: {"name": own, "kind": "subagent"}}}, Roster)
