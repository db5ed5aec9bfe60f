"""Long conversations, seen from the model's side. The server refuses stale thinking and prompts beyond its window."""

import gc
import json
import re
import sys
from itertools import count
from pathlib import Path
from types import FunctionType, SimpleNamespace

import pytest

from orchestrate.agents import compaction
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.testing import Failure, Reply, ScriptedServer, in_order
from tests.support.scripts import Signal, agent_of, bash, call, create, read, send, spawn, task_of, team, write
from tests.support.sizes import size

WINDOW = 32_000
SMALL = ("--context-window", WINDOW)
TOO_LONG = Failure(400, "prompt is too long")
NOTES = "Scripted notes."


@pytest.fixture
def scripted():
    with ScriptedServer(team(), context_window=WINDOW) as server:
        yield server


def summarising(*replies, summary=NOTES):
    """Plays the replies in order, whatever compaction does to the count of turns. After the last comes "Done."."""
    remaining = iter(replies)

    def script(request):
        reply = summary if request.wants_summary else next(remaining, "Done.")
        return reply(request) if callable(reply) else reply

    return script


def chatter(turns):
    """Replies of 3,000 tokens each, which only a summary can shrink."""
    return [Reply(f"Turn {turn}. " + "blah " * 2400, call("TaskList")) for turn in range(turns)]


def summaries(requests):
    return [request for request in requests if request.wants_summary]


def named_file(text):
    return Path(re.search(r"output is in (\S+) …", text)[1])


def test_old_turns_are_folded_into_a_summary_and_what_matters_is_put_back(user):
    (user.repo / "CLAUDE.md").write_text("Never use tabs.")
    todos = call("TodoWrite", todos=[{"content": "Paint the shed", "status": "pending"}])
    start = [read("README.md"), write("mine.txt", "my words"), write("stale.txt"), todos, bash("echo 2 > stale.txt")]

    ran = user.execute(summarising(start, *chatter(16), read("README.md")), *SMALL)

    requests, last = user.server.requests, user.server.requests[-1]
    assert len(summaries(requests)) >= 2
    assert last.prompt.startswith(requests[0].prompt)
    for restored in ("Never use tabs.", NOTES, "[ ] Paint the shed", "# Project", "my words", "stale.txt has changed"):
        assert last.prompt.count(restored) == 1
    assert "Turn 15." in last.text
    assert "Turn 0." not in last.text
    assert "# Project" in last.latest, "a file is 'unchanged' only while the earlier result is in view"
    assert ran.json["num_turns"] == len(requests) - len(summaries(requests)) == 19
    assert ran.json["total_cost_usd"] == pytest.approx(user.server.bill)
    assert "compacted main: old turns summarised" in ran.err
    assert NOTES in user("logs", code=0).out


def test_a_summary_is_asked_for_at_the_end_of_the_conversation_and_reads_from_the_cache(user):
    user.execute(summarising(*chatter(8)), *SMALL)

    (summary,) = summaries(user.server.requests)
    before = user.server.requests[user.server.requests.index(summary) - 1]
    assert summary.usage["cache_read_input_tokens"] == sum(before.usage.values()) - before.usage["output_tokens"]
    for request in user.server.requests:
        assert sum(request.usage.values()) - request.usage["output_tokens"] + request.body["max_tokens"] <= WINDOW


def big_files(user, number, lines=150):
    for index in range(number):
        (user.repo / f"{index}.txt").write_text(f"This is a line of file {index}, and it goes on.\n" * lines)
    return [read(f"{index}.txt") for index in range(number)]


def test_clearing_old_results_comes_before_any_summary_and_keeps_the_last_five(user):
    ran = user.execute(summarising(*big_files(user, 14), read("0.txt")), *SMALL)

    assert not summaries(user.server.requests)
    first = next(request for request in user.server.requests if "was cleared" in request.text)
    assert len(set(re.findall(r"line of file (\d+)", first.text))) == 5
    assert "line of file 0" in user.server.requests[-1].latest
    assert "old results cleared" in ran.err
    assert "old results cleared" in user("logs").out


@pytest.mark.parametrize(("seconds_later", "is_cleared"), [(0, False), (301, True)])
def test_without_pressure_results_are_cleared_only_once_the_cache_has_expired(
    user, monkeypatch, seconds_later, is_cleared
):
    user.execute(summarising(big_files(user, 4), *big_files(user, 9)[4:]), *SMALL)
    now = compaction.time.time() + seconds_later
    monkeypatch.setattr(compaction, "time", SimpleNamespace(time=lambda: now))

    user("exec", "More", "--resume", code=0)

    assert ("was cleared" in user.server.requests[-1].text) == is_cleared


