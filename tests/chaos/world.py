"""A repository, a home and a scripted server, in which one run is started, killed and resumed until it is done."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from itertools import count

import trio

from orchestrate.control import steering
from orchestrate.runs.home import Home
from orchestrate.testing import Failure, Reply, ScriptedServer
from tests.chaos import processes
from tests.chaos.scenarios import shown_to
from tests.support.forked import Forked
from tests.support.repos import git, make_repo
from tests.support.scripts import agent_of
from tests.support.user import eventually

EXECUTION_SECONDS = 300
SIGNALS = {"SIGINT": 130, "SIGTERM": 143, "SIGHUP": 129}
_KILL = "kill"


class World:
    def __init__(self, folder, scenario, seed=0, fault_rate=0.0, sandbox="off"):
        self.folder, self.scenario = folder, scenario
        self._flags = ["--permission-mode", "bypassPermissions", "--sandbox", sandbox]
        self.figures = Counter()
        self.repo = make_repo(folder / "project")
        self._home = Home(folder / "home" / ".orchestrate")
        self._faults, self._fault_rate = random.Random(seed), fault_rate
        self._server = ScriptedServer(self._answer)
        self._numbers = count()
        self._executions = []
        self._notes = []

    def __enter__(self):
        self._server.__enter__()
        return self

    def __exit__(self, *error):
        self._server.__exit__(*error)
        if error[0] is None:
            shutil.rmtree(self.folder)

    def sit(self, blow=None, *, after=0.0, at_write=None):
        """Start or resume the run. Returns whether it was interrupted before it could finish."""
        self._executions.append([])
        arguments = ["resume"] if self._run_folder else [*self.scenario.arguments, *self._flags]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._home.path.parent),
            "GIT_CONFIG_NOSYSTEM": "1",
            "ORCHESTRATE_MANAGED_DIR": str(self.folder),
        }
        with (self.folder / "execution.out").open("w") as out, (self.folder / "execution.err").open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out.fileno(), "stderr": err.fileno()}
            # The server may get to a request after its execution has died and the next has begun.
            environment |= self._server.environment | {
                "ANTHROPIC_CUSTOM_HEADERS": f"execution: {len(self._executions) - 1}"
            }
            process = Forked([*arguments, "--json"], cwd=self.repo, env=environment, die_at_write=at_write, **streams)
        if blow and process.wait(after) is None:
            self._strike(process, blow)
        if (code := process.wait(EXECUTION_SECONDS)) is None:
            processes.kill(processes.family(process.pid))
        errors = (self.folder / "execution.err").read_text()
        assert "Traceback" not in errors, errors
        if code == 0:
            return False
        expected = (SIGNALS[blow], -signal.Signals[blow]) if blow in SIGNALS else (-signal.SIGKILL,)
        assert code in expected, f"exit {code}\n{errors}\n{(self.folder / 'execution.out').read_text()}"
        self.figures[f"kills: {blow or 'at a write'}"] += 1
        return True

    def write_to_leader(self):
        if self._run_folder:
            self._notes.append(f"[user {len(self._notes)}]")
            trio.run(
                steering.send, trio.run(self._home.open, self._run_folder.name), self.scenario.leader, self._notes[-1]
            )

    def check(self):
        result = json.loads((self.folder / "execution.out").read_text())
        self.scenario.check(self, result)
        heard = shown_to(self, self.scenario.leader)
        assert [heard.count(note) for note in self._notes] == [1] * len(self._notes), "the user's mail went astray"
        assert self._server.rejections == []
        self._check_repeated_calls()
        for git_directory in (self.repo / ".git", self._run_folder / "repo.git"):
            git(self.repo, f"--git-dir={git_directory}", "fsck", "--no-dangling")
        assert not list((self.repo / ".git").rglob("*.lock"))
        eventually(lambda: not processes.working_in(self.folder))
        self.figures["runs"] += 1

    def agents(self):
        return list(json.loads((self._run_folder / "team.json").read_text())["members"])

    def transcript(self, agent):
        path = self._run_folder / "transcripts" / f"{agent}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def last_request(self, agent):
        return next(request for request in reversed(self._server.requests) if agent_of(request) == agent)

    @property
    def _run_folder(self):
        return next((path.parent for path in self._home.runs.glob("*/run.json")), None)

    def _hosts_of(self, process):
        """By the roster, since a forked host has the warm process's command line."""
        roster = self._run_folder and self._run_folder / "team.json"
        members = json.loads(roster.read_text())["members"].values() if roster and roster.exists() else ()
        pids = {member.get("pid") for member in members}
        return [pid for pid in processes.family(process.pid)[1:] if pid in pids]

    def _strike(self, process, blow):
        if blow == "one host":
            hosts = self._hosts_of(process)
            processes.kill(hosts[:1])
            self.figures["kills: one host"] += len(hosts[:1])
            time.sleep(0.3)  # Less than the pause before its restart.
            self._executions[-1].append(_KILL)
            process.wait(8)
            blow = "driver"
        if blow in SIGNALS:
            process.send_signal(signal.Signals[blow])
        elif process.returncode is None:
            processes.kill(processes.family(process.pid) if blow == "all processes" else [process.pid])

    def _answer(self, request):
        if self._faults.random() < self._fault_rate:
            self.figures["API faults"] += 1
            broken = [Reply("…", interruption=how) for how in ("cut", "error")]
            return self._faults.choice([Failure(429, retry_after=0.01), Failure(529, retry_after=0.01), *broken])
        words = f"Reply {next(self._numbers)}."
        self._executions[int(request.headers["execution"])].append((agent_of(request), words))
        return Reply(words, *self.scenario.reply(request))

    def _check_repeated_calls(self):
        """A reply may be missing from the transcripts only if it was its agent's last before a kill."""
        replies = (record for name in self.agents() for record in self.transcript(name) if record["type"] == "replied")
        recorded = {block.get("text") for reply in replies for block in reply["content"]}
        unrecorded = {}
        for event in (event for execution in self._executions for event in (_KILL, *execution)):
            if event == _KILL:
                self.figures["model calls in flight at a kill, and repeated"] += len(unrecorded)
                unrecorded = {}
                continue
            agent, words = event
            assert agent not in unrecorded, f"{agent} lost {unrecorded[agent]!r}, which was not in flight at a kill"
            unrecorded |= {} if words in recorded else {agent: words}
            self.figures["model calls"] += 1
        assert not unrecorded
