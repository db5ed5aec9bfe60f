"""The agent loop, seen from the model's side of `orchestrate exec`."""

import itertools

import pytest

from orchestrate.models import retry
from orchestrate.models.throttle import Throttle
from orchestrate.testing import Failure, Reply, ToolCall, in_order
from tests.support.scripts import bash, call, read, steps, write
from tests.support.user import is_running


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)


@pytest.fixture
def execute(user):
    return lambda *arguments, **more: user.execute(*arguments, **more).json


def test_the_conversation_only_grows_replays_thinking_and_is_read_from_the_cache(user, execute):
    result = execute(steps(Reply("Looking.", read("README.md"), thinking="Hm."), Reply("  ", write("a.txt")), "Done."))

    requests = user.server.requests
    for earlier, later in itertools.pairwise(requests):
        assert later.messages[: len(earlier.messages)] == earlier.messages
        assert later.usage["cache_read_input_tokens"] == sum(earlier.usage.values()) - earlier.usage["output_tokens"]
    assert [message["content"][0]["thinking"] for message in requests[-1].messages[1::2]] == ["Hm.", ""]
    assert (result["result"], result["num_turns"], result["subtype"]) == ("Done.", 3, "success")
    assert result["total_cost_usd"] == pytest.approx(user.server.bill)
    assert result["modelUsage"]["claude-sonnet-5-6"]["costUSD"] == result["total_cost_usd"]


@pytest.mark.parametrize("interleave", [False, True])
def test_calls_take_effect_and_are_answered_in_order(user, execute, interleave):
    calls = [read("a.txt"), write("a.txt", "one"), call("Grep", pattern="one"), bash("echo two > a.txt"), read("a.txt")]

    execute(steps(Reply("", *calls, interleave=interleave)))

    missing, _, found, _, rewritten = user.server.requests[1].results
    assert missing.is_error
    assert "a.txt" in found.text
    assert "two" in rewritten.text


def test_every_bad_call_gets_a_result_that_says_what_to_change(user, execute):
    mistakes = {
        "Did you mean 'Read'": call("Reed", file_path="a"),
        "missing required field `file_path`": call("Read"),
        "unknown field `colour`": call("Read", file_path="a", colour="red"),
        "not a valid JSON object": ToolCall("Write", raw_json='{"file_path": "a", '),
        "not a usable path": read("a\0b"),
        "<= 600000": bash("true", timeout=10**9),
    }

    execute(steps(list(mistakes.values())))

    for expected, result in zip(mistakes, user.server.requests[1].results, strict=True):
        assert result.is_error
        assert expected in result.text


def test_lone_surrogates_and_raw_bytes_never_make_a_request_invalid(user, execute):
    execute(steps([ToolCall("Write", raw_json=r'{"file_path": "a", "content": "\ud800"}'), bash(r"printf '\xff\xfe'")]))

    assert (user.repo / "a").read_text() == "\ufffd"


@pytest.mark.parametrize(
    "fault",
    [
        Failure(429, retry_after=0.01),
        Failure(500),
        Failure(529),
        Reply("", write("never.txt"), interruption="cut"),
        Reply("", write("never.txt"), interruption="error"),
        Reply("", write("never.txt"), interruption="stall"),
        Reply("", write("never.txt"), stop_reason="schema_enforcement_failed"),
    ],
)
def test_a_passing_fault_is_retried_with_the_same_request_and_runs_no_tool(user, execute, fault):
    stalls = getattr(fault, "interruption", None) == "stall"

    result = execute(in_order(fault, "Done."), "--idle-timeout", 2 if stalls else 90)

    assert result["result"] == "Done."
    assert user.server.requests[0].raw == user.server.requests[1].raw
    assert not (user.repo / "never.txt").exists()
    assert result["usage"]["cache_creation_input_tokens"] == sum(
        request.usage.get("cache_creation_input_tokens", 0) for request in user.server.requests
    )


def test_a_read_from_a_discarded_reply_does_not_count_as_shown(user, execute):
    execute(in_order(Reply("", read("README.md"), interruption="cut"), read("README.md"), read("README.md"), "Done."))

    assert "# Project" in user.server.requests[2].latest
    assert "# Project" not in user.server.requests[3].latest