def test_one_result_and_the_results_of_one_message_are_capped_and_lose_nothing(user):
    reads = big_files(user, 8)
    (user.repo / "long.txt").write_text("".join(f"line {number}\n" for number in range(1500)))

    user.execute(summarising(read("long.txt"), read("long.txt"), reads), *SMALL)

    _, long, again, many = user.server.requests
    assert len(long.latest) < 8_000
    assert "line 700\n" in named_file(long.latest).read_text()
    assert again.latest == long.latest, "the model never saw the middle, so the file is not called unchanged"
    assert len(many.latest) < 32_000 + 4 * 600
    assert ["left out" in result.text for result in many.results] == [False] * 4 + [True] * 4
    assert named_file(many.results[-1].text).read_text().count("line of file 7") == 150


def test_in_a_full_window_one_message_holds_200_000_characters_of_results(user):
    with ScriptedServer(summarising(big_files(user, 6, lines=1000))) as server:
        user("exec", "Go", "--base-url", server.url, code=0)

    assert ["left out" in result.text for result in server.requests[1].results] == [False] * 4 + [True] * 2
    assert len(server.requests[1].latest) < 200_000 + 2 * 600


@pytest.mark.parametrize("filler", ["word ", "語", "\x01"])
def test_a_first_message_larger_than_the_window_goes_to_a_file(user, filler):
    prompt = f"Begin. {filler * 60_000} End."

    user("exec", prompt, *SMALL, script=summarising(*chatter(5)), code=0)

    assert summaries(user.server.requests)
    for request in (user.server.requests[0], user.server.requests[-1]):
        assert "Begin." in request.prompt
        assert "End." in request.prompt
        assert prompt in named_file(request.prompt).read_text()


def test_later_requests_of_the_user_stay_word_for_word_however_they_came(user):
    user.execute(summarising(), *SMALL)
    user("send", "main", "Keep the <old> API.", code=0)
    user("exec", "--resume", "Now do the second part.", script=summarising(*chatter(17)), code=0)

    assert len(summaries(user.server.requests)) >= 2
    for request in user.server.requests[1:]:
        assert [request.text.count(words) for words in ("Keep the <old> API.", "do the second part.")] == [1, 1]


def test_a_huge_later_request_does_not_wedge_the_conversation(user):
    user.execute(summarising(), *SMALL)

    user("exec", "--resume", "Begin. " + "word " * 60_000 + "End.", code=0)

    assert "End." in user.server.requests[-1].text


async def test_mail_larger_than_the_window_is_shown_in_part_and_once(load_agent, scripted):
    scripted.script = summarising()
    agent = await load_agent(8_000)
    for number in range(3):
        await agent.mailbox.send("ann", Mail(id=str(number), sender="bob", body=Message(f"#{number} " + "x" * 60_000)))

    assert (await agent.run_turn()).succeeded

    assert [re.findall(r"#\d", request.latest) for request in scripted.requests[:2]] == [["#0"], ["#1"]]
    assert "x" * 60_000 in named_file(scripted.requests[0].latest).read_text()
    assert await agent.mailbox.unread("ann") == ()


def test_a_window_that_the_tools_alone_would_fill_is_named_before_any_call(user):
    result = user.execute(summarising(), "--context-window", 4_000, code=1).json

    assert (result["terminal_reason"], user.server.requests) == ("context_exhausted", [])
    assert "Raise --context-window" in result["errors"][0]


def test_the_real_window_is_learned_from_the_first_prompt_that_is_too_long(user):
    user.execute(summarising(*chatter(24)))

    assert len(summaries(user.server.requests)) >= 3
    assert user.server.rejections.pop().startswith("prompt is too long")


def test_settings_can_give_a_model_its_window(user):
    user.home.mkdir(mode=0o700)
    facts = {"input": 2, "output": 10, "context_window": WINDOW}
    (user.home / "settings.json").write_text(json.dumps({"models": {"claude-sonnet-5-6": facts}}))

    user.execute(summarising(*chatter(10)))

    assert summaries(user.server.requests)


def test_a_summary_request_that_is_too_long_drops_the_oldest_turns(user):
    user.execute(summarising(*chatter(6), TOO_LONG, summary=in_order(TOO_LONG, TOO_LONG, NOTES)), *SMALL)

    whole, half, quarter = summaries(user.server.requests)
    assert len(whole.raw) > len(half.raw) > len(quarter.raw)
    assert ("Turn 0." in whole.text, "Turn 0." in half.text, "Turn 5." in quarter.text) == (True, False, True)
    assert user.server.requests[0].prompt in quarter.prompt


def test_if_a_summary_with_a_tail_is_still_too_long_everything_is_summarised(user):
    user.execute(summarising(*chatter(3), TOO_LONG, TOO_LONG), *SMALL)

    assert [request.turn for request in user.server.requests if NOTES in request.prompt] == [1, 1, 0]


