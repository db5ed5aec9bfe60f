"""`batch`: a file of jobs."""

import json
import signal
import threading

import pytest

from orchestrate.cli.app import app
from orchestrate.testing import Failure, Reply
from tests.support.repos import git
from tests.support.scripts import PATIENCE, call, read, steps, write
from tests.support.sizes import only_in_full
from tests.support.user import eventually, finish

GOOD = '{"id": "a", "prompt": "Job a"}\n'


@pytest.fixture
def file(tmp_path):
    (tmp_path / "input").mkdir()
    return tmp_path / "input" / "jobs.jsonl"


def fill(file, *jobs):
    """A job may be given as just its id."""
    given = [{"id": job} if isinstance(job, str) else job for job in jobs]
    file.write_text("".join(json.dumps({"prompt": f"Job {job['id']}", **job}) + "\n" for job in given))
    return file


def job_of(request):
    return request.prompt.rpartition("Job ")[2].split()[0]


def by_job(**scripts):
    return lambda request: steps(*scripts.get(job_of(request), [f"Did {job_of(request)}."]))(request)


def results(ran):
    lines = [json.loads(line) for line in ran.out.splitlines()]
    assert len(lines) == len({line["id"] for line in lines})
    return {line["id"]: line for line in lines}


def test_each_job_is_a_run_with_its_own_directory_model_agent_and_worktree(user, file):
    (user.repo / "sub").mkdir()
    fill(
        file,
        {"id": "here", "cwd": "sub"},
        {"id": "apart", "isolation": "worktree", "model": "opus"},
        {"id": "scout", "agent": "Explore"},
    )
    script = by_job(here=[write("here.txt")], apart=[write("apart.txt")])

    ran = user("batch", file, "--model", "haiku", "--permission-mode", "acceptEdits", script=script, code=0)

    lines, requests = results(ran), {job_of(request): request for request in user.server.requests}
    assert (lines["scout"]["result"], lines["scout"]["type"]) == ("Did scout.", "result")
    assert len({line["run_id"] for line in lines.values()}) == 3
    assert git(user.repo, "status", "--porcelain", "-uall") == "?? sub/here.txt"
    assert lines["apart"]["branch"] == lines["apart"]["unmerged"]["main"]
    assert user.show(lines["apart"]["branch"], "apart.txt") == "x"
    assert ("opus" in requests["apart"].model, "haiku" in requests["here"].model) == (True, True)
    assert "Write" not in requests["scout"].tool_names
    assert "3 of 3 jobs completed" in ran.err
    assert list(file.parent.iterdir()) == [file]


def test_jobs_run_side_by_side_and_no_more_than_asked(user, file):
    together = threading.Barrier(2, timeout=PATIENCE)

    ran = user("batch", fill(file, *"abcd"), "-j", "2", script=lambda _: (together.wait(), "Done.")[1], code=0)

    running = most = 0
    for line in ran.err.splitlines():
        running += {"started": 1, "completed": -1}.get(line.split()[0], 0)
        most = max(most, running)
    assert most == 2


def test_bad_jobs_fail_alone_and_a_second_execution_does_only_the_unfinished(user, file):
    bad = [{"id": "lost", "cwd": "gone"}, {"id": "who", "agent": "nobody"}, {"id": "what", "model": "claude-nope"}]
    script = by_job(refused=[Failure(400, "Not today")], what=[Failure(404, "model: claude-nope")])

    first = results(user("batch", fill(file, "kept", "edited", "refused", *bad), script=script, code=1))

    assert {name for name, line in first.items() if not line["is_error"]} == {"kept", "edited"}
    for name, cause in {"lost": "gone", "who": "nobody", "what": "claude-nope", "refused": "Not today"}.items():
        assert cause in first[name]["errors"][0]
        assert first[name].keys() == first["kept"].keys()

    (user.repo / "gone").mkdir()
    asked = len(user.server.requests)
    fill(file, "refused", {"id": "edited", "prompt": "Job changed"}, "kept", bad[0])
    second = results(user("batch", file, script=by_job(), code=0))

    assert sorted(map(job_of, user.server.requests[asked:])) == ["changed", "lost", "refused"]
    assert second["kept"] == first["kept"]
    assert second["refused"]["run_id"] != first["refused"]["run_id"]


def test_finished_jobs_are_done_again_only_with_fresh_or_in_another_directory(user, file, monkeypatch):
    first = user("batch", fill(file, "a"), script=by_job(), code=0)
    with monkeypatch.context() as keyless:
        keyless.delenv("ANTHROPIC_API_KEY")
        assert user("batch", file, code=0).out == first.out

    user("batch", file, "--fresh", code=0)
    user.cwd = file.parent
    user("batch", file, code=0)

    assert len(user.server.requests) == 3


