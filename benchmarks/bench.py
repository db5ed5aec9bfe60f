"""What a workload works with: scratch projects, programs run against the scripted server, and figures. Linux only."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.runners import OURS, Runner
from orchestrate.testing import Request, ScriptedServer
from orchestrate.testing.script import Step

T = TypeVar("T")

ORCHESTRATE = (sys.executable, "-m", "orchestrate")
PATIENCE_SECONDS = 900


class UnfinishedError(Exception):
    """The program did not do all of the work, so its figures would mean nothing."""


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    values: Mapping[str, float | str]
    """By runner, or by whatever ours is compared with. A string says why there is no figure."""
    against: str | None = None
    """`peers` for the best of them, or a key of `values`."""


@dataclass
class Program:
    """A measured process. Its script can look at it from the server's threads."""

    pid: int = 0
    started: float = 0.0
    ended: float = 0.0
    output: str = ""
    total_cpu: float = 0.0
    requests: list[Request] = field(default_factory=list)

    def cpu_seconds(self) -> float:
        """So far, with its children that have ended."""
        return sum(map(int, _status(self.pid)[11:15])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        """So far: the sum of the peaks of it and its living descendants."""
        return sum(map(_peak_kilobytes, _family(self.pid))) / 1024

    @property
    def events(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output.splitlines()]


@dataclass(frozen=True)
class Bench:
    folder: Path
    runners: Sequence[Runner]
    is_tiny: bool
    store_url: str | None = field(default=None, repr=False)

    def size(self, full: T, tiny: T) -> T:
        return tiny if self.is_tiny else full

    def runner(self, name: str) -> Runner:
        return next(runner for runner in self.runners if runner.name == name)

    def each(self, measure: Callable[[Runner], T]) -> dict[str, T | str]:
        """A peer that does not finish has no figure."""
        results: dict[str, T | str] = {}
        for runner in self.runners:
            try:
                results[runner.name] = measure(runner)
            except UnfinishedError as error:
                if runner.name == OURS:
                    raise
                print(f"{runner.name}: {error}", file=sys.stderr)
                results[runner.name] = "did not finish"
        return results

    def project(self, files: Iterable[str] = ("0.txt",)) -> Path:
        """A repository of 2 KB files, no two alike."""
        project = Path(tempfile.mkdtemp(dir=self.folder))
        for name in files:
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(f"{f'A line of {name}':.<63}\n" * 32)
        for command in ("init -q -b main", "add -A", "commit -qm Start"):
            self.git(project, *command.split())
        return project

    def git(self, directory: Path, *arguments: str) -> None:
        settings = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
        subprocess.run(["git", *settings, *arguments], cwd=directory, env=self.environment(self.folder), check=True)

    def environment(self, home: Path) -> dict[str, str]:
        return {"PATH": os.environ["PATH"], "HOME": str(home), "ORCHESTRATE_MANAGED_DIR": str(home), "LANG": "C.UTF-8"}

    def run(
        self,
        command: Sequence[str],
        project: Path,
        script: Callable[[Request, Program], Step],
        *,
        environment: Mapping[str, str] | None = None,
        home: Path | None = None,
        is_strict: bool = False,
    ) -> Program:
        """Only a strict server has a cache and keeps the requests. It is too slow to play hundreds of agents."""
        program, home = Program(), home or Path(tempfile.mkdtemp(dir=self.folder))
        server = ScriptedServer(lambda request: script(request, program), lenient=not is_strict)
        with server, (home / "out").open("w+") as out, (home / "err").open("w+") as err:
            variables = {
                **self.environment(home),
                **server.environment,
                "ORCHESTRATE_BUDGET": "none",
                "ORCHESTRATE_REVIEW": "off",
                **(environment or {}),
            }
            before, program.started = _children_cpu(), time.time()
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            with subprocess.Popen(command, cwd=project, env=variables, start_new_session=True, **streams) as process:
                program.pid = process.pid
                try:
                    code = process.wait(PATIENCE_SECONDS)
                except BaseException:
                    os.killpg(process.pid, signal.SIGKILL)
                    raise
            program.ended, program.total_cpu = time.time(), _children_cpu() - before
        program.output, program.requests = (home / "out").read_text(), server.requests
        if code:
            raise UnfinishedError(f"exit {code}: {(home / 'err').read_text()[-1500:]}{program.output[-500:]}")
        return program

    def swarm(
        self,
        project: Path,
        tasks: Sequence[Mapping[str, object]],
        script: Callable[[Request, Program], Step],
        *flags: str,
        is_strict: bool = False,
    ) -> Program:
        plan = self.folder / "plan.json"
        plan.write_text(json.dumps([{"subject": f"Do {task['id']}", **task} for task in tasks]))
        options = ("--permission-mode", "acceptEdits", "--output-format", "stream-json", *flags)
        return self.run([*ORCHESTRATE, "run", "--plan", str(plan), *options], project, script, is_strict=is_strict)


Workload = Callable[[Bench], list[Figure]]


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnfinishedError(otherwise)


def _children_cpu() -> float:
    return sum(os.times()[2:4])


def _status(pid: int | str) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _family(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            children.setdefault(int(_status(name)[1]), []).append(int(name))
    family = [root]
    for pid in family:
        family += children.get(pid, [])
    return family


def _peak_kilobytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0
