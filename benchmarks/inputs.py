"""How long the largest inputs take to read or refuse: python benchmarks/inputs.py [PART OF A NAME]."""

import gc
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import trio

from orchestrate.batch.file import MAX_BATCH_BYTES, MAX_JOBS, read_batch
from orchestrate.config.configuration import Configuration, Configurator
from orchestrate.errors import UsageError
from orchestrate.policy.access import Attempt, ReadsPath, RunsCommand
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.judgement import decide
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.tasks.limits import MAX_PLAN_BYTES, MAX_TASKS
from orchestrate.text import MB

Case = tuple[str, str, Callable[[], str]]
"""A name, the name of the file, and what makes its text."""

WORDS = "word " * 40
ROOM = MAX_PLAN_BYTES - 1000
DEEP = "[" * 70 + "]" * 70
TASKS = {
    "yaml": "- id: t{0}\n  subject: Job {0}\n  description: {1}\n  files: [a.py, b.py]\n  blockedBy: [t0]\n",
    "toml": '[[tasks]]\nid = "t{0}"\nsubject = "Job {0}"\ndescription = "{1}"\nfiles = ["a.py"]\nblockedBy = ["t0"]\n',
    "json": '{{"id": "t{0}", "subject": "Job {0}", "description": "{1}", "files": ["a.py"], "blockedBy": ["t0"]}},\n',
    "jsonl": '{{"id": "t{0}", "title": "Job {0}", "description": "{1}", "status": "open", "issue_type": "task"}}\n',
    "md": "- [ ] Job {0}\n  {1}\n",
}
STARTS = {"yaml": "- {id: t0, subject: a}\n", "toml": '[[tasks]]\nid = "t0"\nsubject = "a"\n', "json": "["}
ENDINGS = {
    "yaml": {
        "valid": "",
        "open quote": '- "a',
        "open bracket": "- [a",
        "bad indent": " a: b",
        "deep": f"- {DEEP}",
        "unknown alias": "- *a",
        "unknown key": "- a: b",
    },
    "toml": {"valid": "", "open quote": 'a = "a', "deep": f"a = {DEEP}"},
    "json": {
        "valid": '{"id": "t0", "subject": "a"}]',
        "open quote": '"a',
        "deep": f"{DEEP}]",
        "repeated key": '{"a": 1, "a": 2}]',
    },
    "jsonl": {"valid": "", "open quote": '{"a'},
    "md": {"valid": "", "deep": "> " * 200 + "a"},
}
FILLINGS = {
    "yaml": {
        "one scalar": ('- "', "a "),
        "tiny values": ("- files: [", "1,"),
        "aliases": ("- &a a\n- files: [", "*a,"),
        "brackets": ("", "["),
        "dashes": ("", "- "),
        "blank lines": ("a: [", "\n"),
    },
    "toml": {"one scalar": ('a = "', "a "), "tiny values": ("a = [", "1,"), "comments": ("a = [", "#\n")},
    "json": {"one scalar": ('["', "a "), "tiny values": ('{"a": [', "1,"), "empty texts": ('{"a": [', '"",')},
    "md": {"short lines": ("- [x] a\n", "a\n\n"), "one line": ("- [x] a\n", "a "), "bullets": ("- [x] a\n", "- a\n")},
}
RULES = {"command": "Bash(tool{} *)", "path": "Read(s{}/*.key)", "domain": "WebFetch(domain:h{}.test)"}


def plan(kind: str, ending: str) -> str:
    return STARTS.get(kind, "") + "".join(TASKS[kind].format(n, WORDS) for n in range(1, MAX_TASKS - 1)) + ending


