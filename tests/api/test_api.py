import json
import os
import re
import runpy
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_type_hints

import msgspec
import pytest
import trio

import orchestrate
from orchestrate import OrchestrateError, UsageError, events, open_agent, open_run, tool
from orchestrate.cli.commands import swarm
from orchestrate.config.options import taken_by
from tests.support.repos import files_on
from tests.support.scripts import bash, call, create, reacts, spawn, steps, team, write

ROOT = Path(__file__).parents[2]


@dataclass
class Point:
    x: int


@dataclass
class Tree:
    children: "list[Tree]"


class Door:
    """A tool that holds its agent until the test lets it go on."""

    def __init__(self):
        self.reached, self.opened = trio.Event(), trio.Event()
        self.tool = tool(self.wait)

    async def wait(self) -> str:
        """Wait."""
        self.reached.set()
        await self.opened.wait()
        return "Go on."


async def outcome(opening):
    async with opening as handle:
        pass
    return await handle.result()


def test_importing_loads_nothing_and_every_public_name_resolves():
    code = "import sys, orchestrate; print([m for m in sys.modules if m.startswith(('orchestrate.', 'trio'))])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"
    assert all(getattr(orchestrate, name) for name in orchestrate.__all__)
    assert not hasattr(orchestrate, "Launcher")


async def test_the_model_sees_a_function_as_a_tool_and_gets_typed_calls(user):
    received = []

    @tool(read_only=True)
    def plot(
        points: dict[str, Point],
        note: str | None,
        scale: Annotated[int, msgspec.Meta(description="Zoom")] = 2,
        styles: list[Literal["dot", "line"]] = ["dot"],  # noqa: B006
    ):
        """Plot points."""
        received.append((points, note, scale, styles, threading.current_thread() is threading.main_thread()))
        return {"first": points["a"]}

    user.server.script = steps(call("plot", points={"a": {"x": 1}}, note=None), "Plotted.")
    async with open_agent("Go", cwd=user.repo, tools=[plot], only_tools=["plot"]) as agent:
        seen = [event async for event in agent.events()]

    (offered,) = user.server.requests[0].body["tools"]
    schema = offered["input_schema"]
    assert (offered["name"], offered["description"], schema["required"]) == ("plot", "Plot points.", ["points"])
    assert schema["properties"]["scale"] == {"description": "Zoom", "type": "integer", "default": 2}
    assert schema["properties"]["points"]["additionalProperties"]["required"] == ["x"]
    assert received == [({"a": Point(1)}, None, 2, ["dot"], False)]
    assert json.loads(user.server.requests[1].results[0].text) == {"first": {"x": 1}}
    assert isinstance(seen[0], events.RunStarted)
    assert [event.tool for event in seen if isinstance(event, events.ToolStarted)] == ["plot"]
    assert (await agent.result()).result == "Plotted."
    assert plot({"a": 5}, None) == {"first": 5}


async def test_what_goes_wrong_in_a_tool_is_a_result_for_the_model(user):
    @tool
    async def pick(index: int):
        """Pick."""
        return ["", None, object()][index]

    user.server.script = steps([call("pick", index=index) for index in (0, 1, 2, 3, "many")])
    assert not (await outcome(open_agent("Go", cwd=user.repo, tools=[pick]))).is_error
    results = user.server.requests[1].results
    assert [result.is_error for result in results] == [False, False, True, True, True]
    for result, words in zip(results[1:], ("null", "as JSON", "IndexError: list index", "Expected `int`"), strict=True):
        assert words in result.text


def test_a_function_that_cannot_be_a_tool_is_refused_at_once():
    def undocumented(x: int): ...
    def unhinted(x):
        "Doc."

    def variadic(*x: int):
        "Doc."

    def opaque(x: threading.Event):
        "Doc."

    def unresolved(x: "Missing"):  # noqa: F821
        "Doc."

    def recursive(x: Tree):
        "Doc."

    def bash(x: int):
        "Doc."

    def generator():
        """Doc."""
        yield

    for function, words in {
        undocumented: "no docstring",
        unhinted: "'x' has no type hint",
        variadic: "by name",
        opaque: "no JSON Schema",
        unresolved: "Missing",
        recursive: "contains itself",
        bash: "built-in tool Bash",
        generator: "generator",
        (lambda: None): "cannot be a tool",
    }.items():
        with pytest.raises(UsageError, match=words):
            tool(function)