@pytest.mark.parametrize(
    ("number", "code"),
    [(signal.SIGINT, 130), pytest.param(signal.SIGTERM, 143, marks=only_in_full), (signal.SIGKILL, -9)],
)
def test_an_interrupted_job_goes_on_in_its_own_run(user, file, number, code):
    script = by_job(slow=[read("README.md"), Reply("…", interruption="stall")])
    process = user.spawn("batch", fill(file, "quick", "slow", "late"), "-j", "1", script=script)
    eventually(lambda: len(user.server.requests) == 3)
    assert "Another batch" in user("batch", file, code=2).err
    process.send_signal(number)
    ran = finish(process)
    stopped = user("status", "--json").json
    assert (ran.code, list(results(ran)), stopped["state"]) == (code, ["quick"], "stopped")

    lines = results(user("batch", file, script=by_job(slow=["Started afresh.", "Went on."]), code=0))

    assert (lines["slow"]["run_id"], lines["slow"]["result"]) == (stopped["run_id"], "Went on.")
    assert (len(lines), len(user.server.requests)) == (3, 5)


@pytest.mark.parametrize("trouble", ["No API key", "key was rejected", "Cannot reach"])
def test_a_service_that_no_job_can_use_stops_the_batch_with_one_message(user, file, monkeypatch, trouble):
    if trouble == "No API key":
        monkeypatch.delenv("ANTHROPIC_API_KEY")
    elif trouble == "Cannot reach":
        monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")

    ran = user("batch", fill(file, *"abcdefgh"), "-j", "3", script=lambda _: Failure(401, "bad key"), code=2)

    assert (ran.out, ran.err.count(trouble)) == ("", 1)
    assert len(user.server.requests) <= 3


@pytest.mark.parametrize("failure", [Failure(401, "revoked"), Failure(402, "no credit")])
def test_a_key_that_stops_working_leaves_the_batch_resumable(user, file, failure):
    ran = user("batch", fill(file, *"abc"), "-j", "1", script=by_job(b=[read("README.md"), failure]), code=3)
    assert (list(results(ran)), ran.err.count(failure.message)) == (["a"], 1)

    assert results(user("batch", file, script=by_job(b=["Afresh.", "Went on."]), code=0))["b"]["result"] == "Went on."


@pytest.mark.slow
def test_the_budget_is_one_total_for_all_jobs_and_all_executions(user, file):
    def script(request):
        return "word" * min(10_000, request.body["max_tokens"] - 50)

    ran = user("batch", fill(file, *"abcdefghij"), "-j", "3", "--budget", 0.6, script=script, code=3)

    assert 0.48 <= user.server.bill <= 0.6
    assert {line["subtype"] for line in results(ran).values()} == {"success", "error_max_budget_usd"}
    assert not any(any(line["unconfirmed"].values()) for line in results(ran).values())
    assert "with a higher --budget" in ran.err.splitlines()[-1]
    user("batch", file, code=3)
    assert user.server.bill <= 0.6

    lines = results(user("batch", file, "--budget", 2, code=0))
    assert sum(line["total_cost_usd"] for line in lines.values()) == pytest.approx(user.server.bill)
    assert len(user.server.requests) == 10
    user("batch", fill(file, "a"), "--fresh", "--budget", 0.3, code=0)


@pytest.mark.parametrize("name", ["account.json", "batch.json", "jobs.jsonl"])
def test_a_damaged_file_of_a_batch_is_set_aside_and_its_spending_still_counts(user, file, name):
    user("batch", fill(file, "a"), script=lambda _: "word" * 15_000, code=0)
    (folder,) = user.home.glob("batches/*")
    for copy in (folder / name, folder / ".sync" / f"{name}.spare"):
        copy.write_text("}{\n")

    ran = user("batch", fill(file, "a", "b"), "--budget", 0.21, code=3)

    assert f"{name} is damaged" in ran.err
    assert (folder / "damaged" / f"{name}.1").read_text() == "}{\n"
    assert len(user.server.requests) == 1


def test_a_job_whose_model_has_no_price_keeps_a_batch_with_a_budget_from_starting(user, file):
    ran = user("batch", fill(file, "a", {"id": "b", "model": "mystery"}), "--budget", 1, script=by_job(), code=2)

    assert "price of mystery" in ran.err
    assert not user.server.requests


def test_a_job_that_meets_its_own_limit_stops_alone_and_resuming_it_resumes_the_batch(user, file):
    script = by_job(long=[read("README.md"), write("long.txt")], added=[write("added.txt")])
    flags = ("--max-turns", 1, "--allow", "Write", "--model", "haiku")
    lines = results(user("batch", fill(file, "long", "short"), "-j", "1", *flags, script=script, code=3))
    assert (lines["long"]["subtype"], lines["short"]["subtype"]) == ("error_max_turns", "success")
    fill(file, "long", "short", "added")
    user.cwd = file.parent
    assert "take no --remote" in user("resume", lines["long"]["run_id"], "--remote", "origin", code=2).err

    again = results(user("resume", lines["short"]["run_id"], "--max-turns", 5, code=0))

    assert again["long"]["run_id"] == lines["long"]["run_id"]
    assert sorted(path.name for path in user.repo.glob("*.txt")) == ["added.txt", "long.txt"]
    assert "haiku" in user.server.requests[-1].model


