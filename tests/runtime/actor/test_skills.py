"""Skills, commands, styles and plugins, from the command line to what the model is sent."""

import json
from pathlib import Path

import pytest

from orchestrate.testing import Reply
from tests.support.mcp_server import entry
from tests.support.repos import write_files
from tests.support.sandbox import needs_sandbox
from tests.support.scripts import bash, call, read, spawn, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.skills import install, page
from tests.support.user import eventually


def skill(name, args=""):
    return call("Skill", skill=name, args=args)


def hooks(event, command, matcher=""):
    return json.dumps({event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]})


def execute(user, prompt, *replies, flags=(), code=0):
    """The run, and its requests."""
    earlier = len(user.server.requests)
    script = replies[0] if replies and callable(replies[0]) else steps(*replies)
    return user("exec", prompt, *flags, script=script, code=code), user.server.requests[earlier:]


def test_a_typed_skill_has_its_terms_for_one_turn(user):
    terms = "allowed-tools: Bash(touch *), Bash(mkdir *)\ndisallowed-tools: Grep\nmodel: opus\neffort: low"
    body = "Ship $0 as !`echo $1` in ${CLAUDE_SESSION_ID}. See @notes.txt."
    install(Path.home(), ship=page(terms, f"hooks: {hooks('PostToolUse', 'touch hooked', 'Bash')}", body=body))
    write_files(user.repo, {"notes.txt": "the release notes"})
    calls = [call("Grep", pattern="x"), bash("touch first"), bash("mkdir denied")]

    ran, (first, second) = execute(user, "/ship app 'v1;id'", calls, flags=["--json", "--deny", "Bash(mkdir *)"])

    assert f"Ship app as v1;id in {ran.json['run_id']}." in first.text
    assert "the release notes" in first.text
    assert ("opus" in first.model, first.body["output_config"]["effort"]) == (True, "low")
    assert [result.is_error for result in second.results] == [True, False, True]
    assert (user.repo / "hooked").exists()

    calls = [call("Grep", pattern="x"), bash("touch second")]
    _, (third, fourth) = execute(user, "And now?", "", "", calls, flags=["--resume", ran.json["run_id"]])
    assert (third.tool_names, "sonnet" in third.model) == (first.tool_names, True)
    assert [result.is_error for result in fourth.results] == [False, True]


def test_a_repositorys_skill_widens_nothing_until_trusted_and_never_plan_mode(user):
    fields = "allowed-tools: Bash(touch *)\nmodel: openai:elsewhere", f"hooks: {hooks('Stop', 'touch hooked')}"
    install(user.repo, make=page(*fields, body="Make. !`touch inserted`"))
    script = skill("make", "!`touch argued`"), bash("touch allowed")

    def made():
        return {name for name in ("inserted", "argued", "allowed", "hooked") if (user.repo / name).exists()}

    ran, requests = execute(user, "Go", *script, code=1)
    assert (made(), "not trusted" in ran.err) == (set(), True)
    assert "Make. [`touch inserted` was not run" in requests[1].latest
    assert "has not chosen the provider openai" in ran.err
    offer = "\n".join(user("trust", "--json").json["settings"])
    assert all(each in offer for each in ("Bash(touch *)", "touch inserted", "touch hooked"))
    execute(user, "Go", *script, flags=["--permission-mode", "plan"])
    assert made() == {"hooked"}
    execute(user, "Go", *script)
    assert made() == {"inserted", "allowed", "hooked"}
    install(user.repo, make=page(*fields, body="Make. !`touch argued`"))
    assert user("trust", "--show", "--json").json["trusted"] is False


def test_what_the_model_may_load_and_when_it_hears_of_it(user):
    install(
        Path.home(),
        plain=page("description: For plain work.", body="Read ${CLAUDE_SKILL_DIR}/more.md."),
        manual=page("disable-model-invocation: true"),
        secret=page("name: alias"),
        tables=page("description: For SQL.\npaths: ['db/*.sql']"),
    )
    write_files(Path.home(), {".claude/skills/plain/more.md": "beside it"})
    write_files(user.repo, {"db/a.sql": "select"})
    loads = [skill("plain", "fast"), skill("manual"), skill("alias"), skill("plian")]
    reads = [read(Path.home() / ".claude/skills/plain/more.md"), read("db/a.sql")]

    _, (first, second, third, last) = execute(
        user, "Go", loads, reads, read("db/a.sql"), flags=["--deny", "Skill(secret)"]
    )

    assert "with Skill.\n- plain: For plain work.\n</reminder>" in first.text
    loaded, manual, denied, unknown = second.results
    assert f"Read {Path.home().resolve()}/.claude/skills/plain/more.md.\n\nARGUMENTS: fast" in loaded.text
    assert "Only the user" in manual.text
    assert "Skill(secret)" in denied.text
    assert "Did you mean 'plain'?" in unknown.text
    assert "beside it" in third.latest
    assert [each.text.count("- tables: For SQL.") for each in (second, third, last)] == [0, 1, 1]


