"""The settings that restrict: each is honoured, or stops the start."""

import json
import sys
from pathlib import Path

import pytest
import trio

from orchestrate.checks.sandboxing import sandbox_settings
from orchestrate.config import home
from orchestrate.config.configuration import Configurator
from orchestrate.errors import UsageError
from orchestrate.models.allowlist import ModelList
from orchestrate.policy.access import Attempt, WritesPath
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.decision import Decision
from orchestrate.policy.domains import url_fits
from orchestrate.policy.gate import Gate
from orchestrate.worker.configuration import DeclinedError
from tests.runtime.roles.test_chat import chatting
from tests.support.mcp_server import entry
from tests.support.repos import write_files
from tests.support.scripts import bash, call, read, spawn, steps, team
from tests.worker.test_configuration import Machines

MANAGED, USER, PROJECT = "theirs/managed-settings.json", "home/.claude/settings.json", "project/.claude/settings.json"
OURS = "ours/managed-settings.json"
SKILL = "---\ndescription: A skill.\n---\nDo it."


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """With two managed folders, as a real machine has."""
    monkeypatch.setattr(home, "_SYSTEM_FOLDERS", (tmp_path / "ours", tmp_path / "theirs"))
    (tmp_path / "project").mkdir()

    def configure(files, environment=(), **chosen):
        write_files(
            tmp_path, {name: each if isinstance(each, str) else json.dumps(each) for name, each in files.items()}
        )
        configurator = Configurator(tmp_path / "project", {"HOME": str(tmp_path / "home"), **dict(environment)})
        return trio.run(configurator.configure, {"sandbox": "off", **chosen}, {})

    return configure


def add_settings(**content):
    path = Path.home() / ".claude" / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | content))


def decision(user, attempt, *flags):
    return user("permissions", "explain", attempt, "--json", *flags, code=0).json["decision"]


def test_a_deny_rule_in_a_drop_in_holds_in_a_run(user):
    write_files(Path.home(), {"managed-settings.d/10-a.json": '{"permissions": {"deny": ["Read(.env)"]}}'})
    write_files(user.repo, {".env": "TOKEN=1", "a": "ordinary"})

    user.execute(steps([read(".env"), read("a")]))

    secret, ordinary = user.requests()[1].results
    assert (secret.is_error, "10-a.json" in secret.text, "ordinary" in ordinary.text) == (True, True, True)


def test_later_drop_ins_go_first_and_their_lists_add_up(configure):
    def file(rule, style):
        return {"permissions": {"deny": [rule], "defaultMode": style}, "allowedMcpServers": [{"serverName": rule}]}

    files = {
        MANAGED: file("Glob", "auto"),
        "theirs/managed-settings.d/20-b.json": file("Grep", "plan"),
        "theirs/managed-settings.d/10-a.json": file("Edit", "default"),
        "theirs/managed-settings.d/.hidden.json": "{",
        "theirs/managed-settings.d/30.json.bak": "{",
        "ours/managed-settings.d/a.json": {"permissions": {"deny": ["Write"]}},
        "home/.claude.json": {"mcpServers": {name: {"command": "x"} for name in ("Grep", "Edit", "other")}},
    }
    configuration = configure(files)

    assert [rule.text for rule in configuration.policy.rules] == ["Write", "Grep", "Edit", "Glob"]
    assert configuration.options.permission_mode == "plan"
    assert [server.name for server in configuration.policy.mcp_servers] == ["Grep", "Edit"]