@pytest.mark.parametrize(
    ("opener", "arguments", "words"),
    [
        (open_agent, {"max_turn": 3}, "Did you mean 'max_turns'"),
        (open_agent, {"dry_run": True}, "open_agent has no option 'dry_run'"),
        (open_agent, {"permission_mode": "yes"}, "permission_mode='yes' is not valid"),
        (open_run, {"agents": 0}, "agents=0 is not valid: Expected `int` >= 1"),
        (open_agent, {"allow": "Bash"}, "Expected `array`"),
        (open_agent, {"idle_timeout": float("inf")}, "idle_timeout=inf"),
        (open_agent, {"only_tools": ["Raed"]}, "Did you mean 'Read'"),
        (open_agent, {"tools": ["Read"]}, "use only_tools"),
        (open_agent, {"tools": [Door().tool, Door().tool]}, "two are named wait"),
        (open_agent, {"tools": [Door().tool], "backend": "process"}, "need the backend 'task'"),
        (open_agent, {"cwd": "/no/such/folder"}, "not a directory"),
        (open_agent, {"resume": "ffff"}, "no run 'ffff'"),
        (open_run, {"plan": [{"subject": "A", "blockedBy": ("b",)}]}, "plan: task '1' has an unknown id"),
        (open_run, {"plan": [{"subject": object()}]}, "only what JSON can"),
        (open_run, {"plan": "missing.json"}, "project/missing.json"),
        (open_run, {"verify": "exit 1"}, "exit 1"),
    ],
)
async def test_bad_usage_is_a_bare_usage_error_and_leaves_no_run(user, opener, arguments, words):
    with pytest.raises(UsageError, match=words):
        async with opener("Go", **{"cwd": user.repo, **arguments}) as handle:
            await handle.result()
    assert not list(user.home.glob("runs/*/"))
    assert user.server.requests == []


def test_the_ranges_of_options_are_the_command_lines():
    for name in taken_by("open_run"):
        flag = get_type_hints(swarm.run, include_extras=True)[name].__metadata__[0]
        for limit, step in ((flag.min, -1), (flag.max, 1)):
            if limit is not None:
                open_run("Go", **{name: limit})
                with pytest.raises(UsageError, match=name):
                    open_run("Go", **{name: limit + step})


async def test_breaking_out_of_the_events_is_harmless_and_leaving_waits(user):
    user.server.script = steps(write("a.txt"))
    async with open_agent("Go", cwd=user.repo, permission_mode="acceptEdits") as agent:
        async for event in agent.events():
            first = event
            break
    assert (user.repo / "a.txt").exists()
    again = [event async for event in agent.events()]
    assert again[0] == first
    assert again[-1].text == "Done."


async def test_messages_reach_the_agent_from_the_first_moment_to_the_last(user):
    door = Door()
    user.server.script = steps(call("wait"))
    async with open_agent("Go", cwd=user.repo, tools=[door.tool]) as agent:
        await agent.send("main", "Early word")
        await door.reached.wait()
        await agent.send("main", "Later word")
        with pytest.raises(UsageError, match="Its agents are: main"):
            await agent.send("nobody", "Hello")
        door.opened.set()
    assert "Early word" in user.server.requests[-1].text
    assert "Later word" in user.server.requests[1].latest
    with pytest.raises(OrchestrateError, match="has ended"):
        await agent.send("main", "Too late")


async def test_a_stopped_agent_is_resumed_with_only_its_new_events(user):
    door = Door()
    user.server.script = steps(call("wait"), "Back.")
    async with open_agent("First", cwd=user.repo, tools=[door.tool]) as agent:
        await door.reached.wait()
        await agent.stop()
        async with open_agent("Second", resume=agent.id, tools=[door.tool]) as resumed:
            door.opened.set()
    await agent.stop()
    assert (await agent.result()).terminal_reason == "interrupted"
    assert ((await resumed.result()).result, resumed.id) == ("Back.", agent.id)
    assert sum([isinstance(event, events.RunStarted) async for event in resumed.events()]) == 1
    assert re.search("First.*Second", user.server.requests[-1].text, re.DOTALL)