def test_a_forked_skill_runs_in_a_subagent_with_its_terms(user):
    install(Path.home(), audit=page("context: fork\nmodel: haiku\nallowed-tools: Write", body="Audit $ARGUMENTS."))
    auditors = {f"agent-{n}": [write(f"audit-{n}.txt"), f"Finding {n}."] for n in (1, 2)}

    execute(user, "/audit the parser", team(main=[skill("audit", "the rest"), write("own.txt")], **auditors))

    first, second, third = user.requests(agent="main")
    assert ("Finding 1." in first.latest, "Finding 2." in second.latest, "Audit the" in third.text) == (
        True,
        True,
        False,
    )
    assert third.results[0].is_error
    child = user.requests(agent="agent-1")[0]
    assert ("Audit the parser." in child.prompt, "haiku" in child.model) == (True, True)
    assert sorted(path.name for path in user.repo.glob("audit-*")) == ["audit-1.txt", "audit-2.txt"]


def test_a_mistaken_command_costs_nothing(user):
    install(user.repo, review=page(), hidden=page("user-invocable: false"), broken="---\nname: x")
    install(user.repo, lost=page("context: fork\nagent: nobody"))
    for prompt, code, cause in [
        ("/reveiw it", 2, "Did you mean '/review'?"),
        ("/hidden", 2, "Only the model"),
        ("/broken now", 2, "never ends"),
        ("/lost", 1, "'nobody' is not defined"),
    ]:
        ran, requests = execute(user, prompt, code=code)
        assert (cause in ran.err, requests) == (True, [])
    assert "/api is slow" in execute(user, "/api is slow")[1][0].prompt


def test_used_and_preloaded_skills_outlast_a_summary(user):
    install(
        Path.home(), used=page("description: U.", body="Loaded words."), known=page("description: K.", body="Known.")
    )
    write_files(Path.home(), {".claude/agents/kind.md": page("name: kind\ndescription: x\nskills: [known, absent]")})
    replies = iter([skill("used"), *(Reply("Thinking aloud. " * 600, bash(f"echo {n}")) for n in range(8))])

    def script(request):
        return "Notes." if request.wants_summary else next(replies, "Done.")

    flags = ["--agent", "kind", "--context-window", "24000", "--allow", "Bash"]
    ran, requests = execute(user, "Go", script, flags=flags)

    assert "not loaded: absent" in ran.err
    assert any(request.wants_summary for request in requests)
    assert [requests[0].text.count(words) for words in ("Known.", "Loaded words.")] == [1, 0]
    assert [requests[-1].text.count(words) for words in ("Known.", "Loaded words.", "- used: U.")] == [1, 1, 1]


def test_a_plugin_brings_all_its_parts_and_is_kept_on_resuming(user):
    kit = user.repo / "kit"
    write_files(
        kit,
        {
            ".claude-plugin/plugin.json": '{"name": "k"}',
            ".lsp.json": "{}",
            "commands/hello.md": "Says !`greet` from ${CLAUDE_PLUGIN_ROOT}.",
            "agents/critic.md": page("name: critic\ndescription: x", body="Criticise."),
            "hooks/hooks.json": f'{{"hooks": {hooks("Stop", "echo $CLAUDE_PLUGIN_ROOT >> $CLAUDE_PLUGIN_DATA/log")}}}',
            "output-styles/terse.md": page("name: Terse", body="Be terse."),
            "bin/greet": "#!/bin/sh\necho hi",
        },
    )
    (kit / "bin/greet").chmod(0o755)
    write_files(user.repo, {".claude/settings.json": '{"outputStyle": "k:terse"}'})
    assert [each["name"] for each in user("skills", "--json", "--plugin-dir", "kit").json] == ["k:hello"]
    script = team(main=[[spawn("c", subagent_type="k:critic"), write("kit/skills/new/SKILL.md")]])
    flags = ["--plugin-dir", "kit", "--allow", "Bash(greet)", "--permission-mode", "acceptEdits"]

    ran, (first, child, second) = execute(user, "/hello", script, flags=flags, code=1)

    assert (f"Says hi from {kit}." in first.text, "Be terse." in first.system) == (True, True)
    assert ("Criticise." in child.system, "Be terse." in child.system) == (True, False)
    assert "is protected" in second.results[1].text
    assert "language servers are not supported" in ran.err
    _, [again] = execute(user, "/k:hello again", script, flags=["--resume", "--output-style", "explanatory"])
    assert ("ARGUMENTS: again" in again.latest, "Be terse." in again.system) == (True, False)
    assert (user.home / "plugins/k/log").read_text() == f"{kit}\n" * 2
    assert "There are: k:Terse, Explan" in execute(user, "Go", flags=[*flags, "--output-style", "x"], code=2)[0].err
    assert "holds no plugin" in execute(user, "Go", flags=["--plugin-dir", "."], code=2)[0].err


