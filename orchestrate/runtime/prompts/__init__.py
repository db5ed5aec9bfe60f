"""The system prompts of the lead and the teammates, and what the runtime tells them along the way."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrate.agents.framing import defused, notice, reminder
from orchestrate.extensions.definitions import Definition
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run
from orchestrate.runs.snapshots import left_behind_by
from orchestrate.tasks.task import Task
from orchestrate.text import listing, one_line, packaged_text, plural
from orchestrate.worktrees.merge.lock_files import lock_file_at

LEAD_PROMPT = packaged_text(__package__, "lead.md")
TEAMMATE_PROMPT = packaged_text(__package__, "teammate.md")
COORDINATOR_PROMPT = packaged_text(__package__, "coordinator.md")
CHILD_PROMPT = packaged_text(__package__, "child.md")

NO_CHANGES = notice(
    "You ended your turn, but no file has changed. If there is work to do, do it now. If the task needs no change, "
    "set it to completed with TaskUpdate; if you cannot do it, set it to failed, with the reason."
)
NEXT_TASK = notice("Here is your next task. Your worktree now holds all that has landed, and nothing else.")
BETWEEN_TASKS = notice(
    "You hold no task now. Your worktree holds all that has landed, and what you change will land too."
)
PLAN_MODE = notice(
    "You are in plan mode: you can read and search, but change nothing. Work out how you would do this. If you have "
    "ExitPlanMode, put your plan to it for approval; otherwise give the plan as your reply."
)
NOT_BEFORE_APPROVAL = (
    "The user has not approved the plan yet, so only subagents that cannot edit may start, such as Explore. "
    "Make this a task. If you give it an owner, a teammate of that name joins for it."
)
FORK_PLACEHOLDER = "This call belongs to the agent that you were forked from."
TEAM_DELETED = "The team was deleted."

_ONLY_FOR_TASKS = " (A program: only as the agent of a task, or as a named teammate.)"
_MAX_RESULT_CHARACTERS = 4000
_MAX_RESULTS_SHOWN = 30
_MAX_REPORT_CHARACTERS = 30_000


def lead_brief(run: Run, board: str | None) -> str:
    options = run.options
    facts = [f"Up to {options.agents} teammates work at once, with {options.attempts} attempts per task."]
    facts.append(
        f"Every landing must pass `{options.verify}`." if options.verify else "The run has no check of its own."
    )
    if options.setup:
        facts.append(f"Each worktree is set up with `{options.setup}`.")
    if options.review != "off":
        each_task = "holds each task to its text, and " if options.review == "tasks" else ""
        facts.append(f"A reviewer {each_task}tries the result against the goal after your last reply.")
    if run.record.tolerated_failure:
        facts.append(f"That check fails now, and gates landings from its first pass. {run.record.tolerated_failure}")
    if not run.lets_run_commands:
        consent = "need the user's consent" if run.can_ask else "are not permitted"
        facts.append(f"Other commands {consent}, so leave `verify` out and have tasks add tests that the check runs.")
    if run.record.plan_awaits_approval:
        facts.append(
            "The user is still here, and reads your tasks and your reply before any work starts. If they ask for "
            "changes, update, cancel or add tasks, and end your turn again. Until they approve, spawn only readers."
        )
    if board:
        facts.append(f"The user has already planned these tasks. Add only what the goal still lacks.\n{board}")
    return "\n\n".join([notice("\n".join([*facts, *_started_in(run)])), f"The goal:\n{run.record.prompt}"])


def task_brief(run: Run, task: Task, blockers: Sequence[Task], earlier_work: str | None) -> str:
    parts = (
        [f"The team's goal, for context:\n{run.record.goal}"] if run.record.kind == "run" and run.record.prompt else []
    )
    if blockers:
        parts.append("These tasks have landed, and yours builds on them:\n" + _results(blockers))
    parts.append(f"Your task (id {task.id}): {task.subject}")
    parts += filter(None, [task.description, f"Files: {', '.join(task.files)}" if task.files else None])
    checks = dict.fromkeys(f"`{command}`" for command in (run.options.verify, task.verify) if command)
    if checks:
        parts.append(f"Your work will be checked with {' and '.join(checks)}.")
    if run.options.review == "tasks":
        parts.append("A reviewer may also read it against the task, and try it.")
    if run.options.setup:
        parts.append(
            f"Dependencies are installed, by `{run.options.setup}`. To change them, use the package manager's own "
            "commands, so that the manifest and the lock file both say so."
        )
    if task.redos:
        parts.append(asked_since(task))
    if task.sync:
        parts.append(notice(f"The merge did not land.\n{task.feedback}\n\n{earlier_work}"))
    elif task.feedback or earlier_work:
        why = f" Why:\n{task.feedback}" if task.feedback else ""
        parts.append(notice(f"An earlier try at this task did not land.{why}\n\n{earlier_work or 'You start afresh.'}"))
    return "\n\n".join([*parts, *_started_in(run)])


def project_commands(run: Run) -> str:
    """For an agent that has no task's brief to tell it. Empty if the run has neither."""
    facts = [f"The user judges work by the check `{run.options.verify}`."] if run.options.verify else []
    if run.options.setup:
        facts.append(
            f"Each worktree is set up with `{run.options.setup}`, and what that installs there is on PATH. "
            "It need be run by hand only after a change of dependencies."
        )
    return reminder("\n".join(facts)) if facts else ""