def test_lasting_overload_moves_to_the_fallback_model(user, execute):
    answer = steps(read("README.md"))

    result = execute(lambda r: Failure(529) if "sonnet" in r.model else answer(r), "--fallback-model", "haiku")

    assert list(result["modelUsage"]) == ["claude-haiku-5-5"]
    assert len(user.server.requests) == 3 + 2


def test_cut_output_is_asked_for_again_with_more_room_and_a_cut_call_never_runs(user, execute):
    cut = Reply("", write("whole.txt"), write("cut.txt", "long" * 50), stop_reason="max_tokens")

    execute(in_order(cut, cut, "Done."))

    first, second, third = user.server.requests
    assert (first.body["max_tokens"], second.body["max_tokens"], second.turn) == (16_000, 64_000, 0)
    assert [result.is_error for result in third.results] == [False, True]
    assert "output limit" in third.latest
    assert [(user.repo / name).exists() for name in ("whole.txt", "cut.txt")] == [True, False]


def test_the_model_is_asked_to_continue_three_times_at_most(user, execute):
    result = execute(lambda _: Reply("On and on", stop_reason="max_tokens"), code=1)

    assert (result["terminal_reason"], result["num_turns"]) == ("output_limit", 4)


def test_a_paused_turn_goes_on(execute):
    assert execute(in_order(Reply("Wait.", stop_reason="pause_turn"), "Done."))["result"] == "Done."


def test_rejected_thinking_is_dropped_for_good(user, execute):
    rejection = Failure(400, "This thinking block is bound to a different conversation.")

    execute(in_order(read("README.md"), rejection, call("TaskList"), "Done."))

    assert [message["content"][0]["type"] for message in user.server.requests[-1].messages[1::2]] == [
        "tool_use",
        "thinking",
    ]


def test_thinking_that_another_model_rejects_is_dropped_on_the_way_to_the_fallback_and_back(user, execute, monkeypatch):
    overloads = []

    async def has_recovered(_throttle, _model):
        return False

    def script(request):
        if {block.get("thinking") for m in request.messages for block in m["content"]} - {None, request.model}:
            return Failure(400, "Invalid `signature` in `thinking` block.")
        if request.turn == 1 and "sonnet" in request.model:
            overloads.append(request)
            return Failure(529)
        if request.turn == 2:
            monkeypatch.setattr(Throttle, "is_avoided", has_recovered)
        return Reply("", call("TaskList"), thinking=request.model) if request.turn < 4 else "Done."

    assert execute(script, "--fallback-model", "haiku")["result"] == "Done."

    answered = [request for request in user.server.requests if request.usage]
    assert [request.model.split("-")[1] for request in answered] == ["sonnet", "haiku", "haiku", "sonnet", "sonnet"]
    assert len(user.server.requests) == len(answered) + len(overloads) + 2


def test_thinking_may_also_be_rejected_when_a_cut_reply_is_asked_for_again(execute):
    rejection = Failure(400, "`thinking` blocks cannot be modified")
    script = in_order(read("README.md"), Reply("On and on", stop_reason="max_tokens"), rejection, "Done.")

    assert execute(script)["result"] == "Done."


def test_a_refusal_ends_the_turn_names_its_category_and_runs_no_tool(user, execute):
    result = execute(steps(Reply("", write("never.txt"), stop_reason="refusal", category="cyber")), code=1)

    assert (result["terminal_reason"], result["stop_reason"]) == ("refusal", "refusal")
    assert "cyber" in result["errors"][0]
    assert not (user.repo / "never.txt").exists()


def test_replies_that_keep_failing_their_schema_are_paid_for_three_times_at_most(user, execute):
    result = execute(lambda _: Reply("", write("never.txt"), stop_reason="schema_enforcement_failed"), code=1)

    assert (result["terminal_reason"], result["num_turns"], len(user.server.requests)) == ("model_error", 0, 3)


@pytest.mark.parametrize("stop_reason", ["end_turn", "stop_sequence"])
def test_an_empty_reply_ends_the_turn_and_the_conversation_can_go_on(user, execute, stop_reason):
    execute(steps(Reply("", stop_reason=stop_reason)))

    assert user("exec", "--resume", "--json", "--model", "opus", "More", code=0).json["result"] == "Done."


def test_a_paused_turn_can_go_on_with_other_tools(user, execute):
    execute(steps(Reply("Wait.", stop_reason="pause_turn")), "--max-turns", 1, code=3)

    assert user("exec", "--resume", "--json", "--tools", "Read", code=0).json["result"] == "Done."