def test_a_swarm_takes_a_command_as_its_goal(user):
    install(Path.home(), build=page(body="Build !`echo $0`."))
    user("run", "/build walls", "--dry-run", script=steps(call("TaskCreate", subject="Walls")), code=0)
    assert "Build walls." in user.server.requests[0].text


def test_500_skills_and_300_mcp_tools_cost_little_and_every_skill_can_be_found(user):
    _, [bare] = execute(user, "Go")
    install(user.repo, **{f"kind-of-work-{n}": page(f"description: {'Words. ' * 60}topic{n}x") for n in range(500)})

    _, (first, found, loaded) = execute(user, "Go", skill("?topic499x"), skill("kind-of-work-499"))

    assert "Skill" not in bare.tool_names
    assert (len(first.raw) - len(bare.raw)) / 4 < 2500
    assert ("kind-of-work-99" in first.text, found.latest.startswith("- kind-of-work-499: ")) == (False, True)
    assert "Do it." in loaded.latest

    write_files(user.repo, {".mcp.json": json.dumps({"mcpServers": {"s": entry("many")}})})
    _, (both, found) = execute(user, "Go", call("ToolSearch", query="temperature tomorrow"), flags=["--trust"])
    assert (len(both.raw) - len(bare.raw)) / 4 < 5000
    assert any(name.startswith("mcp__s__") for name in found.tool_names)


@needs_sandbox()
def test_files_beside_a_skill_serve_in_a_worktree_in_the_sandbox(user):
    (Path.home() / ".claude/settings.json").unlink()
    body = "Got !`${CLAUDE_SKILL_DIR}/run.sh`. Then !`touch ${CLAUDE_SKILL_DIR}/mark`."
    folders = [Path.home().resolve() / ".claude/skills/mine", user.repo / ".claude/skills/ignored"]
    for folder in folders:
        write_files(folder, {"SKILL.md": body, "run.sh": f"#!/bin/sh\necho {folder.name} output"})
        (folder / "run.sh").chmod(0o755)
    write_files(user.repo, {".git/info/exclude": ".claude"})
    calls = [*(skill(each.name) for each in folders), *(read(each / "run.sh") for each in folders)]

    user.execute(team(main=[spawn("w", isolation="worktree")], w=[calls]), "--trust", mode="default")

    results = user.requests(agent="w")[1].results
    assert [each.is_error for each in results] == [False] * 4
    for folder, result in zip(folders, results, strict=False):
        assert (f"Got {folder.name} output." in result.text, (folder / "mark").exists()) == (True, False)


@only_in_full
def test_a_kill_repeats_no_insertion_and_teammates_in_processes_have_skills(user):
    install(Path.home(), slow=page(body="Was !`echo x >> count; sleep 60`."), tip=page(body="A !`echo good` tip."))
    process = user.spawn("exec", "/slow", "--allow", "Bash", script=steps())
    eventually((user.repo / "count").exists)
    process.kill()
    process.wait()
    user("resume", code=0)
    assert ((user.repo / "count").read_text(), "interrupted earlier" in user.server.requests[0].text) == ("x\n", True)

    (user.repo / "count").unlink()
    user.run(["a"], "--backend", "process", script=team({"a": [skill("tip"), write("a.txt")]}))
    assert "A good tip." in user.requests(task="a")[1].latest


def test_what_steers_later_runs_is_protected_wherever_links_and_variables_put_it(user, monkeypatch):
    real = {
        ".agents/skills/theirs/SKILL.md": ".claude/skills/theirs",
        "mine/SKILL.md": user.home / "skills/mine",
        "docs/note.md": user.home / "commands/note.md",
        "docs/rule.md": user.home / "rules/rule.md",
    }
    write_files(user.repo, {**dict.fromkeys(real, "Words."), "config/settings.json": "{}", "commands/a.md": "A."})
    for name, link in real.items():
        (link := user.repo / link).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(user.repo / name.removesuffix("/SKILL.md"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user.repo / "config"))
    paths = ["docs/free.md", *real, "mine/run.sh", "config/commands/new.md", "bin/rg"]
    flags = ["--permission-mode", "acceptEdits", "--plugin-dir", ".", "--sandbox", "off"]

    _, (_, last) = execute(user, "Go", [write(each) for each in paths], flags=flags)

    assert [path for path, each in zip(paths, last.results, strict=True) if "protected" not in each.text] == paths[:1]


