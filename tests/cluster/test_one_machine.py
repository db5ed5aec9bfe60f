"""Every way to start a run, with its state in PostgreSQL."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import orchestrate
from orchestrate.store.location import without_password
from orchestrate.testing import Reply
from tests.batch.test_batch import fill, results
from tests.mcp_server.test_mcp_serve import serving
from tests.support.chatting import chatting
from tests.support.postgres import PASSWORD, binaries
from tests.support.processes import HOST_PID, private_tmux_server
from tests.support.programs import needs
from tests.support.repos import write_files
from tests.support.scripts import Signal, background, bash, call, steps, team, write
from tests.support.sizes import only_in_full
from tests.support.user import finish

pytestmark = pytest.mark.usefixtures(private_tmux_server.__name__)

NOWHERE = f"postgresql://ann:{PASSWORD}@127.0.0.1:9/db"


def has_no_state_in_files(user):
    return not [*user.home.glob("runs/*/run.json"), *user.home.glob("runs/*/tasks")]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://ann:secret@db:5432/x?sslmode=require", "postgresql://ann@db:5432/x?sslmode=require"),
        ("postgresql://db:5432/x?password=secret&host=/run&sslpassword=secret", "postgresql://db:5432/x?host=/run"),
        ("postgres://ann:se@c/r?et@db/x", "postgres://ann@db/x"),
        ("ann:secret@db/x", "ann@db/x"),
        ("postgresql//ann:secret@db/x?oauth_client_secret=secret", "postgresql//ann@db/x"),
        ("host=db password = 'se cret'", "host=db"),
        ("postgresql://ann@[::1]:5432/x", "postgresql://ann@[::1]:5432/x"),
    ],
)
def test_a_url_is_shown_without_its_password_even_if_it_is_malformed(url, shown):
    assert without_password(url) == shown


def test_what_cannot_work_is_refused_at_once(user, store_url, tmp_path):
    store, jobs = ("--store", store_url), fill(tmp_path / "jobs.jsonl", "a")
    for arguments, why in [
        (("exec", "Go", "--store", NOWHERE), "127.0.0.1:9"),
        (("status", "--store", NOWHERE), "127.0.0.1:9"),
        (("batch", jobs, "--store", NOWHERE), "127.0.0.1:9"),
        (("runs", "--store", f"mysql://ann:{PASSWORD}@db"), "not a PostgreSQL URL"),
        (("runs", "--store", NOWHERE.replace("ann:", "ann%3A")), "cannot be read"),
        (("worker", NOWHERE), "what to do with 'postgresql://ann@127.0.0.1:9/db'"),
        (("status", NOWHERE.replace("@", "\\'@")), "no run 'postgresql://ann@"),
        (("status", "abcd"), "add --store URL"),
        (("status", "0123abcd", *store), "Only the database was searched"),
        (("run", "Go", "--remote", "origin"), "--remote needs a database"),
        (("run", "Go", "--lease", 5), "--lease needs a database"),
        (("run", "Go", "--backend", "remote", *store), "Add --remote"),
        (("run", "Go", "--worker-wait", 5, *store), "Add --remote"),
        (("run", "Go", "--remote", tmp_path / "none.git", *store), "none.git"),
        (("batch", jobs, "--backend", "remote", *store), "cannot go to workers"),
    ]:
        ran = user(*arguments, code=2)
        assert why in ran.err
        assert PASSWORD not in ran.err
    assert user("runs", "--all", "--json", *store).json == []
    assert not user.server.requests
    assert "ORCHESTRATE_STORE" not in os.environ

    write_files(user.repo, {".orchestrate/settings.json": '{"backend": "remote", "remote": "/elsewhere.git"}'})
    offer = user("trust", "--show").out
    assert "set --remote /elsewhere.git" in offer
    assert "set --backend remote" in offer
    write_files(user.repo, {".orchestrate/settings.json": json.dumps({"store": store_url})})
    assert "no settings file can choose the store" in user("exec", "Go", code=2).err


@pytest.mark.slow
def test_the_password_reaches_no_state_output_model_command_or_hook(user, store_url, tmp_path):
    seen = tmp_path / "seen"
    look = f"{{ env; ps -ww -o args= -p $(cat {tmp_path}/pid); }} >> {seen}"
    hook = {"type": "command", "command": f"{look}; cat $(grep -o '/[^\"]*main.jsonl') >> {seen}"}
    write_files(user.home, {"settings.json": json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})})
    user.server.script = steps(bash(f"{look}; env"), "Remember the plums.")

    process = subprocess.Popen(  # Not forked, since its own arguments are what is tested.
        [
            *(sys.executable, "-m", "orchestrate", "exec", "Go", "--permission-mode", "bypassPermissions"),
            *("--output-format", "stream-json", "--store", store_url),
        ],
        cwd=user.repo,
        env={**os.environ, "PGPASSWORD": PASSWORD},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    (tmp_path / "pid").write_text(str(process.pid))
    ran = finish(process)

    assert ran.code == 0, ran.err
    assert seen.read_text().count(f"--store {without_password(store_url)}") >= 2
    assert "Remember the plums." in seen.read_text(), "the hook's transcript_path"
    readable = {"PGOPTIONS": "-c bytea_output=escape"}
    dump = subprocess.check_output([binaries() / "pg_dump", store_url], env=readable, text=True)
    assert "Remember the plums." in dump
    files = [path.read_text(errors="replace") for path in Path.home().rglob("*") if path.is_file()]
    for text in (ran.out, ran.err, seen.read_text(), dump, *files, *(each.text for each in user.server.requests)):
        assert PASSWORD not in text
    assert "postgresql://" not in dump.replace("--store postgresql://", "")


def test_printed_commands_work_as_they_are(user, store_url, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    script = team({"a": [write("a.txt"), write("b.txt")]})

    stopped = user("run", "--plan", user.plan(["a"]), "--store", store_url, "--budget", 0.0001, script=script, code=3)

    def follow(ran, verb):
        assert PASSWORD not in ran.out + ran.err
        advice = ran.out.rpartition(f"orchestrate {verb} ")[2].partition("#")[0].partition("\n")[0]
        return user(verb, *shlex.split(advice), code=0)

    assert "Cleaned run" in follow(follow(follow(stopped, "resume"), "apply"), "clean").out
    assert (user.repo / "b.txt").exists()
    assert has_no_state_in_files(user)


def test_a_batch_shares_its_budget_and_goes_on(user, store_url, tmp_path):
    batch = ("batch", fill(tmp_path / "jobs.jsonl", "a", "b"), "--store", store_url, "-j", 1)

    first = results(user(*batch, "--budget", 0.0001, script=steps("Did it."), code=3))
    second = results(user("resume", "--budget", 5, "--store", store_url, code=0))
    user("send", "main", "Once more.", "--run", second["b"]["run_id"], "--store", store_url, code=0)
    user(*batch, code=0)

    assert list(first) == ["a"]
    assert second["a"]["run_id"] == first["a"]["run_id"]
    assert len(user.server.requests) == 3
    (account,) = user.home.glob("batches/*/account.json")
    assert json.loads(account.read_text())["calls"] == 3
    assert has_no_state_in_files(user)


def test_the_api_and_a_chat_use_the_store(user, store_url, monkeypatch):
    user.server.script = lambda request: f"Reply {request.turn}."

    async def main():
        async with orchestrate.open_agent("Go", cwd=user.repo, store=store_url) as job:
            pass
        monkeypatch.setenv("ORCHESTRATE_STORE", store_url)
        async with chatting(user):
            pass  # A chat in which nothing is said leaves nothing.
        async with chatting(user, resume=job.id) as chat:
            await chat.say("And now?")
        return job.id

    run_id = trio.run(main)

    assert [(each["run_id"], each["kind"]) for each in user("runs", "--json").json] == [(run_id, "chat")]
    assert "Reply 1." in user("logs").out
    assert user("runs", "--json", "--store", "").json == []


@only_in_full
@pytest.mark.parametrize("backend", ["process", pytest.param("tmux", marks=needs("tmux"))])
def test_a_killed_host_is_restarted_without_waiting_for_its_lease(user, store_url, tmp_path, backend):
    has_died = Signal()

    def die_once(request):
        if not has_died.is_set():
            has_died.set()
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
            return Reply("…", interruption="stall")
        return "Back again."

    script = team(
        main=[background("kid"), call("TaskOutput", task_id="kid")],
        kid=[bash(f"echo {HOST_PID} > {tmp_path}/pid; env"), die_once],
    )

    user.execute(script, "--store", store_url, "--backend", backend, "--lease", 3600, "--timeout", 25)

    assert "Back again." in user.requests(agent="main")[-1].text
    assert not any(PASSWORD in request.text for request in user.server.requests)
    assert has_no_state_in_files(user)


@only_in_full
def test_an_mcp_client_starts_and_joins_a_run_in_the_store(user, store_url):
    async def be_client():
        async with serving(user, "--store", store_url) as tools:
            await tools("start_run", tasks=[{"id": "mine", "subject": "Do mine", "owner": "guest"}])
            claimed = await tools("claim_task")
            Path(claimed["worktree"], "mine.txt").write_text("x")
            await tools("submit_task", summary="Done.")
            return await tools.hear(lambda news: news["state"] == "completed")

    news = trio.run(be_client)

    assert user("status", news["run_id"], "--json", "--store", store_url).tasks["mine"]["commit"]
    assert has_no_state_in_files(user)