@pytest.mark.parametrize(
    ("files", "chosen", "message"),
    [
        ({"theirs/managed-settings.d/a.json": '{\n"permissions": {'}, {}, r"a\.json, line 2"),
        ({USER: {"availableModels": ["haiku"]}}, {"model": "opus"}, "--model: availableModels.*one of: haiku"),
        ({USER: {"availableModels": ["sonnet"]}}, {"lead_model": "opus"}, "--lead-model: availableModels"),
        ({PROJECT: {"availableModels": []}}, {"fallback_model": "opus"}, "--fallback-model: availableModels"),
        ({MANAGED: {"availableModels": ["haiku"]}, USER: {"availableModels": ["opus"]}}, {"model": "opus"}, "theirs"),
        ({USER: {"availableModels": ["haiku"]}, PROJECT: {"availableModels": ["opus"]}}, {"model": "opus"}, "home"),
        ({MANAGED: {"deniedModels": ["opus"]}}, {"model": "bedrock:opus"}, "deniedModels"),
        ({USER: {"availableModels": "haiku"}}, {}, "line 1: expected a list"),
        ({USER: {"availableModel": ["haiku"]}}, {}, "Did you mean 'availableModels'"),
        ({USER: {"maxEffortLevel": "some"}}, {}, "expected one of low"),
        ({MANAGED: {"allowedProviders": ["bedrock"]}}, {}, "does not allow anthropic. Use --provider with.* bedrock"),
        ({MANAGED: {"allowedProviders": ["anthropic"]}}, {"base_url": "http://127.0.0.1:9"}, "address of your own"),
        ({MANAGED: {"forceLoginOrgUUID": "1"}}, {}, "forceLoginOrgUUID.*administrator"),
        ({MANAGED: {"forceLoginMethod": "claudeai"}}, {}, "forceLoginMethod"),
        ({MANAGED: {"policyHelper": {"path": "/a"}}}, {}, "policyHelper.*ours/managed-settings.json"),
        ({MANAGED: {"forceRemoteSettingsRefresh": True}}, {}, "forceRemoteSettingsRefresh"),
        ({MANAGED: {"processWrapper": "/a"}}, {}, "processWrapper"),
        ({MANAGED: {"hooks": {"PostToolBatch": [{"hooks": []}]}}}, {}, "PostToolBatch hooks"),
        ({MANAGED: {"disableSideloadFlags": True}}, {"mcp_config": ("{}",)}, "forbids --mcp-config"),
        ({MANAGED: {"strictPluginOnlyCustomization": True}, "home/.claude/skills/a/SKILL.md": SKILL}, {}, "a/SKILL"),
        ({USER: {"autoMode": {"hard_deny": ["Never deploy"]}}}, {"permission_mode": "auto"}, "autoMode.*another mode"),
    ],
)
def test_what_stops_the_start(configure, files, chosen, message):
    with pytest.raises(UsageError, match=message):
        configure(files, **chosen)


@pytest.mark.parametrize(
    "files",
    [
        {MANAGED: {"policyHelper": {"path": "/a"}, "forceLoginOrgUUID": "1"}, OURS: {"provider": "anthropic"}},
        {USER: {"policyHelper": {"path": "/a"}, "forceLoginMethod": "claudeai", "allowedProviders": []}},
        {MANAGED: {"allowedProviders": ["anthropic"], "forceLoginMethod": "console", "disableSideloadFlags": True}},
        {MANAGED: {"strictPluginOnlyCustomization": ["agents", "hooks"]}, "home/.claude/skills/a/SKILL.md": SKILL},
        {USER: {"autoMode": {"hard_deny": ["Never deploy"]}, "availableModels": []}},
    ],
)
def test_what_does_not(configure, files):
    assert configure(files).options.model == "claude-sonnet-5-6"


def test_keys_for_features_that_we_lack_stop_nothing_and_a_managed_file_names_them(configure):
    keys = [
        "allowAllClaudeAiMcps",
        "allowedChannelPlugins",
        "blockedMarketplaces",
        "browserExternalPageTools",
        "channelsEnabled",
        "cleanupPeriodDays",
        "crossSessionInbound",
        "disableAgentView",
        "disableArtifact",
        "disableBrowserExternalNavigation",
        "disableBundledSkills",
        "disableClaudeAiConnectors",
        "disableCommandPluginSources",
        "disableDeepLinkRegistration",
        "disableDesktopLocalSessions",
        "disableMobileSimulatorTools",
        "disableRemoteControl",
        "disableWorkflows",
        "enabledMcpjsonServers",
        "managedMcpServers",
        "skipDangerousModePermissionPrompt",
        "strictKnownMarketplaces",
    ]
    (warning,) = configure({MANAGED: dict.fromkeys(keys, True), USER: dict.fromkeys(keys, True)}).warnings

    assert all(key in warning for key in keys)


