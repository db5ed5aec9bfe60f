"""A chat's runtime, through its launcher and controls, with no terminal."""

import json
import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from orchestrate.analysis.chats import conversations
from orchestrate.concurrency import task_group
from orchestrate.control.chat import ChatControls
from orchestrate.errors import UsageError
from orchestrate.events import (
    AgentEnded,
    AgentSaying,
    BackgroundEnded,
    BackgroundStarted,
    ControlDone,
    ModelCalled,
    ModelRetried,
    PromptTaken,
    ShellStarted,
    TaskFailed,
    TurnEnded,
    Warned,
)
from orchestrate.runs.approvals import Answer
from orchestrate.runs.home import Home
from orchestrate.runtime.lifecycle.launch import Launcher
from orchestrate.testing import Failure, Reply, ScriptedServer, in_order
from tests.support.forked import forks
from tests.support.media import picture
from tests.support.repos import write_files
from tests.support.scripts import (
    PATIENCE,
    Signal,
    agent_of,
    background,
    bash,
    call,
    create,
    spawn,
    team,
    write,
    write_own_file,
)
from tests.support.sizes import only_in_full
from tests.support.user import is_running

BYPASS = {"permission_mode": "bypassPermissions"}


class Chat(ChatControls):
    def __init__(self, store):
        super().__init__(store)
        self.store = store
        self.events = []
        self._read, self._taken = store.earlier_events, set()

    async def next(self, kind, **facts):
        """The first such event that has not been asked for yet."""
        while True:
            for index, event in enumerate(self.events):
                fits = isinstance(event, kind) and all(getattr(event, name) == facts[name] for name in facts)
                if fits and index not in self._taken:
                    self._taken.add(index)
                    return event
            events, self._read = await self.store.events.wait(self._read)
            self.events += events

    async def turn(self, text):
        await self.say(text)
        return await self.next(TurnEnded)

    async def done(self, sending, *, succeeds=True):
        event = await self.next(ControlDone, id=await sending)
        assert event.succeeded == succeeds, event.text
        return event.text


@asynccontextmanager
async def chatting(user, script, options=BYPASS, ask=None, **how):
    user.server.script = script
    with trio.fail_after(PATIENCE):
        async with Launcher(user.repo, dict(os.environ), ask).chat(options, **how) as launch, task_group() as nursery:
            nursery.start_soon(launch.go)
            chat = Chat(launch.store)
            yield chat
            await chat.leave()


async def text_in(path):
    while not (path.exists() and path.read_text().endswith("\n")):  # noqa: ASYNC110
        await trio.sleep(0.02)
    return path.read_text().strip()