def asked_since(task: Task) -> str:
    asked = "\n\nAfter that:\n".join(redo.feedback for redo in task.redos)
    return f"The user has seen a version of this task that landed, and asks for this change:\n{asked}"


def redo_request(task: Task, directory: Path, earlier_work: str | None) -> str:
    facts = (
        f"Your work on task {task.id} landed, and the user has reopened it with the words below. You now work in "
        f"{directory}, which holds all that has landed. Read files again before you edit them. "
        "End your turn with an account of this change, and a commit message for it alone."
    )
    failure = task.feedback and f"An earlier try at this change did not land. {task.feedback}"
    return notice("\n\n".join(filter(None, [facts, failure, earlier_work])))


def feedback_for_lead(feedback: str) -> str:
    return f"I have seen the result. Add the tasks that this takes, on top of what has landed:\n\n{feedback}"


def earlier_work(task: Task, conflicts: Sequence[str], details: str, setup_failure: str | None) -> str:
    found = "Your worktree holds its changes, uncommitted, on top of the latest landed code. Keep what is sound."
    about_conflicts = _conflicts(conflicts) if conflicts else None
    if task.sync:
        found = "Your worktree holds the merge so far. Finish it by editing files: the runtime makes the commit."
    if task.sync and conflicts and not task.branch:
        about_conflicts = (
            f"These files conflict: {listing(conflicts, 100)}. Between the markers, the upper part is the run's and "
            f"the lower part comes from {task.sync.label}. A file without markers was deleted, renamed or binary on "
            f"one side. ORIG_HEAD has the run's version, and {task.sync.commit} the other."
        ) + _about_lock_files(conflicts)
    return "\n\n".join(filter(None, [found, about_conflicts, details, setup_failure]))


def repair_request(task: Task, attempts: int, conflicts: Sequence[str], details: str, setup_failure: str | None) -> str:
    used = f" (attempt {task.attempts} of {attempts})" if task.attempts else ""
    parts = [f"Your work on task {task.id} has not landed{used}.", task.feedback]
    parts.append("Your worktree now holds the latest landed code, with your changes on top.")
    if conflicts:
        parts += [_conflicts(conflicts), details]
    if setup_failure and setup_failure.partition("\n")[0] not in (task.feedback or ""):
        parts.append(setup_failure)
    parts.append(
        "Fix this, then end your turn to submit it again. Give an account of the whole task, for readers who have not "
        "seen this notice."
    )
    return notice("\n\n".join(filter(None, parts)))