@pytest.mark.parametrize("error", [KeyError("mine"), UsageError("mine")])
async def test_an_exception_in_the_block_stops_the_run_and_keeps_it(user, error):
    door = Door()
    user.server.script = steps(call("wait"))
    with pytest.raises(type(error), match="mine"):  # noqa: PT012
        async with open_agent("Go", cwd=user.repo, tools=[door.tool]) as agent:
            await door.reached.wait()
            raise error
    assert json.loads((user.home / "runs" / agent.id / "run.json").read_text())["state"] == "stopped"


async def test_cancelling_stops_a_swarm_and_keeps_its_unlanded_work(user):
    door = Door()
    user.server.script = steps(write("half.txt"), call("wait"))
    with trio.CancelScope() as scope:
        async with open_run(plan=[{"subject": "A"}], cwd=user.repo, tools=[door.tool]) as run:
            await door.reached.wait()
            scope.cancel()
    result = await run.result()
    assert scope.cancelled_caught
    assert result.state == "stopped"
    assert "half.txt" in files_on(user.repo, result.tasks[0].branch)


async def test_a_run_cancelled_as_it_opens_is_recorded_as_stopped(user):
    with trio.CancelScope() as scope:
        async with open_agent("Go", cwd=user.repo) as agent:
            scope.cancel()
    assert (await agent.result()).errors == ["The run was cancelled."]


async def test_only_true_from_the_callback_allows_a_call(user):
    asked = []

    async def ask(question):
        asked.append((question.agent, question.tool, question.detail))
        return {"touch a": True, "touch b": False, "touch c": "no"}[question.detail]

    user.server.script = steps(*(bash(f"touch {name}") for name in "abcd"))
    result = await outcome(open_agent("Go", cwd=user.repo, ask=ask))
    assert asked == [("main", "Bash", f"touch {name}") for name in "abcd"]
    assert [path.name for path in user.repo.glob("?")] == ["a"]
    assert result.errors == ["The `ask` callback raised KeyError('touch d')."]


async def test_two_runs_share_a_process_each_with_its_own_tools_and_environment(user, tmp_path):
    door, env = Door(), {**os.environ, "ORCHESTRATE_HOME": str(tmp_path / "other")}
    user.server.script = team(main=[spawn("helper")], helper=[call("wait")], lead=reacts(create("a")))
    async with open_agent("Go", cwd=user.repo, tools=[door.tool]) as agent:
        await door.reached.wait()
        swarm = await outcome(open_run("Make a", cwd=user.repo, env=env, verify="test -f README.md"))
        door.opened.set()
    assert (swarm.state, files_on(user.repo, swarm.branch)) == ("completed", {"README.md", "a.txt"})
    assert not (await agent.result()).is_error
    assert "wait" not in user.requests(task="a")[0].tool_names
    assert [folder.name for folder in tmp_path.glob("other/runs/*/")] == [swarm.run_id]


def test_the_manuals_code_runs(user, monkeypatch, capfd):
    monkeypatch.chdir(user.repo)
    user.server.script = team(main=[call("ticket_title", ticket=7), lambda request: request.results[0].text])
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text(), re.DOTALL):
        exec(code, {})
    assert capfd.readouterr().out.splitlines() == [
        "ticket_title ticket=7",
        "The export drops the last row",
        "completed ['completed', 'completed']",
    ]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("agent_with_tool", ["main calls ticket_title(ticket=7)", "Ticket 7: The export drops the last row."]),
        ("swarm_from_plan", ["install landed", "usage landed", "index landed", "The run completed."]),
        ("subagents", ["counter may use Bash", "counter completed", "reader completed", "Start"]),
    ],
)
def test_an_example_runs_with_no_key(name, lines, monkeypatch, capfd):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    printed = capfd.readouterr().out
    assert [line for line in ("The model is scripted", *lines) if line not in printed] == [], printed