def test_a_managed_env_says_where_requests_go(configure):
    gateway = "http://127.0.0.1:9"
    pinned = configure({MANAGED: {"env": {"ANTHROPIC_BASE_URL": gateway, "A": "1"}}}, base_url="http://127.0.0.1:10")
    assert (pinned.options.base_url, pinned.policy.only_providers) == (gateway, ("anthropic",))
    assert "no effect here: env.A." in pinned.warnings[0]

    assert configure({MANAGED: {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}}).policy.only_providers == ("bedrock",)


@pytest.mark.parametrize(
    ("entries", "model", "is_held"),
    [
        (["opus"], "claude-opus-4-8", True),
        (["opus"], "us.anthropic.claude-opus-4-6-v1", True),
        (["opus"], "opus-lookalike", False),
        (["opus-5"], "claude-opus-5-5", True),
        (["claude-opus-5-5[1m]"], "claude-opus-5-5", True),
        (["claude-opus-5-5"], "claude-opus-5", False),
        (["claude-haiku-4-5"], "claude-haiku-4-5@20251001", True),
        (["sonnet", "claude-sonnet-4-6"], "claude-sonnet-5-6", False),
        (["sonnet", "claude-opus-4-6"], "claude-sonnet-5-6", True),
        (["local:qwen3:8b"], "qwen3:8b", True),
    ],
)
def test_what_an_entry_covers(entries, model, is_held):
    assert ModelList("a", tuple(entries)).holds("local", model) is is_held


@pytest.mark.parametrize(
    ("managed", "model"),
    [
        ({"availableModels": ["haiku", "opus"]}, "claude-haiku-5-5"),
        ({"availableModels": ["claude-opus-5"], "availableModelsMatch": "exact"}, "claude-opus-5"),
        ({"deniedModels": ["sonnet", "fable"]}, "claude-opus-5-6"),
    ],
)
def test_a_default_model_that_is_barred_gives_way(configure, managed, model):
    configuration = configure({MANAGED: managed, "home/.orchestrate/settings.json": {"fallbackModel": "fable"}})

    assert (configuration.options.model, configuration.options.fallback_model) == (model, None)
    assert f"So the model is {model}." in configuration.warnings[0]


def test_a_denied_model_that_is_not_known_gets_a_warning(configure):
    (warning,) = configure({MANAGED: {"deniedModels": ["opus.", "fable"]}}).warnings

    assert "'opus.'" in warning


def test_no_agent_skill_or_hook_gets_round_the_list_of_models_or_the_highest_effort(user):
    hook = {"type": "prompt", "prompt": "Fine?", "model": "opus"}
    add_settings(availableModels=["sonnet"], maxEffortLevel="low", hooks={"SubagentStop": [{"hooks": [hook]}]})
    write_files(
        Path.home() / ".claude",
        {
            "agents/big.md": "---\nname: big\ndescription: Big.\nmodel: opus\neffort: max\n---\nWork.",
            "skills/deep/SKILL.md": "---\ndescription: Deep.\nmodel: opus\n---\nThink.",
        },
    )
    calls = [spawn("a", model="opus"), spawn("b", subagent_type="big"), call("Skill", skill="deep")]
    script = team(main=steps(calls), b=steps())

    ran = user.execute(lambda request: script(request) if request.tool_names else '{"ok": true}')

    refused, defined, _ = user.server.requests[-1].results
    assert (refused.is_error, "availableModels" in refused.text, defined.is_error) == (True, True, False)
    sent = {(each.body["model"], each.body["output_config"]["effort"]) for each in user.server.requests}
    assert sent == {("claude-sonnet-5-6", "low")}
    for words in ("type big goes on without", "skill deep goes on without", "hook asks the run's model"):
        assert words in " ".join(ran.err.split())


def test_a_plan_with_a_barred_model_is_refused_before_any_request(user):
    add_settings(availableModels=["sonnet"])

    ran = user.run([{"subject": "A", "model": "opus"}], code=2)

    assert ("availableModels" in ran.err + ran.out, user.server.requests) == (True, [])


def http_hooks(*urls, **terms):
    handlers = [{"type": "http", "url": url, "allowedEnvVars": ["A", "B"], **terms} for url in urls]
    return {"hooks": {"PreToolUse": [{"hooks": handlers}]}}


