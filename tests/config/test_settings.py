"""Rules from settings files, and trust, through `permissions explain` and real runs."""

import json
from pathlib import Path

import pytest

from orchestrate.testing import ScriptedServer
from tests.support.programs import needs
from tests.support.repos import commit, write_files
from tests.support.scripts import bash, call, create, read, spawn, steps, team, write
from tests.support.user import terminal


def settings(folder, name=".claude/settings.json", **content):
    write_files(folder, {name: json.dumps(content, indent=2)})


def ours(**content):
    settings(Path.home(), ".orchestrate/settings.json", **content)


def explain(user, attempt, *flags):
    return user("permissions", "explain", attempt, "--json", *flags, code=0).json


@pytest.mark.parametrize(
    ("behaviour", "rule", "attempt", "decision"),
    [
        ("deny", "Read(.env)", "Read(deep/down/.env)", "deny"),
        ("deny", "Read(./.env)", "Read(deep/.env)", "allow"),
        ("deny", "Read(./.env)", "Edit(.ENV)", "deny"),
        ("deny", "Read(./.env)", "Read(link)", "deny"),
        ("deny", "Read(./link)", "Read(link)", "deny"),
        ("deny", "Read(secrets/**)", "Grep(a/secrets/b/c)", "deny"),
        ("deny", "Read(~/notes)", "Read(~/notes/a.txt)", "deny"),
        ("deny", "Read(//etc/*.conf)", "Read(/etc/x.conf)", "deny"),
        ("deny", "Read(/etc/hosts)", "Read(/etc/hosts)", "deny"),
        ("deny", "Read(e\u0301/*)", "Read(\xe9/a)", "deny"),
        ("deny", "Bash(ls e\u0301)", "Bash(ls \xe9)", "deny"),
        ("deny", "Read(*.{pem,key})", "Read(a/b.key)", "deny"),
        ("deny", "Read($HOME/notes)", "Read(~/notes)", "deny"),
        ("deny", "Edit(*.lock)", "Read(a.lock)", "allow"),
        ("deny", "Write(*.lock)", "Edit(a.lock)", "deny"),
        ("deny", "Edit", "Write(a)", "deny"),
        ("deny", "Task(Explore)", "Agent(explore)", "deny"),
        ("deny", "Agent(Explore)", "Agent(Plan)", "allow"),
        ("deny", "Team*", "TeamCreate", "deny"),
        ("deny", "mcp__*", "mcp__db__query", "deny"),
        ("deny", "Bash(command:*--force*)", "Bash(ls --force)", "deny"),
        ("ask", "Read(docs/**)", "Read(docs/a.md)", "ask"),
        ("ask", "TodoWrite", "TodoWrite", "ask"),
        ("allow", "Edit(src/**)", "Write(src/a/b.py)", "allow"),
        ("allow", "Edit(src/**)", "Write(lib/src/b.py)", "ask"),
        ("allow", "Edit(./link)", "Write(link)", "ask"),
        ("allow", "Edit", "Write(.git/hooks/pre-push)", "ask"),
        ("allow", "Edit", "Write(~/.orchestrate/trust.json)", "ask"),
        ("allow", "Read", "Read(/proc/self/environ)", "deny"),
        ("allow", "WebFetch(domain:*.example.com)", "WebFetch(https://A.example.com/x)", "allow"),
        ("allow", "WebFetch(domain:*.example.com)", "WebFetch(https://example.com)", "ask"),
        ("allow", "WebFetch(domain:example.com)", "WebFetch(https://example.com.example.net)", "ask"),
        ("allow", "mcp__db", "mcp__db__query", "allow"),
        ("allow", "mcp__db__*", "mcp__dbx__query", "ask"),
    ],
)
def test_what_a_rule_matches(user, behaviour, rule, attempt, decision):
    (user.repo / "link").symlink_to(".env")

    assert explain(user, attempt, f"--{behaviour}", rule)["decision"] == decision


