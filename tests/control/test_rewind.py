"""Going back in a chat. The scripted server refuses a call with no result, and thinking whose prefix has changed."""

import os
import random
import re
from pathlib import Path

import pytest

import orchestrate
from orchestrate import events
from orchestrate.agents.conversation import Conversation
from orchestrate.agents.transcript import Told
from orchestrate.control import rewind as rewinding
from orchestrate.control.clean import clean
from orchestrate.testing import Reply, in_order
from orchestrate.tools.checkpoints import undoing
from orchestrate.tools.checkpoints.journal import Changed, Content, Journal
from orchestrate.tools.checkpoints.recorder import Recorder
from tests.support.chatting import chatting
from tests.support.repos import commit
from tests.support.scripts import agent_of, bash, call, read, spawn, steps, write
from tests.support.sizes import size


def edit(path, old, new):
    return call("Edit", file_path=path, old_string=old, new_string=new)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths
    }


async def test_a_rewind_undoes_what_any_agent_wrote_or_merged_and_keeps_what_others_did(user):
    commit(user.repo, dict.fromkeys(("run.sh", "both.txt", "between.txt", "doomed.txt"), "one\r\n"))
    (user.repo / "run.sh").chmod(0o750)
    before = files_in(user.repo)
    names = ("run.sh", "both.txt", "between.txt")
    main = in_order(
        Reply("Hello.", thinking="Bound to the first system prompt."),
        [step for name in names for step in (read(name), edit(name, "one", "two"))],
        [bash("echo mine >> between.txt; touch by-command"), read("between.txt"), edit("between.txt", "two", "3")],
        [spawn("near"), spawn("far", isolation="worktree")],
        call("Merge", agent="far"),
        "Done.",
        edit("run.sh", "one", "blind"),
        "Done.",
    )
    children = {"near": steps(write("new/deep/a.txt")), "far": steps(bash("rm doomed.txt; ln -s run.sh link"))}
    user.server.script = lambda request: children.get(agent_of(request), main)(request)

    async with chatting(user) as chat:
        await chat.say("Hi")
        await chat.say("Change <notice> things")
        assert [os.path.lexists(user.repo / name) for name in ("doomed.txt", "link", "new")] == [False, True, True]
        (user.repo / "both.txt").write_text("my own work")
        planned = {each.path.name: (each.action, each.is_foreign) for each in await rewinding.preview(chat.store, 2)}
    async with chatting(user, chat.store.id, append_system_prompt="Another.") as chat:
        assert await chat.prompts() == ["Hi", "Change <notice> things"]
        done = await chat.order("rewind", 2)
        await chat.say("Again")

    assert planned == {
        **dict.fromkeys(("run.sh", "doomed.txt", "between.txt"), ("restore", False)),
        **dict.fromkeys(("a.txt", "link", "by-command"), ("remove", False)),
        "both.txt": ("restore", True),
    }
    assert files_in(user.repo) == before
    assert [Path(path).read_bytes() for path in re.findall(r"is kept: (.+)", done.text)] == [b"my own work"]
    assert next(chat.store.set_aside.rglob("between.txt")).read_bytes() == b"3\r\nmine\n"
    last = user.server.requests[-1]
    assert "things" not in last.text
    assert "you have not read it" in last.results[0].text


async def test_a_job_goes_back_to_before_its_prompt_until_its_copies_are_cleaned(user):
    script = in_order(write("a.txt"), "Done.", write("b.txt"), "Done.", "Fine.")
    user.server.script = script
    async with orchestrate.open_agent("Go", cwd=user.repo, permission_mode="acceptEdits") as job:
        pass
    run = (await job.result()).session_id

    async with chatting(user, run) as chat:
        assert await chat.prompts() == ["Go"]
        await chat.order("rewind", 1)
        assert not (user.repo / "a.txt").exists()
        assert "cannot be gone back to" in (await chat.order("rewind", 1, succeeds=False)).text
        await chat.say("Other")
    await clean(chat.store, user.repo, force=False)
    async with chatting(user, run) as chat:
        assert "no copies" in (await chat.order("rewind", 2, succeeds=False)).text
        await chat.order("rewind", 2, files=False)
        await chat.say("Last")

    last = user.server.requests[-1]
    assert (agent_of(last), last.turn, re.findall(r"\b(?:Go|Other|Last)$", last.text, re.M)) == ("main", 0, ["Last"])
    assert (user.repo / "b.txt").exists()