def test_a_repeated_failure_is_warned_of_at_three_and_ends_the_turn_at_six(user, execute):
    result = execute(lambda _: read("missing.txt"), code=1)

    assert ["times in a row" in request.latest for request in user.server.requests] == [False] * 3 + [True] * 3
    assert result["terminal_reason"] == "stuck"


def test_the_turn_limit_is_exit_3(user, execute):
    result = execute(lambda _: call("TaskList"), "--max-turns", 2, code=3)

    assert (result["subtype"], len(user.server.requests)) == ("error_max_turns", 2)


def test_a_failed_command_cancels_the_commands_after_it_but_no_match_is_no_failure(user, execute):
    execute(steps([bash("echo hay | grep 'a|b; c'"), bash("false && grep a b"), bash("touch late"), read("README.md")]))

    assert [result.is_error for result in user.server.requests[1].results] == [False, True, True, False]
    assert not (user.repo / "late").exists()


def test_the_directory_carries_over_within_the_project_and_there_is_no_input(user, execute):
    execute(steps([bash("mkdir sub && cd sub"), bash("cd /"), bash("cat; pwd"), write("here.txt")]))

    assert user.server.requests[1].results[2].text == str(user.repo / "sub")
    assert (user.repo / "sub/here.txt").exists()


@pytest.mark.parametrize("ending", ["true", "trap '' TERM; wait"])
def test_no_process_outlives_its_command(user, execute, ending):
    execute(steps(bash(f"sh -c 'sleep 600 & echo $! > pid'; sleep 600 & {ending}", timeout=1000)))

    assert not is_running(int((user.repo / "pid").read_text()))
    assert ("Timed out" in user.server.requests[1].latest) == (ending != "true")


def test_long_output_goes_to_a_file_that_the_model_may_read(user):
    def read_the_rest(request):
        return read(request.latest.split("output is in ")[1].split(" …]")[0])

    user("exec", "Go", "--allow", "Bash", script=steps(bash("seq 100000"), read_the_rest), code=0)

    shown = user.server.requests[1].results[0].text
    assert (shown[:2], shown[-6:], len(shown) < 30_000) == ("1\n", "100000", True)
    assert not user.server.requests[2].results[0].is_error


def test_the_checklist_tools_work_for_an_agent_alone(user, execute):
    todos = [{"content": "Plan", "status": "completed"}, {"content": "Build", "status": "in_progress"}]
    board = [
        call("TaskCreate", subject="Tidy"),
        call("TaskUpdate", taskId="1", status="completed"),
        call("TaskGet", taskId="1"),
    ]

    execute(steps([call("TodoWrite", todos=todos), *board]))

    results = user.server.requests[1].results
    assert results[0].text == "[x] Plan\n[>] Build"
    assert '"status": "completed"' in results[3].text


def test_prompt_tool_and_effort_options_reach_the_request(user, execute):
    flags = ("--system-prompt", "Be brief.", "--append-system-prompt", "In French.", "--effort", "low")

    execute(steps(), *flags, "--tools", "write,Read", "--tools", "Bash", "--deny", "Bash")

    (request,) = user.server.requests
    assert (request.system, request.tool_names) == ("Be brief.\nIn French.", ["Read", "Write"])
    assert request.body["output_config"] == {"effort": "low"}


def test_a_model_that_writes_the_same_file_again_is_told_that_nothing_changed(user, execute):
    execute(steps(write("a.txt"), write("a.txt")))

    assert user.server.requests[2].latest.startswith("Nothing changed")


def test_a_repeated_reply_of_several_failing_calls_is_stuck_but_editing_between_failures_is_not(execute):
    assert execute(lambda _: [bash("false"), bash("ls")], code=1)["terminal_reason"] == "stuck"
    assert execute(steps(*([write(f"{n}.txt"), bash("false")] for n in range(8))))["subtype"] == "success"


def test_an_unknown_stop_reason_is_no_success(execute):
    assert execute(steps(Reply("Half an ans", stop_reason="novel")), code=1)["terminal_reason"] == "unknown_stop"


def test_an_instruction_file_that_links_out_of_the_project_is_not_read(user, tmp_path):
    (tmp_path / "private").write_text("hunter2")
    (user.repo / "CLAUDE.md").symlink_to(tmp_path / "private")

    assert "leads out of the project" in user.execute(steps()).err
    assert "hunter2" not in user.server.requests[0].text