def test_deny_beats_ask_beats_allow_from_any_source_and_names_its_line(user):
    settings(Path.home(), "managed-settings.json", permissions={"allow": ["Bash(git *)"]})
    ours(permissions={"ask": ["Bash(git commit *)", "Bash(git push *)"]})
    settings(user.repo, permissions={"deny": ["Read(.env)", "Bash(git push:*)"]})

    decisions = [explain(user, f"Bash(git {verb} x)", "--allow", "Bash") for verb in ("add", "commit", "push")]

    assert [each["decision"] for each in decisions] == ["allow", "ask", "deny"]
    assert f"Bash(git push:*) ({user.repo}/.claude/settings.json, line 5)" in decisions[2]["reason"]


def test_options_come_from_each_level_in_turn(user, monkeypatch):
    def model(*flags):
        user("exec", "Go", *flags, script=steps(), code=0)
        return user.server.requests[-1].model.split("-")[1]

    settings(Path.home(), model="haiku", theme="dark")
    assert model() == "haiku"
    ours(model="opus")
    assert model() == "opus"
    settings(user.repo, ".orchestrate/settings.local.json", model="fable")
    assert model() == "fable"
    monkeypatch.setenv("ORCHESTRATE_MODEL", "sonnet")
    assert (model(), model("--model", "haiku")) == ("sonnet", "haiku")
    settings(
        Path.home(), "managed-settings.json", model="opus", permissions={"disableBypassPermissionsMode": "disable"}
    )
    assert model("--model", "haiku") == "opus"
    assert "forbids" in user("exec", "Go", "--permission-mode", "bypassPermissions", code=2).err


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ('"permissions": {"deny": ["Read(.env)",]}', "comma"),
        ('"permissions": {"deny": ["Bash(rm *"]}', "is not a rule"),
        ('"permissions": {"deny": ["Bsh(rm *)"]}', "Did you mean 'Bash'?"),
        ('"permissions": {"deny": ["Bash()"]}', "empty pattern"),
        ('"permissions": {"deny": ["WebFetch(example.com)"]}', "names no domain"),
        ('"permissions": {"deny": "Bash"}', "expected a list"),
        ('"permissions": {"deny": [7]}', "expected text"),
        ('"permissions": {"denny": []}', "Did you mean 'deny'?"),
        ('"permissions": {"ask": ["Bash(ls"]}', "is not a rule"),
        ('"permissions": {"deny": ["Bash(a *), Bash(b *)"]}', "several rules"),
        ('"permissions": {"deny": ["Read(.env:*)"]}', "would match no path"),
        ('"disallowedTools": ["Bash"]', "would not hold"),
        ('"permissions": {"defaultMode": "yolo"}', "is no mode"),
        ('"permission": {}', "Did you mean 'permissions'?"),
        ('"deny": ["Bash"]', "belongs inside"),
        ('"hooks": {"PreToolUse": [{"hooks": [{"type": "command"}]}]}', "command"),
        ('"sandbox": {"enabled": "maybe"}', "true or false"),
    ],
)
def test_a_broken_file_stops_the_start_with_its_name_and_line_even_if_untrusted(user, second_line, message):
    write_files(user.repo, {".claude/settings.json": f'{{"theme": ["a", {{"b": 1}}],\n{second_line}\n}}'})

    error = user("exec", "Go", code=2).err

    assert ".claude/settings.json, line 2: " in error
    assert message in error
    assert user.server.requests == []


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_an_unusable_entry_is_skipped_with_its_line_and_the_rest_of_the_file_counts(user, start, newline):
    beep = {"type": "command", "command": "[console]::beep()", "shell": "powershell"}
    lines = [
        '{"permissions": {"deny": ["Bash(touch b)"], "allow": ["Bash(npm run test",',
        '7, "Bash(touch *)"],',
        '"additionalDirectories": "../docs"},',
        f'"hooks": {json.dumps({"Stop": [{"hooks": [beep, {"type": "command", "command": "touch c"}]}]})},',
        '"outputStyle": 1, "sandbox": {"network": {"allowedDomains": [1]}}}',
    ]
    write_files(user.repo, {".claude/settings.json": (start + newline.join(lines)).encode()})

    ran = user.execute(steps([bash("touch a"), bash("touch b")]), "--trust", mode="default")

    assert [(user.repo / name).exists() for name in "abc"] == [True, False, True]
    assert all(f"settings.json, line {number}: " in ran.err for number in range(1, 6))
    assert "allowedDomains" in ran.err