def locked_again(paths: Sequence[str]) -> str:
    return notice(
        f"Your work conflicted only in {listing(paths)}, which the package manager has made again. "
        "It is submitted again, on top of the latest landed code."
    )


def how_to_lock(conflicts: Sequence[str]) -> str:
    return "".join(
        f" Do not edit {path}: resolve the manifests, and then run `{kind.command}` in its folder."
        for path in conflicts
        if (kind := lock_file_at(path))
    )


def _about_lock_files(conflicts: Sequence[str]) -> str:
    if not (locks := [path for path in conflicts if lock_file_at(path)]):
        return ""
    return (
        f" Leave the markers in {listing(locks)}: once the manifests are resolved and you end your turn, the package "
        "manager makes the lock file again. If it comes back with markers, that failed: keep one side, and lock it."
    )


def ignored_files(paths: Sequence[str]) -> str:
    return notice(
        f"git ignores these files that you wrote, so they will not land and will be deleted: {listing(paths, 50)}. "
        "If they belong to the work, move them or change .gitignore. Then give your account of the task again."
    )


def side_work(commits: dict[str, str]) -> str:
    named = listing([f"{name} ({commit[:12]})" for name, commit in commits.items()], 20)
    return notice(
        f"Only your worktree's files are submitted, and you have work in a stash or on another branch: {named}. "
        "If it belongs to the task, bring it into the files, as with `git stash pop` or `git merge`. "
        "Then give your account of the task again."
    )


def ignored_files_kept(assignment: Assignment) -> str:
    if not assignment.ignored:
        return ""
    return (
        f"git ignores {listing(assignment.ignored, 20)}, which no branch or merge carries. "
        f"Copies are in {assignment.ignored_kept_in}"
    )


def loose_work(name: str, assignment: Assignment) -> str:
    if not ((work := assignment.work) and work.branch):
        return ""
    return f"What {name} changed outside any task ({listing(work.files, 20)}) is on the branch {work.branch}."


def task_is_over(task: Task) -> str:
    return notice(f"Task {task.id} has failed or was called off, and its work is set aside. Do no more of it.")


def paused(name: str, task: Task | None, calls: int) -> str:
    if not task:
        return (
            f"Teammate {name} has used up its {calls} model calls between tasks and is paused, with its work kept. "
            "The user can resume it when the run has ended. To go on without it, stop it with TaskStop."
        )
    return (
        f"Task {task.id} ({task.subject}) has used up its {calls} model calls and is paused, with its work kept. "
        "The user can resume it when the run has ended. If it is simply too big, cancel it and add smaller tasks."
    )


def agent_types(definitions: Mapping[str, Definition]) -> str:
    lines = [
        f"- {each.name}: {one_line(each.description, 400)}{_ONLY_FOR_TASKS if each.command else ''}"
        for each in definitions.values()
        if not each.is_ready_made_agent
    ]
    return reminder("\n".join(["The Agent tool knows these values of subagent_type:", *lines]))


def joining_team(member: Member, assignment: Assignment) -> str:
    if not assignment.prompt:
        return BETWEEN_TASKS
    joined = (
        f"You have joined the team of {member.parent}, whose words follow. Do what they ask of you now, then end your "
        "turn. Tasks from the board are brought to you after that, one at a time."
    )
    return f"{notice(joined)}\n\n{assignment.prompt}"


def fork_directive(name: str, directive: str) -> str:
    explanation = (
        f"You are {name}, a fork of the agent in the conversation above, which goes on separately. Do only what "
        "follows, and do it yourself. Your changes go to a private copy of the files, under the same paths. Your last "
        "reply is all that your parent will see, so make it a complete and brief report."
    )
    return f"{notice(explanation)}\n\n{directive}"


def forked_into(directory: str) -> str:
    return notice(f"You now work in {directory}. What was changed in another run's worktree is not there.")