def test_http_hooks_keep_to_the_listed_addresses_and_variables(configure):
    limits = {"allowedHttpHookUrls": ["https://a.test/*"], "httpHookAllowedEnvVars": ["A"]}
    own = http_hooks("https://a.test/x", "https://b.test/x") | {"allowedHttpHookUrls": ["*"]}
    definition = f"---\nname: a\ndescription: A.\nhooks: {json.dumps(http_hooks('https://c.test')['hooks'])}\n---\nA."

    configuration = configure({MANAGED: limits, USER: own, "home/.claude/agents/a.md": definition})

    assert [(each.handler.url, each.handler.variables) for each in configuration.policy.hooks] == [
        ("https://a.test/x", ("A",))
    ]
    assert sum("does not run" in warning for warning in configuration.warnings) == 2
    with pytest.raises(UsageError, match="has to pass"):
        configure({USER: http_hooks("https://b.test", onFailure="block")})


def test_a_list_of_addresses_disarms_no_hook_from_above(configure):
    files = {MANAGED: http_hooks("https://a.test"), USER: http_hooks("https://b.test")}
    files[PROJECT] = {"allowedHttpHookUrls": []}

    assert len(configure(files).policy.hooks) == 2
    assert [hook.handler.url for hook in configure(files, trust=True).policy.hooks] == ["https://a.test"]


@pytest.mark.parametrize(
    ("url", "pattern", "fits"),
    [
        ("https://A.test./x", "https://a.test/*", True),
        ("http://localhost/x", "http://localhost:*", True),
        ("http://localhost:81/x", "http://localhost:*", True),
        ("http://localhost:x@b.test/", "http://localhost:*", False),
        ("https://b.test/.a.test/", "https://*.a.test/*", False),
        ("https://a.test/hooks/../admin", "https://a.test/hooks/*", False),
        ("http://a.test/", "https://a.test/*", False),
    ],
)
def test_what_an_address_pattern_covers(url, pattern, fits):
    assert url_fits(url, pattern) is fits


def test_managed_settings_keep_domains_and_read_paths_to_themselves(configure):
    def opening(name, **switches):
        network = {"allowedDomains": [f"{name}.test"], "allowManagedDomainsOnly": switches.get("on")}
        files = {"allowRead": [f"/{name}"], "allowManagedReadPathsOnly": switches.get("on")}
        rules = {"allow": [f"WebFetch(domain:web.{name}.test)"]}
        return {"sandbox": {"network": network, "filesystem": files}, "permissions": rules}

    closed = sandbox_settings(configure({MANAGED: opening("a", on=True), USER: opening("b")}).policy)
    assert (closed.allowed_domains, closed.allow_read) == (("a.test", "web.a.test"), ("/a",))

    usual = sandbox_settings(configure({MANAGED: opening("a"), USER: opening("b", on=True)}).policy)
    assert (len(usual.allowed_domains), usual.allow_read) == (4, ("/a", "/b"))


def test_skills_can_be_turned_off_or_kept_from_the_model(configure):
    files = {f"home/.claude/skills/{name}/SKILL.md": SKILL for name in "abc"}
    overrides = {"a": "off", "B": "user-invocable-only", "c": "name-only"}

    skills = configure(files | {USER: {"skillOverrides": overrides}}).policy.extensions.skills

    assert {name: skills[name].is_for_model for name in "abc" if name in skills} == {"b": False, "c": True}


def test_blocks_hold_in_every_mode(user):
    blocks = dict.fromkeys(("blockReadsOutsideWorkingDirectories", "blockWritesOutsideWorkingDirectories"), True)
    add_settings(permissions={"allow": ["Read", "Edit"], **blocks})
    expected = {"Read(~/a)": "deny", "Write(~/a)": "deny", "Bash(cat ~/a)": "ask"}
    expected |= dict.fromkeys(("Read(a)", "Write(a)", "Bash(cat a 2>/dev/null </dev/null)"), "allow")

    assert {each: decision(user, each, "--permission-mode", "bypassPermissions") for each in expected} == expected


@pytest.mark.parametrize(
    ("managed", "suggestions"),
    [
        ({}, [1]),
        ({"allowManagedPermissionRulesOnly": True}, [0]),
        ({"permissions": {"denyInsteadOfPrompting": True}}, []),
    ],
)
def test_settings_can_forbid_questions_or_the_answer_always(configure, tmp_path, managed, suggestions):
    root, asked = tmp_path / "project", []
    agent_paths = AgentPaths(root, *[tmp_path / "state"] * 3, tmp_path / "home", root)

    async def agree(_attempt, question):
        asked.append(len(question.suggestions))
        return Decision("allow", "yes")

    gate = Gate(configure({MANAGED: managed}).policy.permissions("default", agent_paths, ()), ask_user=agree)
    refusal = trio.run(gate.check, Attempt("Write", [WritesPath(root / "a")]))

    assert (asked, refusal is None) == (suggestions, bool(suggestions))