@pytest.mark.parametrize(
    ("summary", "reason", "requests"),
    [
        (Reply("First this.", read("README.md"), write("never.txt")), "called a tool", 3),
        (Reply(""), "was empty", 3),
        (Reply("No.", stop_reason="refusal"), "refusal", 3),
        (TOO_LONG, "too long", 12),
    ],
)
def test_three_failed_compactions_end_the_turn_with_the_reason_and_change_nothing(user, summary, reason, requests):
    ran = user.execute(summarising(call("TaskList"), TOO_LONG, summary=summary), code=1)

    assert (ran.json["terminal_reason"], len(summaries(user.server.requests))) == ("context_exhausted", requests)
    assert "Compaction failed 3 times" in ran.json["errors"][0]
    assert reason in ran.json["errors"][0]
    assert "README.md" not in ran.err
    assert not (user.repo / "never.txt").exists()
    user("exec", "--resume", code=0)
    assert user.server.requests[-1].messages == user.server.requests[1].messages


async def test_other_errors_of_a_summary_request_are_handled_like_any_request_s(load_agent, scripted):
    errors = in_order(Failure(500, retry_after=0), Failure(400, "Invalid `signature`"), Failure(402))
    scripted.script = summarising(call("Look"), TOO_LONG, summary=errors)

    end = await (await load_agent()).run_turn()

    assert (end.ending, end.error.fault, len(summaries(scripted.requests))) == ("model_error", "spend_limit", 3)


def test_a_reply_that_runs_into_the_window_is_continued_after_a_compaction(user):
    cut = Reply("", write("whole.txt"), write("cut.txt"), stop_reason="model_context_window_exceeded")

    user.execute(summarising(call("TaskList"), cut))

    assert [request.wants_summary for request in user.server.requests] == [False, False, True, False]
    assert "Go on from where it stopped" in user.server.requests[-1].latest
    assert [(user.repo / name).exists() for name in ("whole.txt", "cut.txt")] == [True, False]


def test_replies_that_keep_running_into_the_window_end_the_turn(user):
    cut = Reply("On and on", stop_reason="model_context_window_exceeded")

    assert user.execute(summarising(*[cut] * 9), code=1).json["terminal_reason"] == "context_exhausted"


def test_a_paused_turn_survives_a_compaction(user):
    user.execute(summarising(call("TaskList"), Reply("Wait.", stop_reason="pause_turn"), TOO_LONG))

    assert "where you paused" in user.server.requests[-1].latest


def test_denials_and_last_words_outlive_the_turns_that_held_them(user):
    script = summarising(Reply("My last words.", bash("make")), TOO_LONG, Reply(""))

    result = user.execute(script, mode="dontAsk", code=1).json

    assert (result["result"], len(result["permission_denials"])) == ("My last words.", 1)


@pytest.mark.slow
def test_a_lead_that_is_compacted_with_two_teammates_at_work_still_has_the_roster_and_the_board(user):
    b_is_at_work, may_finish = Signal(), Signal()

    tasks = {
        "a": [b_is_at_work.then(send("lead", "How goes it?")), may_finish.then(write("a.txt"))],
        "b": [b_is_at_work.fire(may_finish.then(write("b.txt")))],
    }
    lead = summarising(
        [create("a"), create("b"), create("c", blockedBy=["a"])], "Planned.", TOO_LONG, may_finish.fire("Fine.")
    )

    user("run", "Build the shed", script=team(tasks, lead=lead), code=0)

    after = next(request for request in user.requests(agent="lead") if NOTES in request.prompt).prompt
    assert "Build the shed" in after
    assert "you are lead (lead)" in after
    for task in "ab":
        (owner,) = re.findall(rf"(worker-\d) \(teammate\) is working, on task {task}\.", after)
        assert f"{task} [in_progress] Do {task} ({owner})" in after
    assert "c [pending, waits for a] Do c" in after


def test_a_teammate_keeps_its_present_task_word_for_word_and_lands_it(user):
    plan = [
        {"id": "one", "owner": "ann", "description": "The first."},
        {"id": "two", "owner": "ann", "blockedBy": ["one"], "description": "Mind the <message> tag.", "verify": "true"},
    ]
    script = summarising(write("one.txt"), TOO_LONG, "Done.", *chatter(9), write("two.txt"))

    ran = user.run(plan, *SMALL, script=script)

    last = user.server.requests[-1]
    assert len(summaries(user.server.requests)) >= 2
    assert (task_of(last), last.text.count("Mind the <message> tag.")) == ("two", 1)
    assert "checked with `true`" in last.prompt
    assert all(request.text.count("The first.") == 1 for request in user.server.requests)
    assert {"one.txt", "two.txt"} <= set(user.landed(ran))