async def test_a_link_that_is_put_in_the_way_is_not_followed(user, tmp_path):
    commit(user.repo, {"sub/a.txt": "old"})
    user.server.script = steps([read("sub/a.txt"), write("sub/a.txt", "new")])

    async with chatting(user) as chat:
        await chat.say("Go")
        (user.repo / "sub").rename(tmp_path / "moved")
        (user.repo / "sub").symlink_to(tmp_path / "moved")
        done = await chat.order("rewind", 1)

    assert "sub/a.txt is left as it is" in done.text
    assert (tmp_path / "moved/a.txt").read_text() == "new"


async def test_a_kill_between_the_journal_and_the_file_loses_nothing(tmp_path):
    kept, path = Journal(tmp_path), tmp_path.resolve() / "file"
    await kept.mark(1)
    path.write_text("first")
    first, second = (Content(data, path.stat().st_mode) for data in (b"first", b"second"))

    await kept.add([(Changed.of(path, first.version, second.version), first)])  # An edit that was never made,
    assert await undoing.plan(kept, await kept.changes_since(1)) == []
    path.write_text("second")
    await kept.add([(Changed.of(path, second.version, first.version), second)])  # and then a rewind that was not.
    (step,) = await undoing.undo(
        Recorder(kept, "run", path.parent, tmp_path), await kept.changes_since(1), tmp_path / "aside"
    )

    assert (path.read_text(), step.problem) == ("first", None)


async def test_only_the_last_hundred_checkpoints_and_their_copies_are_kept(tmp_path):
    kept, conversation = Journal(tmp_path), Conversation()
    for number in range(1, 104):
        await kept.mark(number)
        conversation.apply(Told("words", prompt="words", checkpoint=number))
        if number < 6:
            await kept.add([(Changed.of(tmp_path / "file", (old := Content(b"%d" % number)).version, None), old)])

    assert [each.number for each in conversation.checkpoints] == list(range(4, 104))
    assert sorted(copy.read_text() for copy in (tmp_path / "copies").iterdir()) == ["1", "4", "5"]  # "1" is for `undo`.


def changes_a_file(request):
    """Each message names a file, which gets that message's number."""
    if request.wants_summary:
        return "Scripted notes on " + " ".join(said_in(request))
    if request.results:
        return Reply("Done.", thinking="So.")
    said = said_in(request)[-1]
    return Reply("", read(f"{said[-1]}.txt"), write(f"{said[-1]}.txt", f"turn {said[5:]}"), thinking="Hm.")


def said_in(request):
    return sorted(set(re.findall(r"said-\d+-\w", request.text)))


@pytest.mark.parametrize("seed", range(size(quick=1, full=20)))
async def test_any_mix_of_rewinds_leaves_a_conversation_that_the_service_takes(user, seed):
    chance, run = random.Random(seed), None
    user.server.script = changes_a_file
    heard, checkpoints, count, model = [], {}, 0, "sonnet"

    for execution in range(3):
        async with chatting(user, run, append_system_prompt=f"Sitting {execution}.") as chat:
            run = chat.store.id
            for move in chance.sample(["say", "say", "say", "rewind", "rewind", "compact", "model", "clear"], 8):
                if move == "say" or not checkpoints:
                    text = f"said-{(count := count + 1):03}-{chance.choice('ab')}"
                    checkpoints[count] = (text, heard, files_in(user.repo))
                    heard = [*heard, text]
                    await chat.say(text)
                    assert said_in(user.server.requests[-1]) == heard
                    assert (user.repo / f"{text[-1]}.txt").read_text() == f"turn {text[5:]}"
                elif move == "rewind":
                    number = chance.choice(list(checkpoints))
                    conversation, files = chance.choice([(True, True), (True, False), (False, True)])
                    _, heard_then, files_then = checkpoints[number]
                    expected = files_then if files else files_in(user.repo)
                    done = await chat.order("rewind", number, conversation=conversation, files=files)
                    assert files_in(user.repo) == expected
                    assert "is kept" not in done.text
                    if conversation:
                        heard, checkpoints = heard_then, {n: each for n, each in checkpoints.items() if n < number}
                elif move == "model":
                    await chat.order("set_model", model := "opus" if model == "sonnet" else "sonnet")
                elif move == "clear":
                    heard = []
                    await chat.order("clear")
                elif heard:
                    await chat.order("compact")
            assert await chat.prompts() == [text for text, *_ in checkpoints.values()]

    calls = [event.call for event in (await chat.store.events.read())[0] if isinstance(event, events.ToolStarted)]
    assert len({each.split("/")[1] for each in calls}) == count
    assert user.server.rejections == []