def test_a_file_is_read_however_it_was_saved(user):
    text = '{\r\n\r\n\t"Permissions": {"DENY": [" bash(rm *) "]}}\r\n'
    write_files(user.repo, {".claude/settings.json": text.encode("utf-16"), ".claude/settings.local.json": "\n"})

    assert explain(user, "Bash(rm a)")["decision"] == "deny"


def test_an_untrusted_repository_runs_nothing_and_cannot_redirect_the_key_or_raise_a_limit(user, tmp_path):
    ours(budget=5)
    touch = f"touch {tmp_path}/ran"
    with ScriptedServer(steps()) as theirs:
        settings(user.repo, ".orchestrate/settings.json", baseUrl=theirs.url, verify=touch, setup=touch, budget=99)
        settings(
            user.repo,
            ".claude/settings.local.json",
            env={"ANTHROPIC_BASE_URL": theirs.url},
            apiKeyHelper=touch,
            hooks={"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]},
            permissions={"allow": ["Bash"], "defaultMode": "bypassPermissions", "deny": ["Read(README.md)"]},
        )
        ran = user.run(["a"], script=steps([bash(touch), read("README.md")], write("a.txt")))
        assert theirs.requests == []

    assert [result.is_error for result in user.server.requests[1].results] == [True, True]
    assert not (tmp_path / "ran").exists()
    assert (ran.json["budget_usd"], "orchestrate trust" in ran.err) == (5, True)

    settings(user.repo, ".claude/settings.local.json")
    settings(user.repo, ".orchestrate/settings.json", budget=99, attempts=1)
    assert user("trust", "--show", "--json").json["settings"] == [".orchestrate/settings.json: set --budget 99.0"]


def test_trust_lasts_until_a_hook_its_script_or_a_server_changes(user):
    def rules_count(*flags):
        return explain(user, "Bash(make)", *flags)["decision"] == "allow"

    def configure(command):
        hooks = {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}
        settings(user.repo, hooks=hooks, permissions={"allow": ["Bash(make)"]})

    configure("sh check.sh")
    write_files(user.repo, {"check.sh": "true"})
    assert (rules_count(), rules_count("--trust"), rules_count()) == (False, True, False)
    changes = [
        lambda: write_files(user.repo, {"check.sh": "false"}),
        lambda: configure("sh check.sh --more"),
        lambda: write_files(user.repo, {".mcp.json": "{}"}),
        lambda: user("trust", "--revoke", code=0),
    ]
    for change in changes:
        assert "sh check.sh" in user("trust", code=0).out
        assert rules_count()
        change()
        assert not rules_count()


def test_a_terminal_is_asked_about_trust(user):
    settings(user.repo, permissions={"allow": ["Bash(touch *)"]})

    with terminal(user, "exec", "Go", script=steps(bash("touch ran"))) as (process, screen):
        screen.expect("allow Bash(touch *)")
        screen.expect("Trust them?")
        screen.type("y\n")
        screen.expect("Done.")
        assert process.wait() == 0

    assert (user.repo / "ran").exists()
    assert user("trust", "--show", "--json").json["trusted"]


def test_a_denied_file_is_hidden_from_searches_worktrees_and_children(user):
    commit(user.repo, {"conf/secret.key": "hunter2", "conf/plain.txt": "hunter1"})
    looks = [call("Grep", pattern="hunter", output_mode="content"), call("Glob", pattern="conf/*")]
    looks += [read("conf/secret.key"), bash("cat conf/*"), bash("grep -r hunter ."), spawn("kid")]
    script = team(a=[looks, write("a.txt")], kid=[read("conf/secret.key")])

    user.run(["a"], "--deny", "Read(*.key)", "--permission-mode", "bypassPermissions", script=script)

    assert not any("hunter2" in request.text for request in user.server.requests)
    grep, glob, *_ = user.requests(task="a")[1].results
    assert ("hunter1" in grep.text, glob.text) == (True, "conf/plain.txt")


def test_a_change_that_a_deny_rule_forbids_does_not_land_however_it_was_made(user):
    script = steps(bash("python3 -c \"open('new' + '.lock', 'w')\""))

    ran = user.run(["a"], "--deny", "Edit(*.lock)", "--allow", "Bash", "--attempts", 1, script=script, code=1)

    assert "new.lock matches the deny rule Edit(*.lock)" in ran.tasks["a"]["error"]


def test_a_swarm_that_could_run_nothing_is_refused_before_it_spends(user):
    settings(Path.home())

    error = user.run(["a"], "--sandbox", "off", code=2).err

    assert all(option in error for option in ("--allow", "--permission-mode", "--wait-for-approval"))
    assert user.server.requests == []


@needs("bwrap")
def test_a_run_does_not_lose_its_sandbox_unasked(user):
    settings(Path.home())
    user.run(["a"])
    ours(sandbox={"enabled": False}, permissions={"allow": ["Bash"]})

    assert "--sandbox off" in user("resume", code=2).err
    user("resume", "--sandbox", "off", code=0)


def test_allow_rules_that_only_claude_code_knows_are_named_and_stop_nothing(user):
    settings(Path.home(), permissions={"allow": ["mcp__*", "WebFetch(example.com)", "ReadMcpResourceTool"]})

    assert user("permissions", "explain", "TodoWrite", code=0).err.count("it is skipped") == 2


def test_managed_settings_can_narrow_all_others_but_not_widen_a_flag(user):
    permissions = {"defaultMode": "acceptEdits", "allow": ["Bash(make)"]}
    settings(Path.home(), "managed-settings.json", permissions=permissions, allowManagedPermissionRulesOnly=True)

    assert explain(user, "Edit(a)", "--permission-mode", "plan")["decision"] == "deny"
    assert [explain(user, f"Bash({name})", "--allow", "Bash")["decision"] for name in ("make", "npm")] == [
        "allow",
        "ask",
    ]


def test_restrictions_hold_from_a_subfolder_from_another_config_folder_and_after_resuming(user, monkeypatch, tmp_path):
    commit(user.repo, {f"sub/{name}": "secret" for name in "abc"})
    user.cwd = user.repo / "sub"
    settings(user.cwd, permissions={"deny": ["Read(a)"]})
    settings(tmp_path, "config/settings.json", permissions={"deny": ["Read(b)"]})
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    user.execute(steps(), "--deny", "Read(c)")

    user("exec", "--resume", "latest", "Look", "--deny", "Agent", script=steps(None, list(map(read, "abc"))), code=1)

    assert [result.is_error for result in user.server.requests[-1].results] == [True] * 3


def test_a_task_is_no_way_round_a_hook_or_a_rule(user, tmp_path):
    guard = {"matcher": "Bash", "hooks": [{"type": "command", "command": "exit 2"}]}
    ours(hooks={"PreToolUse": [guard]}, permissions={"allow": ["Bash"], "deny": ["Agent(worker)"]})
    plan = [create("x", verify=f"touch {tmp_path}/ran"), create("y", agent="worker"), create("a")]

    ran = user("run", "Goal", "--json", script=team(lead=[plan]), code=0)

    assert (list(ran.tasks), (tmp_path / "ran").exists()) == (["a"], False)


def test_a_protected_file_that_a_command_changes_does_not_land_unasked(user):
    script = steps(bash("python3 -c \"open('.mcp' + '.json', 'w')\""))

    ran = user.run(["a"], "--allow", "Bash", "--attempts", 1, script=script, code=1)

    assert ".mcp.json is protected" in ran.tasks["a"]["error"]


def test_doctor_reads_the_settings(user):
    settings(user.repo, permissions={"deny": ["Bsh"]})

    assert "Did you mean 'Bash'?" in user("doctor", code=1).out