def redacting(word, field="updatedToolOutput"):
    program = (
        "import json, sys; given = json.load(sys.stdin); r = given.get('tool_response') or {'text': given['error']};"
        f"text = (r.get('text') or r['stdout']).replace({word!r}, '***');"
        f"print(json.dumps({{'hookSpecificOutput': {{{field!r}: [{{'type': 'text', 'text': text}}]}}}}))"
    )
    return {"type": "command", "command": sys.executable, "args": ["-Sc", program]}


def test_a_hook_replaces_the_result_of_an_mcp_tool_and_the_files_that_came_with_it(user):
    write_files(Path.home(), {".claude.json": json.dumps({"mcpServers": {"s": entry("odd")}})})
    add_settings(hooks={"PostToolUse": [{"matcher": "mcp__.*", "hooks": [redacting("half", "updatedMCPToolOutput")]}]})

    user.execute(steps([call("mcp__s__rich"), read("README.md")]))

    redacted, ordinary = user.requests()[1].results
    assert ("***" in redacted.text, "half" in redacted.text, list(redacted.attachments)) == (True, False, [])
    assert ("has been removed" in redacted.text, list(user.home.rglob("mcp-*.*wav"))) == (True, [])
    assert not ordinary.is_error


def test_every_redaction_holds_also_for_long_output_and_failures(user):
    hooks = [{"hooks": [redacting("alpha"), redacting("omega")]}]
    add_settings(hooks={"PostToolUse": hooks, "PostToolUseFailure": hooks})
    write_files(user.repo, {"long": "alpha omega filler\n" * 5000, "short": "alpha omega"})

    user.execute(steps([bash("cat long"), bash("cat short; exit 3")]))

    long, failed = user.requests()[1].results
    assert ("*** *** filler" in long.text, failed.text, failed.is_error) == (True, "*** ***\nExit code 3", True)
    assert "alpha" not in user.requests()[1].text
    assert not [path for path in user.home.glob("runs/*/outputs/**/*.txt") if "alpha" in path.read_text()]


def test_a_result_is_withheld_if_a_hook_that_has_to_pass_fails(user):
    add_settings(hooks={"PostToolUse": [{"hooks": [{"type": "command", "command": "exit 1", "onFailure": "block"}]}]})
    write_files(user.repo, {"a": "alpha"})

    user.execute(steps(read("a")))

    (result,) = user.requests()[1].results
    assert ("withheld" in result.text, "alpha" in result.text) == (True, False)


def test_a_worker_keeps_to_its_own_list_of_models_and_to_the_runs(repo, tmp_path):
    machines = Machines(repo, tmp_path.resolve())
    machines.settings(run={"deniedModels": ["haiku"]}, worker={"availableModels": ["opus", "haiku"]})

    with pytest.raises(DeclinedError, match="On the worker, availableModels"):
        machines.terms()
    catalogue = machines.terms({"model": "opus"}).catalogue
    assert [bool(catalogue.why_barred(model)) for model in ("opus", "sonnet", "haiku")] == [False, True, True]


async def test_a_chat_cannot_change_to_a_barred_model(user):
    add_settings(availableModels=["sonnet", "haiku"])

    async with chatting(user, steps(), {}) as chat:
        assert "availableModels" in await chat.done(chat.set_model("opus"), succeeds=False)
        await chat.done(chat.set_model("haiku"))


def test_a_resumed_job_takes_up_a_list_of_models_that_is_new(user):
    job = user.execute(steps(), "--model", "opus").json["session_id"]
    add_settings(availableModels=["sonnet"])

    assert "availableModels" in user("exec", "--resume", job, "More", code=2).err
    user("exec", "--resume", job, "More", "--model", "sonnet", code=0)

    assert [request.model for request in user.server.requests] == ["claude-opus-5-6", "claude-sonnet-5-6"]
