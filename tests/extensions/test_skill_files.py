"""Reading skills and plugins, and filling in their text."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrate.errors import UsageError
from orchestrate.extensions.front_matter import parse_page
from orchestrate.extensions.origins import find_origins
from orchestrate.extensions.skills.reading import load_skills
from orchestrate.extensions.skills.skill import find_skill
from orchestrate.extensions.skills.template import UnsafeValueError, Values, commands_in
from orchestrate.formats import as_written, parse_yaml
from orchestrate.policy.path_patterns import Anchors
from orchestrate.text import MB
from tests.support.skills import page

TOOLS = ("Read", "Grep", "Write", "Edit", "Bash", "Skill")
MINE = "project/.claude/skills/mine/SKILL.md"
EVERY_FIELD = page(
    "name: Own",
    "description: Use when: deploying",
    "when_to_use: Or shipping.",
    "argument-hint: [place] [tag]",
    "arguments: place tag",
    "disable-model-invocation: true",
    "user-invocable: no",
    "allowed-tools: Read Bash(git push:*)",
    "disallowed-tools: [Write]",
    "model: haiku\neffort: low\ncontext: fork\nagent: Explore\nbackground: true\nshell: bash\nlicense: MIT",
    "paths: **/*.{ts,js}, docs",
    "hooks:\n  Stop:\n    - hooks:\n        - {type: command, command: 'true'}",
)


def load(root, files, plugins=()):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    project, home = root / "project", root / "home"
    folders = [root / each for each in plugins]
    origins = find_origins(
        project=project, orchestrate_home=root / "state", claude_home=home / ".claude", plugin_folders=folders
    )
    return load_skills(origins, Anchors(project, project, project, home), TOOLS)


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n# Deploying\n\n" + text.replace("\nmodel:", "\n\nMODEL:").replace("allowed-t", "allowed_T"),
    ],
)
def test_every_field_is_read_however_the_file_is_saved(tmp_path, save):
    namespace = load(tmp_path, {MINE: save(EVERY_FIELD)})
    skill = namespace.skills["mine"]
    assert namespace.warnings == []
    assert (skill.alias, skill.description, skill.body) == ("Own", "Use when: deploying Or shipping.", "Do it.")
    assert (skill.hint, skill.argument_names) == ("[place] [tag]", ("place", "tag"))
    assert (skill.is_for_model, skill.is_for_user, skill.paths) == (False, False, ("**/*.{ts,js}", "docs"))
    assert (skill.model, skill.effort, skill.agent, skill.background) == ("haiku", "low", "Explore", True)
    rules = [(rule.behaviour, rule.text) for rule in skill.rules]
    assert rules == [("deny", "Write"), ("allow", "Read"), ("allow", "Bash(git push:*)")]
    assert [(hook.event, hook.agent) for hook in namespace.hooks["mine"]] == [("Stop", "/mine")]


def test_names_and_precedence(tmp_path):
    ruled = "# Review\n\n---\n\nContext matters.\n\n---\nEnd."
    namespace = load(
        tmp_path,
        {
            "project/.orchestrate/skills/a/skill.MD": "ours",
            "project/.claude/skills/A/SKILL.md": "theirs",
            "home/.claude/commands/b.md": "command",
            "home/.claude/skills/b/SKILL.md": "skill",
            "home/.claude/skills/b/examples/c/SKILL.md": "only an example",
            "state/commands/git/speckit.plan.md": ruled,
            "kit/.claude-plugin/plugin.json": json.dumps({"name": "k", "commands": "./x.md", "skills": ["./more"]}),
            "kit/commands/replaced.md": "gone",
            "kit/x.md": page("argument-hint: [file]", body="x"),
            "kit/skills/a/SKILL.md": "plugged",
            "kit/more/SKILL.md": "added",
        },
        ["kit"],
    )
    bodies = {"a": "ours", "b": "skill", "git:speckit.plan": ruled, "k:x": "x", "k:a": "plugged", "k:more": "added"}
    assert ({name: skill.body for name, skill in namespace.skills.items()}, namespace.warnings) == (bodies, [])
    assert [find_skill(namespace.skills, name).name for name in ("/A", "MORE")] == ["a", "k:more"]
    assert (namespace.skills["git:speckit.plan"].description, namespace.skills["k:x"].hint) == ("Review", "[file]")


@pytest.mark.parametrize(
    ("content", "loads", "cause"),
    [
        ("---\ndescription: x\nDo it.", False, "never ends"),
        ("disallowed-tools: Bash\n---\nDo it.", False, "does not start with front matter"),
        (page("disalowed-tools: Bash"), False, "looks like a limit"),
        (page("description: x\n  disable-model-invocation: true"), False, "looks like a limit"),
        (page("disable-model-invocation: maybe"), False, "Use true or false"),
        (page("disallowed-tools: Wirte"), False, "Did you mean 'Write'?"),
        (page("hooks: {Stop: 3}"), True, "hooks.Stop"),
        (page("hooks: {PreToolUse: 3}"), False, "hooks.PreToolUse"),
        (b"\x81\x8d", False, "not readable text"),
        ("\n", False, "it is empty"),
        pytest.param("x" * (MB + 1), False, "limit of 1 MB", id="large"),
        (page("allowed-tools: all but Bash"), True, "allows nothing"),
        (page("shell: powershell"), True, "are not run"),
        (page("agent: Explore"), True, "without 'context: fork'"),
        (page("colour: red"), True, "no effect: colour"),
    ],
)
def test_a_faulty_file_is_named_and_blocks_no_other(tmp_path, content, loads, cause):
    namespace = load(tmp_path, {MINE: content, "project/.claude/commands/good.md": "Fine."})
    [warning] = namespace.warnings
    assert (set(namespace.skills), MINE in warning) == ({"good", "mine"} if loads else {"good"}, True)
    assert cause in warning


def test_a_repository_cannot_link_a_command_to_a_private_file(tmp_path):
    load(tmp_path, {"home/key": "secret", "project/.env": "secret", "project/.claude/commands/good.md": "Fine."})
    load(tmp_path, {(note := "home/.claude/projects/other/memory/note.md"): "secret"})
    for name, target in {"a.md": "home/key", "b.md": "project/.env", "c.md": note}.items():
        (tmp_path / "project/.claude/commands" / name).symlink_to(tmp_path / target)
    namespace = load(tmp_path, {})
    assert (list(namespace.skills), ["may be private" in each for each in namespace.warnings]) == (["good"], [True] * 3)


LINES = st.sampled_from([*EVERY_FIELD.split("\n"), "paths: {", "arguments: {a: b}", "name: [x]", "```!", "!`"])


@settings(max_examples=40)
@given(st.binary() | st.lists(LINES | st.text()).map(lambda lines: page(*lines)))
def test_junk_loads_or_is_named(tmp_path, content):
    namespace = load(tmp_path, {MINE: content})
    assert "mine" in namespace.skills or MINE in namespace.warnings[0]


@given(st.sampled_from(["{", '{"name": 1}', '{"skills": "../.."}', "[]"]) | st.binary(min_size=3))
def test_a_broken_manifest_blocks_no_skill(tmp_path, manifest):
    assert list(load(tmp_path, {"p/.claude-plugin/plugin.json": manifest, "p/commands/a.md": "x"}, ["p"]).skills) == [
        "p:a"
    ]


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(["a", "null", "True", " ", ":", "#", '"', "'", "\\", "\t", "[", "é", ","])).map("".join)
)
def test_the_quick_way_through_plain_fields_agrees_with_yaml(value):
    try:
        expected = parse_yaml(f"key: {value}", "sample")["key"]
    except UsageError:
        return
    found = parse_page(page(f"key: {value}"), "sample", keys={}, prose=()).fields["key"]
    assert found == expected or found == as_written(expected)


def test_placeholders_are_filled_in_once():
    values = Values("'two words' $0 !`id`", ("first", "b", "c", "fourth"), {"CLAUDE_EFFORT": "low"})
    text = r"$0|$ARGUMENTS[1]|$first|$fourth|$9.99|\$1|${CLAUDE_EFFORT}|${HOME}|$firstly|$ARGUMENTS"
    assert values.in_prose(text) == "two words|$0|two words||$9.99|$1|low|${HOME}|$firstly|'two words' $0 !`id`"
    assert values.in_command(r"""awk '{print \$1}' "\$1" """) == r"""awk '{print $1}' "\$1" """
    assert commands_in("Now: !`date`, but not `wow!` or `this`.\n```!\nls\npwd\n```") == ["date", "ls\npwd"]


SHELL_TEXT = st.lists(st.sampled_from([*"'\"`\\;|&<>#*!\n ", "$(touch hit)", "`touch hit`", "; touch hit;", "a"]))


@given(SHELL_TEXT.map("".join).filter(str.strip))  # With no word, `$0` stays, and the command counts as intricate.
@example("'; touch hit; '\"; touch hit; \"\nEND\ntouch hit\n")
def test_arguments_never_become_shell_syntax(tmp_path, text):
    values = Values(text, (), {})
    script = values.in_command("""printf %s "<$ARGUMENTS>" '<$ARGUMENTS>'; : $ARGUMENTS $0""")
    ran = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (ran.stdout, list(Path(tmp_path).iterdir())) == (f"<{text}>" * 2, [])


@pytest.mark.parametrize(
    "command",
    [
        *('echo "$(echo $0)"', "eval echo $0", 'bash -c "echo $0"', "cat <<END\n$0\nEND", "echo $(( $0 ))"),
        *("echo # $0", "echo $$0", "python3 -c 'print($0)'", "sed 's/a/$0/' file", "echo $0 | sh"),
    ],
)
def test_where_quoting_would_not_hold_only_plain_words_pass(command):
    assert Values("v1.2", (), {}).in_command(command) == command.replace("$0", "v1.2")
    with pytest.raises(UnsafeValueError):
        Values("a;b", (), {}).in_command(command)