def filled(start: str, unit: str, size: int = ROOM) -> str:
    return start + unit * ((size - len(start)) // len(unit))


def each(count: int, form: str) -> list[str]:
    return [form.format(number) for number in range(count)]


def rules(count: int, form: str) -> str:
    return json.dumps({"permissions": {"deny": each(count, form)}}, indent=1)


def cases() -> Iterator[Case]:
    for kind, endings in ENDINGS.items():
        for name, ending in endings.items():
            yield f"100,000 tasks, {name}", f"plan.{kind}", partial(plan, kind, ending)
        for name, (start, unit) in FILLINGS.get(kind, {}).items():
            yield f"32 MB, {name}", f"plan.{kind}", partial(filled, start, unit)
    job = '{{"id": "{}", "prompt": "' + "a" * (MAX_BATCH_BYTES // MAX_JOBS - 40) + '"}}\n'
    yield "full, open quote", "batch.jsonl", lambda: "".join(each(MAX_JOBS - 1, job)) + '{"a'
    yield "full, tiny values", "batch.jsonl", partial(filled, '{"id": [', "1,", MAX_BATCH_BYTES)
    for name, form in RULES.items():
        for count in (200, 2_000, 20_000):
            yield f"{count:,} {name} rules", "settings.json", partial(rules, count, form)
    hooks = [{"matcher": f"t{n}.*", "hooks": [{"type": "command", "command": f"./h{n}.sh"}]} for n in range(10_000)]
    yield "10,000 hooks", "settings.json", lambda: json.dumps({"hooks": {"PreToolUse": hooks}})
    yield "50,000 unknown keys", "settings.json", lambda: json.dumps(dict.fromkeys(each(50_000, "key{}"), 1))
    yield "one rule of 1 MB", "settings.json", partial(rules, 1, f"Bash({'a ' * 500_000})")
    yield "one key of 1 MB", "settings.json", lambda: json.dumps({"permissions" * 90_000: 1})
    yield "open quote", "settings.json", lambda: rules(40_000, RULES["command"])[:-12]
    for name, (start, unit) in {"open bracket": ("tools: [", "a,"), "many lines": ("tools:\n", "- a\n")}.items():
        yield f"1 MB, {name}", "agents/a.md", lambda a=start, b=unit: f"---\nname: a\n{filled(a, b, MB - 99)}\n---\nHi"
    yield "1 MB, many keys", "agents/a.md", lambda: f"---\nname: a\n{''.join(each(70_000, 'k{}: [' + chr(10)))}---\nHi"


def configure(home: Path) -> Configuration:
    configurator = Configurator(home / "project", {"HOME": str(home), "ORCHESTRATE_MANAGED_DIR": str(home)})
    return trio.run(configurator.configure, {"sandbox": "off"}, {})


def calls(configuration: Configuration, home: Path) -> str:
    """A read and a command, the first time and the second."""
    root = home / "project"
    permissions = configuration.policy.permissions("default", AgentPaths(root, *[home / "state"] * 3, home, root), ())
    attempts = [Attempt("Read", [ReadsPath(root / "a.py")]), Attempt("Bash", [RunsCommand("cat a.py | wc -l", root)])]
    rounds = []
    for _ in range(2):
        began = time.process_time()
        assert all(decide(permissions, attempt).behaviour == "allow" for attempt in attempts)
        rounds.append(f"{time.process_time() - began:.3f} s")
    return f"two calls take {rounds[0]}, then {rounds[1]}"


def measure(file: str, text: str) -> tuple[float, str]:
    """Processor time, which other work on the machine changes little, and what came of it."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (path := home / ".claude" / file).parent.mkdir(parents=True)
        (home / "project").mkdir()
        path.write_text(text)
        readers = {"plan": partial(read_plan, path), "batch": partial(read_batch, path, home)}
        began = time.process_time()
        try:
            result = readers.get(path.stem, partial(configure, home))()
        except UsageError as error:
            return time.process_time() - began, f"refused{str(error).removeprefix(str(path))[:70]}"
        seconds = time.process_time() - began
        return seconds, calls(result, home) if isinstance(result, Configuration) and result.policy.rules else "read"


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command does.
    for name, file, make in cases():
        if all(part in f"{file} {name}" for part in sys.argv[1:]):
            seconds, outcome = measure(file, make())
            print(f"{file:14} {name:32} {seconds:6.2f} s  {outcome}", flush=True)