def working_in(directory: str, conflicts: Sequence[str], details: str) -> str:
    markers = (
        f" These conflict with what has landed since, and hold markers: {listing(conflicts, 100)}." if conflicts else ""
    )
    return notice(
        f"You work in {directory}, with any unmerged changes of yours. Read files again before editing.{markers}"
        f"{how_to_lock(conflicts)}\n\n{details}".strip()
    )


def child_report(name: str, assignment: Assignment, merge_outcome: str | None = None) -> str:
    """All that a parent learns of a child. The facts come first, so that the child's own text cannot bury them."""
    report, work = assignment.reports[-1], assignment.work
    cost = "" if report.cost_usd is None else f", ${report.cost_usd:.4f}"
    tokens = report.usage.prompt_tokens + report.usage.output_tokens
    status = "was killed" if report.status == "killed" else report.status
    lines = [f"Agent {name} {status} ({plural(report.calls, 'model call')}, {tokens:,} tokens{cost}).", report.error]
    if report.denials:
        lines.append(f"It was denied permission for: {listing(report.denials)}. That part was not done.")
    lines.append(merge_outcome)
    if work:
        where = f", on the branch {work.branch}" if work.branch else ""
        lines.append(
            f"Its changes to {listing(work.files, 20)} are not merged{where}. Merge(agent={name!r}) brings them in."
        )
    lines.append(ignored_files_kept(assignment))
    lines.append(
        left_behind_by(name, assignment.left_behind, assignment.left_behind_in) if assignment.left_behind else None
    )
    return "\n".join(filter(None, lines)) + (f"\n\nIts last reply:\n{defused(report.text)}" if report.text else "")


def shortened(report: str, file: Path | None) -> str:
    """There is no `file` for a reader that may be on another machine."""
    if len(report) <= _MAX_REPORT_CHARACTERS:
        return report
    rest = f"The whole report is in {file}" if file else "TaskOutput puts the whole report in a file"
    return f"{report[:_MAX_REPORT_CHARACTERS]}\n[… {rest}]"


def drained(board: str, record: RunRecord, leader: Member) -> str:
    parts = [f"The board has drained: nothing runs and nothing can start.\n{board}"]
    if record.tolerated_failure:
        parts.append(f"The run cannot succeed until its check passes. {record.tolerated_failure}")
    if leader.kind == "main" and record.teams and record.tip != (record.merged_tip or record.base):
        parts.append(
            f"What landed is on {record.branch}, not in your files. Merge(agent={record.teams[-1]!r}) brings it there."
        )
    return "\n\n".join(parts)


def results_report(tasks: Sequence[Task]) -> str:
    return "Landed since you last heard:\n" + _results(tasks)


def _conflicts(paths: Sequence[str]) -> str:
    return (
        f"These files conflict: {listing(paths, 100)}. Between the markers, the upper part has landed and the "
        "lower part is yours. A file without markers was deleted, renamed or binary on one side; "
        f"`git checkout ORIG_HEAD -- FILE` brings back your version.{_about_lock_files(paths)}"
    )


def _results(tasks: Sequence[Task]) -> str:
    lines = []
    for task in tasks[:_MAX_RESULTS_SHOWN]:
        result = task.result or ("(done before this run)" if task.already_done else "(no report)")
        rest = " … (TaskGet has the rest)" if len(result) > _MAX_RESULT_CHARACTERS else ""
        lines.append(defused(f"- {task.id} ({task.subject}): {result[:_MAX_RESULT_CHARACTERS]}{rest}"))
    if more := [task.id for task in tasks[_MAX_RESULTS_SHOWN:]]:
        lines.append(f"- Use TaskGet for the others: {listing(more, 200)}")
    return "\n".join(lines)


def _started_in(run: Run) -> list[str]:
    folder = run.directory.relative_to(Path(run.policy.project))
    return [f"The user started this run in the folder {folder}/ of the repository."] if folder.parts else []