@pytest.mark.parametrize("kind", ["fork", "general-purpose"])
def test_a_child_compacts_on_its_own_and_keeps_its_job(user, kind):
    (user.repo / "CLAUDE.md").write_text("Never use tabs.")
    parent = summarising(*chatter(6), spawn("kid", "Count the spoons.", subagent_type=kind))

    user.execute(team(main=parent, kid=summarising(*chatter(9), "Seven spoons.")), *SMALL)

    first, *_, last = user.requests(agent="kid")
    assert not first.wants_summary
    assert all(words in last.prompt for words in ("Never use tabs.", "Count the spoons.", NOTES, "you are kid"))
    assert "Seven spoons." in [r for r in user.server.requests if agent_of(r) == "main"][-1].latest


def test_a_large_board_is_recalled_within_bounds(user):
    tasks = [{"id": f"task-{number}", "description": "Later."} for number in range(1000)]

    user(
        "run", "Look", "--plan", user.plan(tasks), "--dry-run", *SMALL, script=summarising(read("README.md"), TOO_LONG)
    )

    recalled = user.server.requests[-1].prompt.partition("As things stand now")[2]
    assert "The board (1,000 pending)" in recalled
    assert "more; TaskList shows all" in recalled
    assert len(recalled) < 8_000


def test_a_large_roster_is_recalled_within_bounds(user):
    roster = user.folder(user.execute(summarising(), *SMALL)) / "team.json"
    stored = json.loads(roster.read_text())
    for name in (f"helper-with-a-long-name-{number}" for number in range(200)):
        stored["members"][name] = {"name": name, "kind": "subagent", "parent": "main", "state": "stopped"}
    roster.write_text(json.dumps(stored))

    user("exec", "More", "--resume", script=summarising(TOO_LONG), code=0)

    recalled = user.server.requests[-1].prompt.partition("The other agents:")[2]
    shown, hidden = recalled.count("is stopped"), int(re.search(r"and (\d+) more", recalled)[1])
    assert (shown > 20, shown + hidden, len(recalled) < 8_000) == (True, 200, True)


async def look(_arguments, call):
    return f"Seen by {call.id.split('/')[1]}. " + "data " * 400


async def test_after_a_crash_at_any_write_the_next_request_is_the_one_that_was_in_flight(
    load_agent, scripted, tmp_path
):
    transcript, written_before = tmp_path / "ann.jsonl", []
    play = summarising(*[call("Look")] * 16, *[Reply("blah " * 700, call("Look"))] * 5)

    def script(request):
        written_before.append(transcript.read_bytes().count(b"\n"))
        return play(request)

    scripted.script = script
    agent = await load_agent(8_000, Look=look)
    agent.calls_left = 99
    assert (await agent.run_turn()).succeeded
    lines, original = transcript.read_bytes().splitlines(keepends=True), list(scripted.requests)
    kinds = [json.loads(line)["type"] for line in lines]
    assert {"cleared", "condensed"} <= set(kinds)

    scripted.script = lambda _: Failure(402)
    for written in range(2, len(lines)):
        transcript.write_bytes(b"".join(lines[:written]) + lines[written][:20])
        await (await load_agent(8_000, Look=look)).run_turn()

        expected = next(request for request, before in zip(original, written_before, strict=True) if before >= written)
        if kinds[written - 1] != "replied":  # There a call is open, and its outcome unknown.
            assert scripted.requests[-1].raw == expected.raw


def footprint(*roots):
    seen, pending, total = set(), list(roots), 0
    while pending:
        if id(each := pending.pop()) not in seen and not isinstance(each, type | FunctionType):
            seen.add(id(each))
            total += sys.getsizeof(each) + (len(each) if type(each).__name__ == "Raw" else 0)
            pending += gc.get_referents(each)
    return total


@pytest.mark.slow
async def test_a_thousand_turns_fit_a_small_window_with_the_task_in_view_and_flat_memory(load_agent, scripted):
    turns, footprints, summarised = count(1), [], []
    length = size(quick=300, full=1000)

    def script(request):
        scripted.requests.clear()
        assert request.prompt.startswith("Go.")
        if request.wants_summary:
            summarised.append(None)
            footprints.append(footprint(agent.conversation, agent.toolbox.workspace))
            return NOTES
        return Reply("blah " * 1200, call("Look"), thinking="Hm.") if next(turns) < length else "Done."

    scripted.script = script
    agent = await load_agent(WINDOW, Look=look)
    agent.calls_left = length

    assert (await agent.run_turn()).succeeded

    assert (agent.conversation.replies, len(summarised) > length / 50) == (length, True)
    assert max(footprints[-5:]) < 1.1 * max(footprints[:5])
    assert (await load_agent(WINDOW, Look=look)).conversation.request(1) == agent.conversation.request(1)
