"""What the scripted model does under chaos, and what must be true afterwards.

The model knows only its conversation. It never repeats a call that succeeded, so an edit that the runtime loses stays
lost, and the checks find it.
"""

import random
import re
from collections import Counter

from tests.support.repos import git
from tests.support.scripts import agent_of, background, bash, call, create, send, spawn, task_of, write


def outstanding(request, *rounds):
    """The calls of the first round that have not all succeeded yet. A round is a call or a list of them."""
    blocks = [block for message in request.messages for block in message["content"]]
    errors = {block["tool_use_id"]: block.get("is_error") for block in blocks if block["type"] == "tool_result"}
    made = [(block["name"], block["input"], errors[block["id"]]) for block in blocks if block["type"] == "tool_use"]

    def outcomes(wanted):
        return [error for name, arguments, error in made if (name, arguments) == (wanted.name, wanted.input)]

    def next_try(wanted):
        if wanted.name == "Write" and outcomes(wanted) and all(outcomes(wanted)):  # The file may or may not be there.
            wanted = bash(f"printf '{wanted.input['content']}' > {wanted.input['file_path']}")
        return wanted if all(outcomes(wanted)) else None

    for calls in rounds:
        if left := [again for wanted in (calls if isinstance(calls, list) else [calls]) if (again := next_try(wanted))]:
            return left
    return []


def own_file(name):
    return write(f"{name}.txt", f"{name}\n")


def shown_to(world, agent):
    return "\n".join(record["text"] for record in world.transcript(agent) if record["type"] == "told")


def check_files(world, revision, names):
    for name in names:
        content = (
            git(world.repo, "show", f"{revision}:{name}.txt") if revision else (world.repo / f"{name}.txt").read_text()
        )
        assert content.strip() == name, f"{name}.txt holds {content!r}"


def landed_tasks(world, result):
    log = git(world.repo, "log", "--format=%(trailers:key=Orchestrate-Task,valueonly)", f"HEAD..{result['branch']}")
    return Counter(log.split())


class Swarm:
    """A lead plans a graph. A third of the tasks add a line at one place of one file; all write to the lead."""

    leader = "lead"

    def __init__(self, size, seed=0, backend="task"):
        chance = random.Random(seed)
        self.ids = [f"t{number}" for number in range(size)]
        self.blockers = {
            task: chance.sample(self.ids[:number], min(number // 2, chance.choice((0, 0, 1, 2))))
            for number, task in enumerate(self.ids)
        }
        self.rivals = {*self.ids[:2], *self.ids[::3]}
        self.askers, self.broadcasters = set(self.ids[1::5]), set(self.ids[4::10])
        check = "! grep -qs '^[<=>]' list.txt"
        self.arguments = ["run", "Goal", "-j", 4, "--backend", backend, "--verify", check, "--attempts", 30]

    def reply(self, request):
        return self._lead(request) if agent_of(request) == "lead" else self._teammate(request)

    def _lead(self, request):
        plan = [create(task, blockedBy=self.blockers[task]) for task in self.ids]
        asked = re.findall(r'<message from="(\S+)" sender-is-waiting[^>]*>\n\[question (\w+)\]', request.text)
        answers = [send(asker, f"[answer {task}]") for asker, task in asked]
        return outstanding(request, *(plan[start : start + 10] for start in range(0, len(plan), 10)), answers)

    def _teammate(self, request):
        if not (task := task_of(request)):
            return []
        edits = [own_file(task), *(bash(f"test -f {blocker}.txt") for blocker in self.blockers[task])]
        if task in self.rivals:
            edits.append(bash(f"grep -qsx {task} list.txt || echo {task} >> list.txt"))
        mail = [send("lead", f"[note {task}]")]
        mail += [send("lead", f"[question {task}]", wait=True)] if task in self.askers else []
        mail += [send("*", f"[news {task}]")] if task in self.broadcasters else []
        returns = range(request.text.count("has not landed"))
        return outstanding(request, edits, mail, *(bash(f"sed -i '/^[<=>]/d' list.txt # {n}") for n in returns))

    def check(self, world, result):
        assert landed_tasks(world, result) == Counter(self.ids), "a task did not land exactly once"
        assert all(task["verified"] for task in result["tasks"])
        check_files(world, result["branch"], self.ids)
        assert sorted(git(world.repo, "show", f"{result['branch']}:list.txt").split()) == sorted(self.rivals)
        assert git(world.repo, "status", "--porcelain") == ""

        seen = {name: Counter(re.findall(r"\[(\w+ t\d+)\]", shown_to(world, name))) for name in world.agents()}
        assert all(count == 1 for each in seen.values() for count in each.values()), f"mail was shown twice: {seen}"
        for kind, tasks in (("note", self.ids), ("question", self.askers), ("news", self.broadcasters)):
            assert all(seen["lead"][f"{kind} {task}"] for task in tasks), f"the lead missed a {kind}"
        assert all(any(each[f"answer {task}"] for each in seen.values()) for task in self.askers), "an answer was lost"

        authors = (name for name in world.agents() if not name.startswith("review-"))
        began = Counter(task for name in authors for task in _tasks_worked_on(world.transcript(name)))
        assert began == Counter(self.ids), f"a task was started afresh: {began}"


def _tasks_worked_on(transcript):
    task = None
    for record in transcript:
        if record["type"] == "began":
            task = record["task"]
        elif record["type"] == "replied" and task:
            yield task
            task = None


class Job:
    """A main agent with a lone subagent, two side by side, one in the background, and a fork."""

    leader = "main"
    arguments = ("exec", "Go")

    def reply(self, request):
        if (name := agent_of(request)) != "main":
            return outstanding(request, own_file(name))
        helpers = [background("far"), spawn("twin", subagent_type="fork")]
        merges = [call("Merge", agent=name) for name in re.findall(r"Merge\(agent='(\w+)'\)", request.text)]
        return outstanding(request, own_file("main"), spawn("lone"), [spawn("left"), spawn("right")], helpers, merges)

    def check(self, world, result):
        names = ("main", "lone", "left", "right", "far", "twin")
        check_files(world, None, names)
        assert sorted(world.agents()) == sorted(names)
        heard = world.last_request("main").text
        assert [heard.count(f"Agent {name} completed") for name in names[1:]] == [1] * 5, heard
        assert result["unmerged"] == {}


class Coordinator:
    leader = "main"
    arguments = ("exec", "Go", "--coordinator", "--verify", "true")

    def reply(self, request):
        if (name := agent_of(request)) != "main":
            return outstanding(request, own_file(name))
        merges = [call("Merge", agent=name) for name in re.findall(r"Agent (\w+) completed", request.text)]
        return outstanding(request, [spawn("ann"), spawn("bob")], merges)

    def check(self, world, result):
        assert landed_tasks(world, result) == Counter(["ann", "bob"])
        check_files(world, result["branch"], ["ann", "bob"])
        assert result["unmerged"] == {}


class Team:
    """A named teammate changes a file before it has a task, and then takes one from the board."""

    leader = "main"
    arguments = ("exec", "Go")

    def reply(self, request):
        if agent_of(request) == "ann":
            return outstanding(request, own_file("ann"), *([own_file("job")] if task_of(request) else []))
        merge = [call("Merge", agent="crew")] if "The board has drained" in request.text else []
        return outstanding(request, [call("TeamCreate", team_name="crew"), create("job"), spawn("ann")], merge)

    def check(self, world, result):
        assert landed_tasks(world, result) == Counter(["job", "1"])
        check_files(world, None, ["ann", "job"])
