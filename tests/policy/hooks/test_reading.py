"""The `hooks` object, as users write it for Claude Code."""

import msgspec
import pytest

from orchestrate.errors import BadSettingError
from orchestrate.policy.hooks import Hook, read_hooks

COMMAND = {"type": "command", "command": "./check.sh"}


def one(handler=COMMAND, event="PreToolUse", **group):
    return {event: [{**group, "hooks": [handler]}]}


@pytest.mark.parametrize(
    ("data", "described", "seconds"),
    [
        (one(matcher="*"), "PreToolUse runs ./check.sh", 600),
        (one(event="UserPromptSubmit"), "UserPromptSubmit runs ./check.sh", 30),
        (
            one({**COMMAND, "args": ["a b"], "if": "Bash(git *)", "async": True, "timeout": 5}, matcher="Bash"),
            "PreToolUse (Bash) if Bash(git *), in the background, runs ./check.sh 'a b'",
            5,
        ),
        (
            one({"type": "http", "url": "http://localhost/x", "headers": {"A": "$T"}, "allowedEnvVars": ["T"]}),
            "PreToolUse posts to http://localhost/x, with the header A: $T, filling in $T",
            600,
        ),
        (one({"type": "prompt", "prompt": "Done?", "model": "haiku"}, "Stop"), "Stop asks a model (haiku): Done?", 30),
        (one({"Type": "Agent", "PROMPT": "Done?"}, "stop"), "Stop asks an agent: Done?", 60),
        (
            one({**COMMAND, "command": "true\r\x1b[2K\nrm x\u202e"}),
            r"PreToolUse runs true\r\x1b[2K\nrm x\u202e",
            600,
        ),
    ],
)
def test_a_hook_says_what_it_would_run_and_survives_the_store(data, described, seconds):
    (hook,), warnings = read_hooks(data, "settings.json")

    assert (hook.describe(), hook.timeout, hook.source, warnings) == (described, seconds, "settings.json", [])
    assert msgspec.json.decode(msgspec.json.encode(hook), type=Hook) == hook


HANDLER = ("PreToolUse", 0, "hooks", 0)


@pytest.mark.parametrize(
    ("data", "says", "where"),
    [
        ([], "expected an object", ()),
        ({"PreToolUse": {}}, "must be a list", ("PreToolUse",)),
        ({"PreToolUs": []}, "Did you mean 'PreToolUse'", ("PreToolUs",)),
        ({"Stop": [], "stop": []}, "the same key", ("stop",)),
        ({"PreToolUse": [COMMAND]}, "go in a list", ("PreToolUse", 0)),
        ({"Stop": [{**COMMAND, "onFailure": "block"}]}, "go in a list", ("Stop", 0)),
        (one({**COMMAND, "onFalure": "block"}, "Stop"), "Did you mean", ("Stop", *HANDLER[1:], "onFalure")),
        (one({**COMMAND, "shell": "powershell", "onFailure": "block"}), "bash", (*HANDLER, "shell")),
        (one(matchers="Bash"), "Did you mean 'matcher'", ("PreToolUse", 0, "matchers")),
        (one(matcher="Edit("), "not a regular expression", ("PreToolUse", 0, "matcher")),
        (one(matcher="((a{999}){999}){999}"), "repeats too much", ("PreToolUse", 0, "matcher")),
        (one("./check.sh"), "expected an object", HANDLER),
        (one({"type": "command"}), "no 'command'", HANDLER),
        (one({**COMMAND, "type": "comand"}), "Did you mean 'command'", (*HANDLER, "type")),
        (one({**COMMAND, "command": "a\0"}), "NUL", (*HANDLER, "command")),
        (one({**COMMAND, "args": [1]}), "must be text", (*HANDLER, "args")),
        (one({**COMMAND, "timeout": True}), "number of seconds", (*HANDLER, "timeout")),
        (one({**COMMAND, "timeout": 0}), "above 0", (*HANDLER, "timeout")),
        (one({**COMMAND, "if": "Bash(git"}), "not a rule", (*HANDLER, "if")),
        (one({**COMMAND, "shell": "fish"}), "bash", (*HANDLER, "shell")),
        (one({**COMMAND, "on_failure": "blok"}), '"block"', (*HANDLER, "on_failure")),
        (one({**COMMAND, "onFalure": "block"}), "Did you mean 'onFailure'", (*HANDLER, "onFalure")),
        (one({**COMMAND, "onFailure": "block", "async": True}), "cannot block", (*HANDLER, "onFailure")),
        (one({"type": "http", "url": "file:///x"}), "not an address", (*HANDLER, "url")),
        (one({"type": "http", "url": "http://localhost", "headers": {"A": "b\nc"}}), "line", (*HANDLER, "headers")),
    ],
)
def test_what_is_broken_is_refused_with_its_place(data, says, where):
    with pytest.raises(BadSettingError) as raised:
        read_hooks(data, "settings.json")

    assert says in str(raised.value)
    assert raised.value.where == where


@pytest.mark.parametrize(
    ("data", "kept", "says"),
    [
        (one(event="PostToolBatch"), 0, "not known here"),
        (one({**COMMAND, "if": "Bash"}, "Stop"), 0, "never runs"),
        (one(event="WorktreeCreate"), 1, "do not make the worktree"),
        (one(event="Stop", matcher="Bash"), 1, "nothing to match"),
        (one(matcher="Bash(git *)"), 1, "belongs in `if`"),
        (one({**COMMAND, "colour": "red"}), 1, "'colour'"),
        (one({**COMMAND, "once": True}), 1, "every time"),
    ],
)
def test_what_has_no_effect_here_earns_a_warning(data, kept, says):
    hooks, (warning,) = read_hooks(data, "settings.json")

    assert len(hooks) == kept
    assert warning.startswith("settings.json: ")
    assert says in warning


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (one({**COMMAND, "shell": "powershell"}, "Stop"), "hooks.Stop.0.hooks.0.shell: this Stop hook is skipped"),
        (one({"type": "script"}, "PostToolUse"), "not a type of hook"),
        (one(event="PostToolUse", matcher="Edit("), "not a regular expression"),
        (one({**COMMAND, "timeout": "5s", "async": True}), "number of seconds"),
        ({"Stop": [COMMAND | {"type": None}]}, "go in a list"),
        ({"Notification": "beep"}, "must be a list"),
        (one(event="SesionStart"), "Did you mean 'SessionStart'"),
    ],
)
def test_a_broken_hook_that_guards_nothing_is_skipped(data, says):
    (kept,), warnings = read_hooks(data | one(event="SessionEnd"), "settings.json")

    assert kept.event == "SessionEnd"
    assert says in warnings[-1]


def test_a_powershell_guard_is_skipped_only_where_it_could_never_run(tmp_path, monkeypatch):
    data = {"PreToolUse": [{"hooks": [{**COMMAND, "shell": "powershell"}, COMMAND]}]}
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list(map(len, read_hooks(data, "settings.json"))) == [1, 1]

    (tmp_path / "pwsh").touch(mode=0o755)
    with pytest.raises(BadSettingError, match="bash"):
        read_hooks(data, "settings.json")
