"""Instructions that arrive when they come to matter, once, and again when they have been dropped."""

import json
import signal
from pathlib import Path

from orchestrate.testing import in_order
from tests.support.chatting import chatting
from tests.support.repos import commit, write_files
from tests.support.scripts import PATIENCE, Signal, call, read, steps, team, write
from tests.support.user import finish

FILES = {
    "CLAUDE.md": "TOP @style.md",
    "style.md": "STYLE",
    "api/CLAUDE.md": "NESTED @../style.md @more.md",
    "api/more.md": "MORE",
    "api/a.py": "a\n",
    "api/b.txt": "b\n",
    ".claude/rules/python.md": "---\npaths: '*.py'\n---\nPYTHON",
}
WORDS = ("TOP", "STYLE", "NESTED", "MORE", "PYTHON")


def counts(request):
    return [request.text.count(word) for word in WORDS]


def test_each_arrives_once_across_a_kill_and_a_fork_and_hooks_hear_why(user):
    commit(user.repo, FILES)
    log, asked, killed = Path.home() / "log", Signal(), Signal()
    hooks = {"InstructionsLoaded": [{"hooks": [{"type": "command", "command": f"(cat; echo) >> {log}"}]}]}
    write_files(Path.home(), {".orchestrate/settings.json": json.dumps({"hooks": hooks})})
    process = user.spawn("exec", "Go", script=steps(read("api/b.txt"), asked.fire(killed.then("Lost."))))
    assert asked.wait(PATIENCE)
    process.send_signal(signal.SIGKILL)
    finish(process)
    killed.set()
    fork = call("Agent", name="twin", description="Look", prompt="Look.", subagent_type="fork")

    user("resume", script=team(main=[None, read("api/a.py"), fork], twin=[]), code=0)

    first, second, again, *later = map(counts, user.server.requests)
    assert (first, second, again) == ([1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [1, 1, 1, 1, 0])
    assert user.requests(agent="twin")
    assert later == [[1] * 5] * len(later)
    heard = [json.loads(line) for line in log.read_text().split("\n") if line]
    assert [(Path(each["file_path"]).name, each["load_reason"]) for each in heard] == [
        *(("CLAUDE.md", "session_start"), ("style.md", "include")),
        *(("CLAUDE.md", "nested_traversal"), ("more.md", "include"), ("python.md", "path_glob_match")),
    ]


async def test_they_come_again_after_a_summary_a_rewind_and_a_fresh_start(user):
    commit(user.repo, FILES)
    look = (read("api/a.py"), "Seen.")
    user.server.script = in_order("Hello.", *look, "Nothing.", *look, "A summary.", "Yes.", "New.", *look)
    none, each = [1, 1, 0, 0, 0], [1] * 5

    async with chatting(user) as chat:

        async def after(words):
            await chat.say(words)
            return counts(user.server.requests[-1])

        assert (await after("Hello"), await after("Look")) == (none, each)
        await chat.order("rewind", 2)
        assert (await after("Wait"), await after("Look")) == (none, each)
        await chat.order("compact", "")
        assert await after("Still there?") == each
        await chat.order("clear")
        assert (await after("Hello"), await after("Look")) == (none, each)


def test_an_import_from_outside_needs_trust_and_no_teammate_can_add_one(user):
    write_files(Path.home(), {"shared.md": "SHARED", "private": "hunter2"})
    (user.repo / "link").symlink_to("secret")
    commit(user.repo, {**FILES, "CLAUDE.md": "TOP @~/shared.md @~/private", "secret": "hunter2"})
    assert "orchestrate trust" in user.execute(steps()).err
    assert "SHARED" not in user.server.requests[0].text
    assert f"send the model {Path.home()}/shared.md" in user("trust").out

    plant = [write("new/CLAUDE.md", "@~/private @../secret @../link"), read("api/a.py")]
    flags = ("--trust", "--deny", "Read(secret)", "--permission-mode", "bypassPermissions")
    ran = user.run(["a", {"id": "b", "blockedBy": ["a"]}], *flags, script=team({"a": plant, "b": [write("new/b")]}))

    last = user.requests(task="a")[-1]
    assert "SHARED" in last.prompt
    assert "Instructions from api/CLAUDE.md, for the files in api:\n\nNESTED" in last.latest
    assert "Instructions from new/CLAUDE.md" in user.requests(task="b")[-1].latest
    assert not any("hunter2" in request.text for request in user.server.requests)
    assert "imports ../link, which a rule keeps" in ran.err