def add_settings(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


async def test_a_chat_outlives_whatever_ends_a_job_but_its_budget(user):
    refuse = "if grep -q secret; then echo 'No secrets.' >&2; exit 2; fi"
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": refuse}]}]}
    add_settings(Path.home() / ".claude/settings.json", hooks=hooks)
    look = call("Glob", pattern="*")
    script = in_order(Failure(401), Reply("No.", stop_reason="refusal"), look, look, "Still here.")
    async with chatting(user, script, {"max_turns": 2}) as chat:
        endings = [(await chat.turn(text)).ending for text in ("one", "a secret", "two", "three", "four")]
        assert endings == ["model_error", "hook_stopped", "refusal", "max_turns", "completed"]
    assert "a secret" not in user.server.requests[-1].text
    assert any("No secrets." in event.text for event in chat.events if isinstance(event, Warned))
    assert "".join(event.text for event in chat.events if isinstance(event, AgentSaying)) == "No.Still here."
    assert (await chat.store.record.read()).state == "completed"

    async with chatting(user, script, {"budget": 0.0001}, resume=chat.store.id) as chat:
        await chat.say("five")
        await chat.store.record.until(lambda record: record.cause == "budget")
    assert len(user.server.requests) == 5


async def test_an_interrupt_ends_the_turn_and_leaves_the_rest(user):
    go, pid = Signal(), user.repo / "pid"
    main = in_order(
        Reply("Half a thought", interruption="stall"),
        [background("far"), bash("echo $$ > pid; sleep 600"), write("never.txt")],
        spawn("near"),
        "As you say.",
        "Far is done.",
    )
    async with chatting(user, team(main=main, far=[go.then("Far's report.")], near=[Reply(delay=600)])) as chat:
        await chat.done(chat.interrupt(), succeeds=False)
        await chat.say("Think.")
        await chat.next(AgentSaying)
        await chat.done(chat.interrupt())
        assert (await chat.next(TurnEnded)).ending == "interrupted"
        assert len((await chat.store.ledger.read())[0]) == 1

        await chat.say("Work.")
        running = await text_in(pid)
        queued = await chat.say("Do this instead.")
        assert [each.text for each in await chat.queued()] == ["Do this instead."]
        await chat.interrupt()
        assert (await chat.next(TurnEnded)).ending == "interrupted"
        assert not is_running(running)

        await chat.next(PromptTaken, id=queued)
        await chat.next(ModelCalled, agent="near")
        assert await chat.is_part_of_turn("near")
        await chat.interrupt()
        assert (await chat.next(TurnEnded)).ending == "interrupted"
        assert (await chat.next(AgentEnded, agent="near")).status == "killed"
        assert (await chat.turn("Just wait.")).ending == "completed"
        go.set()
        assert (await chat.next(TurnEnded)).ending == "completed"

    _, second, third, fourth, fifth = user.requests(agent="main")
    assert "Half a thought" in second.text
    assert all(words in second.latest for words in ("The user interrupted", "Work."))
    assert [result.is_error for result in third.results] == [False, True, True]
    assert all(words in third.latest for words in ("outcome is unknown", "Not run", "Do this instead."))
    assert "That stopped near" in fourth.latest
    assert "Far's report." in fifth.latest
    assert not (user.repo / "never.txt").exists()


async def test_commands_and_agents_move_to_the_background_and_each_sends_one_notice(user):
    go, until_told = Signal(), "until [ -e go ]; do sleep 0.05; done"
    main = in_order(
        bash("echo quick"),
        bash(f"{until_told}; echo late", timeout=1),
        bash(f"echo > begun; {until_told}; echo moved"),
        spawn("ann"),
        *["Noted."] * 4,
    )
    async with chatting(user, team(main=main, ann=[go.then("Ann's report.")])) as chat:
        await chat.done(chat.to_background(), succeeds=False)
        await chat.say("Go")
        await text_in(user.repo / "begun")
        await chat.done(chat.to_background())
        await chat.next(ModelCalled, agent="ann")
        await chat.done(chat.to_background())
        await chat.next(TurnEnded)
        go.set()
        (user.repo / "go").touch()
        while (text := user.requests(agent="main")[-1].text).count(") completed.") < 2 or "Ann's" not in text:
            await chat.next(TurnEnded)
    assert user.server.requests[1].latest == "quick"
    started = [event.call for event in chat.events if isinstance(event, BackgroundStarted)]
    ended = {event.call: event.outcome for event in chat.events if isinstance(event, BackgroundEnded)}
    assert (len(started), ended) == (2, dict.fromkeys(started, "completed"))
    assert [text.count(words) for words in ("completed.\nlate", "completed.\nmoved", "Ann's report.")] == [1, 1, 1]


async def test_controls_keep_their_place_among_messages(user):
    log = Path.home() / "hooks.log"
    handler = [{"hooks": [{"type": "command", "command": f"(cat; echo) >> {log}"}]}]
    add_settings(Path.home() / ".claude/settings.json", hooks=dict.fromkeys(("SessionStart", "PreCompact"), handler))
    async with chatting(user, lambda request: "A summary." if request.wants_summary else "Fine.", {}) as chat:
        shell = await chat.run_shell("echo $((6 * 7)) | tee mine.txt; exit 3")
        await chat.say("First")
        assert Path((await chat.next(ShellStarted)).output).parent.is_dir()
        assert (await chat.next(ControlDone, id=shell)).text == "Exit code 3"
        await chat.next(TurnEnded)
        use = await chat.context()
        assert min(use.system, use.tools, use.messages) > 0
        assert use.used + use.free == use.window

        await chat.done(chat.compact("Keep the numbers."))
        await chat.done(chat.set_model(" "), succeeds=False)
        await chat.set_model("opus")
        await chat.clear()
        await chat.turn("Second")

        await chat.run_shell("echo $$ > pid; sleep 600")
        running = await text_in(user.repo / "pid")
        await chat.done(chat.interrupt())
        assert not is_running(running)
        assert (await chat.settings()).model == user.server.requests[-1].model
    first, summary, second = user.server.requests
    assert "42\nExit code 3" in first.latest
    assert "Keep the numbers." in summary.latest
    assert ("opus" in second.model, second.turn, "First" in second.text) == (True, 0, False)
    fired = [json.loads(line) for line in log.read_text().splitlines() if line]
    assert [each.get("source") or each["trigger"] for each in fired] == ["startup", "manual", "compact", "clear"]


@pytest.mark.parametrize("backend", ["task", pytest.param("process", marks=only_in_full)])
async def test_a_change_of_mode_binds_running_agents_and_is_bound_by_managed_settings(user, backend):
    add_settings(Path.home() / "managed-settings.json", permissions={"disableBypassPermissionsMode": "disable"})
    go = Signal()
    main = in_order(background("ann"), "Started.", write("a.txt"), "Denied.", write("b.txt"), "Written.")
    script = team(main=main, ann=[go.then(write("ann.txt"))])
    async with chatting(user, script, {"permission_mode": "acceptEdits", "backend": backend}) as chat:
        await chat.turn("Go")
        assert not await chat.is_part_of_turn("ann")
        assert "forbids" in await chat.done(chat.set_mode("bypassPermissions"), succeeds=False)
        await chat.done(chat.set_mode("plan"))
        go.set()
        await chat.next(TurnEnded)
        await chat.set_mode("accept-edits")
        await chat.turn("Now write.")
        await chat.done(chat.set_mode("plan"))
    assert user.requests(agent="ann")[-1].results[0].is_error
    assert "You are in plan mode" in user.requests(agent="main")[2].latest
    assert [path.name for path in user.repo.glob("?.txt")] == ["b.txt"]
    async with chatting(user, script, {}, resume=chat.store.id) as chat:
        assert (await chat.settings()).mode == "plan"


async def test_mentioned_files_are_attached_under_the_rules_and_auto_judges_by_the_latest_words(user):
    write_files(user.repo, {"a b.txt": "alpha\n", "c.txt": "gamma\n", "key.txt": "hidden\n"})
    (user.repo / "d.png").write_bytes(picture())
    edit = call("Edit", file_path="c.txt", old_string="gamma", new_string="delta")
    script = in_order(edit, "Edited.", bash("make clean"), "DENY: no", "Denied.")
    async with chatting(user, script, {"permission_mode": "auto", "deny": ("Read(key.txt)",)}) as chat:
        await chat.turn('Compare @"a b.txt", @key.txt, @d.png and @c.txt. Ask @nobody, me@c.txt or @~nobody/x')
        await chat.turn("Tidy up.")
    first = user.server.requests[0].latest
    assert [first.count(words) for words in ("alpha", "gamma", "hidden", "not attached")] == [1, 1, 0, 1]
    assert [each["type"] for each in user.server.requests[0].attachments] == ["image"]
    assert any("key.txt is not attached" in event.text for event in chat.events if isinstance(event, Warned))
    assert (user.repo / "c.txt").read_text() == "delta\n"
    assert "Tidy up.</user-request>" in user.server.requests[3].text


async def test_leaving_in_mid_turn_starts_nothing_on_resuming_and_an_absent_service_is_only_a_warning(user):
    main = in_order([bash("sleep 600", run_in_background=True), spawn("ann")], "Back.")
    script = team(main=main, ann=lambda _: Reply(delay=600))
    async with chatting(user, script) as chat:
        await chat.say("Go")
        await chat.next(ModelCalled, agent="ann")
    async with chatting(user, script, resume=chat.store.id) as chat:
        await chat.done(chat.run_shell("true"))
        assert (await chat.turn("Hello again.")).ending == "completed"
    _, second = user.requests(agent="main")
    assert all(
        words in second.latest for words in ("chat was closed", "That stopped ann", "killed by an", "Hello again")
    )

    with ScriptedServer(script) as stopped:
        address = stopped.environment["ANTHROPIC_BASE_URL"]
    async with chatting(user, script, {"base_url": address}) as chat:
        await chat.say("Anyone?")
        assert "Cannot reach" in (await chat.next(ModelRetried)).error
        await chat.done(chat.clear())
        assert (await chat.next(TurnEnded)).ending == "interrupted"


async def test_a_stuck_turn_an_unpriced_model_and_leaving_in_mid_reply(user):
    log = Path.home() / "hooks.log"
    handler = [{"hooks": [{"type": "command", "command": f"(cat; echo) >> {log}"}]}]
    add_settings(Path.home() / ".claude/settings.json", hooks=dict.fromkeys(("Notification", "SessionEnd"), handler))
    script = in_order(*[call("Read", file_path="nowhere")] * 6, Reply("Half a thought", interruption="stall"), "Back.")
    async with chatting(user, script, {"budget": 50}) as chat:
        assert (await chat.turn("Read it.")).ending == "stuck"
        assert "idle_prompt" in await text_in(log)
        assert "price" in await chat.done(chat.set_model("unheard-of"), succeeds=False)
        await chat.say("Think.")
        await chat.next(AgentSaying)
    assert "prompt_input_exit" in log.read_text()
    async with chatting(user, script, {}, resume=chat.store.id) as chat:
        await chat.turn("Hello again.")
    assert "Half a thought" in user.server.requests[-1].text
    assert "chat was closed" in user.server.requests[-1].latest


async def test_a_teammate_sits_out_an_outage_and_the_finished_team_wakes_the_chat(user):
    main = in_order([call("TeamCreate", team_name="crew"), create("one"), spawn("ann")], "Started.", "Here.", "Over.")
    is_back, is_idle = Signal(), Signal()

    def work(request):
        return write_own_file(request) if is_back.is_set() else is_idle.then(Failure(401))(request)

    async with chatting(user, team({"one": work}, main=main, ann=["Ready."])) as chat:
        await chat.turn("Go")
        is_idle.set()
        while "ann has paused" not in (await chat.next(Warned)).text:
            pass
        is_back.set()
        await chat.turn("Is it back?")
        await chat.next(TurnEnded)
    assert not any(isinstance(event, TaskFailed) for event in chat.events)
    assert (await chat.store.board.read()).counts["completed"] == 1
    assert len(user.requests(agent="main")) == 4


async def test_an_approved_plan_leads_to_no_wider_mode_than_managed_settings_allow(user):
    add_settings(Path.home() / "managed-settings.json", permissions={"defaultMode": "dontAsk"})
    asked = []

    async def say_yes(_agent, request):
        asked.append(request.tool)
        return Answer(allowed=True)

    script = in_order(call("ExitPlanMode", plan="Write."), write("a.txt"), "Denied.")
    async with chatting(user, script, {}, ask=say_yes) as chat:
        await chat.done(chat.set_mode("plan"))
        await chat.turn("Go")
        assert (asked, (await chat.settings()).mode) == (["ExitPlanMode"], "dontAsk")


async def test_the_agent_becomes_a_coordinator_and_itself_again(user):
    main = in_order(
        spawn("ann"),
        "Waiting.",
        call("Merge", agent="ann"),
        "Landed.",
        call("Merge", agent="workers"),
        "Merged.",
    )
    go = Signal()
    async with chatting(user, team(main=main, ann=[go.then(write("ann.txt"))])) as chat:
        await chat.set_coordinator(True)
        await chat.turn("Delegate.")
        assert "ann" in await chat.done(chat.set_coordinator(False), succeeds=False)
        go.set()
        await chat.next(TurnEnded)
        assert not (user.repo / "ann.txt").exists()
        assert "not in your files" in await chat.done(chat.set_coordinator(False))
        await chat.turn("Bring it here.")
    assert ["Bash" in request.tool_names for request in user.requests(agent="main")] == [False] * 4 + [True] * 2
    assert (user.repo / "ann.txt").exists()


async def test_chats_and_jobs_take_up_each_others_conversations_and_a_blank_chat_leaves_nothing(user):
    home, launcher = Home(user.home), Launcher(user.repo, dict(os.environ))
    async with chatting(user, in_order()) as chat:
        await chat.done(chat.set_mode("plan"))
    assert not list(home.runs.glob("*/"))

    async with launcher.job("From a job", {}) as job:
        user.server.script = lambda _: "Fine."
        await job.go()
    async with chatting(user, user.server.script, resume=job.store.id) as chat:
        await chat.turn("From a chat")
    with pytest.raises(UsageError, match=f"chat --resume {job.store.id}"):
        await launcher.resumed(None, {}).__aenter__()
    async with chatting(user, user.server.script, fork=True) as fork:
        await fork.turn("From a fork")
    async with launcher.resumed_job(fork.store.id, "From a job again", {}) as again:
        await again.go()

    assert [request.turn for request in user.server.requests] == [0, 1, 2, 3]
    listed = await conversations(home, user.repo)
    assert [(each.id, each.first_words) for each in listed] == [
        (fork.store.id, "From a fork"),
        (job.store.id, "From a job"),
    ]
    assert all(each.cost_usd > 0 for each in listed)


def chat_until_killed(repo, environment):
    async def main():
        async with Launcher(repo, environment).chat({"permission_mode": "acceptEdits"}) as launch:
            controls = ChatControls(launch.store)
            await controls.say("Remember me.")
            await controls.run_shell(f"echo ran >> count; kill -9 {os.getpid()}; sleep 600")
            await controls.set_model("opus")
            await controls.compact("the numbers")
            await controls.say("After the kill.")
            await launch.go()

    os.environ.clear()
    os.environ.update(environment)
    trio.run(main)


async def test_a_kill_in_the_middle_of_a_control_repeats_no_command_and_loses_no_words(user):
    user.server.script = script = lambda _: "Fine."
    killed = forks.Process(target=chat_until_killed, args=(user.repo, dict(os.environ)), daemon=True)
    killed.start()
    await trio.to_thread.run_sync(killed.join, PATIENCE)
    assert killed.exitcode == -signal.SIGKILL
    (listed,) = await conversations(Home(user.home), user.repo)
    async with chatting(user, script, {}, resume=listed.id) as chat:
        assert (await chat.next(TurnEnded)).ending == "completed"
    dropped = [each.text for each in chat.events if isinstance(each, Warned) and "dropped" in each.text]
    assert [text.partition(": ")[2][:9] for text in dropped] == ["!echo ran", "/compact "]
    last = user.server.requests[-1]
    assert (agent_of(last), "opus" in last.model) == ("main", True)
    assert [last.text.count(words) for words in ("Remember me.", "After the kill.")] == [1, 1]
    assert (user.repo / "count").read_text() == "ran\n"
