"""Agents that are commands. Every program here is a script of the test's own."""

import signal
import sys
from pathlib import Path

import pytest
import trio

from tests.support.chatting import chatting
from tests.support.processes import private_tmux_server
from tests.support.programs import needs
from tests.support.repos import write_files
from tests.support.scripts import PATIENCE, call, create, reacts, spawn, steps, team
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish, is_running


def define(folder, **commands):
    def page(name, command):
        lines = "".join(f"\n  {line}" for line in command.splitlines())
        written = command if command.startswith("[") else f"|{lines}"
        return f"---\nname: {name}\ndescription: A script\ncommand: {written}\n---\nBe brief.\n"

    write_files(folder, {f".claude/agents/{name}.md": page(name, command) for name, command in commands.items()})


def test_a_plan_of_programs_is_checked_repaired_and_landed_with_no_model(user, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    define(
        Path.home(),
        mender='cat > prompt.txt; grep -q "has not landed" prompt.txt && echo "[$OPENAI_API_KEY]" > good.txt\n'
        "git add -A; git -c user.name=x -c user.email=x@example.com commit -qm mine; printf '\\033[1mMended.\\n'",
        quoter="""[sh, -c, 'printf %s "$1" > argument.txt; env | grep -c "^OPENAI" > keys.txt; true', sh, {prompt}]""",
        crasher="echo half > half.txt; echo Out of credit; exit 7",
        idler="echo Nothing to do",
        absent="no-such-program-anywhere",
    )
    hostile = "$(touch injected) `touch injected` '; touch injected; ' \" {prompt}"
    tasks = [
        {"id": "mend", "agent": "mender", "verify": "cat good.txt"},
        {"id": "quote", "agent": "quoter", "description": hostile},
        *({"id": name, "agent": name} for name in ("crasher", "idler", "absent")),
    ]
    ran = user.run(tasks, "--attempts", "2", "--budget", "1", code=1)

    branch, tasks = ran.json["branch"], ran.tasks
    assert [tasks["mend"][key] for key in ("status", "attempts", "verified", "result")] == [
        "completed",
        2,
        True,
        "Mended.",
    ]
    prompt = user.show(branch, "prompt.txt")
    assert prompt.index("Be brief.") < prompt.index("Do mend") < prompt.index("good.txt: No such file")
    assert hostile in user.show(branch, "argument.txt")
    assert not {"injected", "half.txt"} & set(user.landed(ran))
    assert (user.show(branch, "good.txt"), user.show(branch, "keys.txt")) == (
        "[dummy]",
        "0",
    )  # Only a key that it names.
    assert "2 attempts. The program crasher exited with 7:\nOut of credit" in tasks["crasher"]["error"]
    assert user.show(tasks["crasher"]["branch"], "half.txt") == "half"
    assert "changed nothing. Its last words: Nothing to do" in tasks["idler"]["error"]
    assert (tasks["absent"]["attempts"], "exited with 127" in tasks["absent"]["error"]) == (0, True)
    assert ran.err.count("--budget does not cover") == 1
    assert "prints Out of credit" in user("logs").out
    assert user.server.requests == []


def test_a_lead_uses_a_program_for_tasks_and_as_a_teammate_but_not_as_a_subagent(user):
    define(Path.home(), scribe='cat > "by-$ORCHESTRATE_TASK_ID.txt"')
    lead = reacts(
        [create("a", agent="scribe"), spawn(None, subagent_type="scribe")],
        spawn("ann", "Write a line.", subagent_type="scribe"),
    )
    ran = user("run", "Go", "--json", script=team(lead=lead), code=0)
    assert "Write a line." in user.show(ran.json["branch"], "by-.txt")
    assert "by-a.txt" in user.landed(ran)
    assert "works only as a teammate" in user.requests(agent="lead")[1].latest
    assert "works only as a teammate" in user("exec", "Go", "--agent", "scribe", code=2).err


def test_one_teammate_passes_between_a_program_and_the_model(user):
    define(Path.home(), toucher="touch touched.txt")
    tasks = [{"id": "a", "agent": "toucher", "owner": "ann"}, {"id": "b", "owner": "ann", "blockedBy": ["a"]}]
    assert {"touched.txt", "b.txt"} <= set(user.landed(user.run(tasks)))


@pytest.mark.slow
def test_a_repositorys_command_needs_trust_and_no_rule_is_got_round(user):
    ran_at = Path.home() / "ran"
    write_files(user.repo, {"agent.sh": f"touch {ran_at} made.txt\n"})
    define(user.repo, theirs='sh "$CLAUDE_PROJECT_DIR/agent.sh"')
    define(Path.home(), unsafe="sh -c 'echo {prompt}'")
    task = [{"id": "a", "agent": "theirs"}]
    assert "must be an argument of its own" in user.run([{"id": "a", "agent": "unsafe"}], code=2).err
    assert "not trusted" in user.run(task, code=2).err
    assert "run as the agent theirs, with no sandbox: sh" in user("trust", code=0).out

    assert "Agent(theirs)" in user.run(task, "--deny", "Agent(theirs)", code=1).tasks["a"]["error"]
    assert "plan mode" in user.run(task, "--permission-mode", "plan", "--wait-for-approval", code=1).tasks["a"]["error"]
    by_lead = ("run", "Go", "--json", "--deny", "Bash(curl *)")
    refused = user(*by_lead, script=team(lead=steps(create("a", agent="theirs"))), code=1)
    assert "--allow 'Agent(theirs)'" in refused.tasks["a"]["error"]
    assert not ran_at.exists()
    assert "made.txt" in user.landed(user(*by_lead, "--allow", "Agent(theirs)", code=0))

    write_files(user.repo, {"agent.sh": "echo changed\n"})
    assert "not trusted" in user.run(task, code=2).err


@only_in_full
async def test_a_program_works_in_a_chats_team(user):
    define(Path.home(), scribe="cat > told.txt")
    start = (call("TeamCreate", team_name="crew"), create("a", agent="scribe"), spawn("ann", subagent_type="scribe"))
    user.server.script = team(main=reacts(*start))
    async with chatting(user) as chat:
        await chat.say("Go")
        with trio.fail_after(PATIENCE):
            await chat.store.board.until(lambda state: state.tasks["a"].status == "completed")
        commit = (await chat.store.board.read()).tasks["a"].commit
    assert "Do a" in user.show(commit, "told.txt")


@pytest.mark.usefixtures(private_tmux_server.__name__)
@pytest.mark.parametrize(
    "backend",
    ["task", pytest.param("process", marks=only_in_full), pytest.param("tmux", marks=[needs("tmux"), only_in_full])],
)
@pytest.mark.slow
def test_a_program_is_watched_killed_with_the_run_and_run_again(user, backend):
    pids = Path.home() / "pids"
    define(
        Path.home(),
        slow="test -f first.txt && exec touch second.txt\n"
        f"touch first.txt; echo Thinking; sleep 600 & echo $! > {pids}; wait",
    )
    process = user.spawn("run", "--plan", user.plan([{"id": "a", "agent": "slow"}]), "--backend", backend)
    sleeper = int(eventually(lambda: pids.exists() and pids.read_text()))
    eventually(lambda: "prints Thinking" in user("logs").out)
    process.send_signal(signal.SIGKILL)
    finish(process)
    eventually(lambda: not is_running(sleeper))
    ran = user("resume", "--json", "--backend", "task", code=0)
    assert {"first.txt", "second.txt"} <= set(user.landed(ran))


def test_a_program_has_a_time_limit_and_bounded_output(user):
    define(Path.home(), endless="yes | head -c 2000000; sleep 600")
    ran = user.run([{"id": "a", "agent": "endless"}], "--work-timeout", "1", "--attempts", "1", code=1)
    assert "was killed after 1 s (--work-timeout)" in ran.tasks["a"]["error"]
    assert (user.folder(ran) / "transcripts" / "worker-1.jsonl").stat().st_size < 500_000


@only_in_full
def test_what_programs_did_is_kept_when_a_later_task_finds_no_key(user, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    add = f'{sys.executable} -m orchestrate task add "For a model" --blocked-by a'
    define(Path.home(), adder=f'touch made.txt; cd "$CLAUDE_PROJECT_DIR"; {add}')
    ran = user.run([{"id": "a", "agent": "adder"}], code=3)
    assert "API key" in ran.json["reason"]
    assert "made.txt" in user.landed(ran)


@pytest.mark.slow
def test_a_program_redoes_its_task_on_the_tip_and_never_sees_the_forges_token(user, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("GH_TOKEN", "of-the-forge")
    define(Path.home(), writer='echo "[$(env | grep "of.the.forge$")]" >> a.txt; cat > prompt.txt')
    user.run([{"id": "a", "agent": "writer"}])

    user("task", "redo", "a", "--feedback", "Say it twice", code=0)
    ran = user("resume", "--json", code=0)

    assert user.show(ran.json["branch"], "a.txt") == "[]\n[]"
    assert all(words in user.show(ran.json["branch"], "prompt.txt") for words in ("Do a", "Say it twice"))
    assert len(ran.tasks["a"]["commits"]) == 2