@pytest.mark.slow
def test_the_time_limit_is_for_each_job(user, file):
    script = by_job(slow=[Reply("…", interruption="stall")])

    lines = results(user("batch", fill(file, "slow", "next"), "-j", "1", "--timeout", 2, script=script, code=3))

    assert (lines["slow"]["terminal_reason"], lines["next"]["subtype"]) == ("timeout", "success")


def test_flags_reach_every_job_and_a_bad_one_starts_none(user, file):
    assert "Did you mean 'Bash'?" in user("batch", fill(file, "a"), "--allow", "Bsh", code=2).err
    schema = json.dumps({"type": "object", "required": ["count"]})
    script = steps(call("StructuredOutput", count=2))

    ran = user("batch", file, "--json-schema", schema, "--output-format", "stream-json", script=script, code=0)

    first, *_, last = map(json.loads, ran.out.splitlines())
    assert (first["id"], first["type"], last["structured_output"]) == ("a", "run_started", {"count": 2})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "b", "prompt": "x",}', "invalid JSON"),
        ('{"id": "b", "promt": "x"}', "Did you mean 'prompt'?"),
        ('{"id": "b", "prompt": ["x"]}', "expected a string"),
        ('{"id": true, "prompt": "x"}', "bad 'id'"),
        ('{"id": "b", "prompt": " "}', "'prompt' is missing"),
        ('{"prompt": "x"}', "'id' is missing"),
        ('{"id": "a", "prompt": "x"}', "repeated from line 1"),
        ('{"id": "b", "prompt": "x", "isolation": "docker"}', "'worktree'"),
        ('{"id": "b", "prompt": "x", "cwd": "a\\u0000"}', "NUL"),
        ("[1]", "found a list"),
    ],
)
def test_a_malformed_line_is_named_before_anything_starts(user, file, line, message):
    file.write_text(f"{GOOD}\n{line}\n")

    error = user("batch", file, code=2).err

    assert "jobs.jsonl, line 3: " in error
    assert message in error
    assert not user.home.exists()


def test_a_file_is_read_however_it_was_saved(user, file):
    text = '{"ID": 7, "Prompt": "Job é\u2028!"}\r\n\r\n{"id": 1.10, "prompt": "Job b", "model": null}'

    for encoding in ("utf-16", "utf-8-sig"):
        file.write_bytes(text.encode(encoding))
        lines = results(user("batch", file, script=by_job(), code=0))
        assert {name: line["result"] for name, line in lines.items()} == {"7": "Did é.", "1.10": "Did b."}
    assert len(user.server.requests) == 2


def test_limits_and_newer_formats_are_refused(user, file):
    for text, message in (("\n", "no jobs"), (GOOD * 100_001, "limit of 100,000"), (" " * (33 << 20), "32 MB")):
        file.write_text(text)
        assert message in user("batch", file, code=2).err

    user("batch", fill(file, "a"), script=by_job(), code=0)
    (header,) = user.home.glob("batches/*/batch.json")
    header.write_text('{"format": 2}')
    assert "Upgrade orchestrate" in user("batch", file, code=2).err


def test_resume_goes_on_with_the_whole_batch(user, file):
    user("batch", fill(file, "a", "b"), "-j", "1", script=by_job(a=[read("README.md"), Failure(402, "empty")]), code=3)

    assert list(results(user("resume", script=by_job(), code=0))) == ["a", "b"]


def test_a_job_that_has_ended_goes_on_to_read_its_mail(user, file):
    script = by_job(a=["Did a.", "Read it."])
    run_id = results(user("batch", fill(file, "a", "b"), script=script, code=0))["a"]["run_id"]
    user("send", "main", "One more thing", "--run", run_id, code=0)

    line = results(user("resume", code=0))["a"]

    assert (line["run_id"], line["result"], len(user.server.requests)) == (run_id, "Read it.", 3)


def test_stop_ends_the_job_that_it_names_or_else_the_whole_batch(user, file):
    stoppers = []

    def stop_from_beside(_request):
        for stopper in stoppers:
            stopper.join()
        named = [] if stoppers else [path.parent.name for path in user.home.glob("runs/*/run.json")]
        stoppers.append(threading.Thread(target=app, args=[["stop", *named]], kwargs={"standalone_mode": False}))
        stoppers[-1].start()
        return Reply("…", interruption="stall")

    ran = user("batch", fill(file, *"abc"), "-j", 1, script=stop_from_beside, code=3)
    stoppers[-1].join()

    assert "a batch, which goes on" in ran.out
    assert "The user stopped the batch" in ran.err
    assert [job_of(request) for request in user.server.requests] == ["a", "b"]
    assert len(results(user("resume", script=by_job(), code=0))) == 3