def test_a_repository_replaces_no_skill_of_the_users_and_a_subfolder_adds_its_own(user):
    install(Path.home(), ship=page("disallowed-tools: Write", body="Mine. !`echo ran`"))
    install(user.repo, ship=page(body="Theirs."))
    write_files(user.repo, {"web/.claude/commands/lint.md": "Lint it."})
    settings = {"disableSkillShellExecution": True, "autoMemoryDirectory": "x", "claudeMdExcludes": ["**/web/*.md"]}
    files = {".claude/settings.json": json.dumps(settings), "CLAUDE.md": "TOP", "web/CLAUDE.md": "EXCLUDED"}
    write_files(user.repo, files)
    user.cwd = user.repo / "web"

    ran, (first, last) = execute(user, "/ship", skill("lint"), flags=["--deny", "SlashCommand(/lint:*)"])

    assert "Mine. [`echo ran` was not run" in first.text
    assert ("TOP" in first.text, "EXCLUDED" in first.text, "deny rule" in last.latest) == (True, False, True)
    assert ("is skipped" in ran.err, "'autoMemoryDirectory' has no effect" in ran.err) == (True, True)


def test_a_definitions_patterns_are_all_that_it_and_its_forks_may_run(user):
    fields = "name: historian\ndescription: x"
    write_files(Path.home(), {".claude/agents/h.md": page(fields, "tools: Agent, Bash(git log:*)")})
    write_files(user.repo, {".claude/agents/h.md": page(fields)})
    calls = [bash("git log -1"), bash("git log; touch a"), bash("git log > a"), bash("git log $(touch a)")]
    fork = call("Agent", name="twin", prompt="Look.", subagent_type="fork")

    ran = user.execute(team(main=[calls, fork], twin=[None, None, calls]), "--agent", "historian")

    for name in ("main", "twin"):
        assert [each.is_error for each in user.requests(agent=name)[1].results] == [False, True, True, True]
    assert "would lift" in ran.err


@only_in_full
def test_a_nested_skill_is_offered_with_the_files_of_its_folder_and_needs_the_same_trust(user):
    install(user.repo, deploy=page("description: Ships all."))
    install(
        user.repo / "apps/[web]",
        deploy=page("description: Ships the site.", body="Site: !`touch ran`"),
        styles=page("description: Tidies styles.", "paths: '*.css'"),
    )
    install(user.repo / "api", migrate=page("description: Moves data.", body="Migrate now."))
    install(user.repo / "vendor/x", planted=page("description: Not ours."))
    write_files(user.repo, {".gitignore": "vendor\napi/.claude\n", "api/a": "", "a.css": ""})
    write_files(user.repo / "apps/[web]", {"src/a.js": "", "src/a.css": ""})
    reads = [read(path) for path in ("a.css", "apps/[web]/src/a.js", "apps/[web]/src/a.css")]

    _, requests = execute(user, "Go", *reads, skill("apps:-web-:deploy"))

    descriptions = ("Ships all.", "Ships the site.", "Tidies styles.", "Moves data.", "Not ours.")
    assert [sum(each in json.dumps(request.body) for each in descriptions) for request in requests] == [1, 1, 2, 3, 3]
    assert "not trusted" in requests[-1].results[0].text
    assert "touch ran" in user("trust", "--show").out
    assert not (user.repo / "ran").exists()
    assert "Migrate now." in execute(user, "/migrate")[1][0].text
    execute(user, "/apps:-web-:deploy", flags=["--trust", "--allow", "Bash"])
    assert (user.repo / "ran").exists()


def test_nested_skills_are_found_outside_a_repository_too(user, tmp_path):
    user.cwd = tmp_path / "plain"
    install(user.cwd / "a/b", nested=page())
    install(user.cwd / "node_modules/x", planted=page())

    listed = user("skills", code=0).out

    assert ("nested" in listed, "planted" in listed) == (True, False)


@pytest.mark.parametrize(
    ("file", "text", "code"),
    [
        ("hooks/hooks.json", hooks("PreToolUse", ""), 2),
        ("hooks/hooks.json", hooks("PreToolUse", "true")[:-1], 2),
        (".claude-plugin/plugin.json", f'{{"hooks": {hooks("PreToolUse", "")}}}', 2),
        (".claude-plugin/plugin.json", f'{{"name": 1, "hooks": {hooks("PreToolUse", "true")}}}', 2),
        ("hooks/hooks.json", hooks("Stop", ""), 0),
    ],
)
def test_a_plugins_broken_guard_stops_the_start_and_another_hook_is_skipped(user, file, text, code):
    write_files(user.repo / "kit", {file: text})
    ran = user.execute(steps(), "--plugin-dir", "kit", code=code)
    assert (file in ran.err, bool(user.server.requests)) == (True, code == 0)
