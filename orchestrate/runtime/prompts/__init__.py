"""The system prompts of the lead and the teammates, and what the runtime tells them along the way."""

from collections.abc import Sequence

from orchestrate.agents.briefing import ENGINEER_PROMPT
from orchestrate.agents.framing import defused, notice
from orchestrate.runtime.run import Run
from orchestrate.tasks.task import Task
from orchestrate.text import listing, packaged_text

LEAD_PROMPT = packaged_text(__package__, "lead.md")
TEAMMATE_PROMPT = f"{ENGINEER_PROMPT}\n\n{packaged_text(__package__, 'teammate.md')}"

NO_CHANGES = notice(
    "You ended your turn, but no file has changed. If there is work to do, do it now. If the task needs no change, "
    "set it to completed with TaskUpdate; if you cannot do it, set it to failed, with the reason."
)
NO_TASK = "you hold no task, so changes would be lost. You can read files and answer messages."
NEXT_TASK = notice("Here is your next task. Your worktree now holds all that has landed, and nothing else.")
BETWEEN_TASKS = notice(f"Mail has come while {NO_TASK}")

_MAX_RESULT_CHARACTERS = 4000
_MAX_RESULTS_SHOWN = 30


def lead_brief(run: Run, board: str | None) -> str:
    options = run.options
    facts = [f"Up to {options.agents} teammates work at once, with {options.attempts} attempts per task."]
    facts.append(
        f"Every landing must pass `{options.verify}`." if options.verify else "The run has no check of its own."
    )
    if run.record.tolerated_failure:
        facts.append(f"That check fails now, and gates landings from its first pass. {run.record.tolerated_failure}")
    if not run.rules.lets_run_commands():
        consent = "need the user's consent" if run.record.can_ask else "are not permitted"
        facts.append(f"Other commands {consent}, so leave `verify` out and have tasks add tests that the check runs.")
    if board:
        facts.append(f"The user has already planned these tasks. Add only what the goal still lacks.\n{board}")
    return "\n\n".join([notice("\n".join([*facts, *_started_in(run)])), f"The goal:\n{run.record.prompt}"])


def task_brief(run: Run, task: Task, blockers: Sequence[Task]) -> str:
    parts = [f"The team's goal, for context:\n{run.record.prompt}"] if run.record.prompt else []
    if blockers:
        parts.append("These tasks have landed, and yours builds on them:\n" + _results(blockers))
    parts.append(f"Your task (id {task.id}): {task.subject}")
    parts += filter(None, [task.description, f"Files: {', '.join(task.files)}" if task.files else None])
    checks = dict.fromkeys(f"`{command}`" for command in (run.options.verify, task.verify) if command)
    if checks:
        parts.append(f"Your work will be checked with {' and '.join(checks)}.")
    if run.options.setup:
        parts.append(f"Dependencies are installed. If you change them, run `{run.options.setup}`.")
    if task.feedback:
        kept = f" Its work is on the branch {task.branch} of the user's repository." if task.branch else ""
        parts.append(notice(f"An earlier try at this task failed, and you start afresh.{kept}\n{task.feedback}"))
    return "\n\n".join([*parts, *_started_in(run), "When the task is complete, reply with no tool call."])


def repair_request(task: Task, attempts: int, conflicts: Sequence[str], setup_failure: str | None) -> str:
    parts = [f"Your work on task {task.id} has not landed (attempt {task.attempts} of {attempts}).", task.feedback]
    parts.append("Your worktree now holds the latest landed code, with your changes on top.")
    if conflicts:
        parts.append(
            f"These files conflict: {listing(conflicts, 100)}. Between the markers, the upper part has landed and the "
            "lower part is yours. A file without markers was deleted, renamed or binary on one side; "
            "`git checkout ORIG_HEAD -- FILE` brings back your version."
        )
    if setup_failure and setup_failure.partition("\n")[0] not in (task.feedback or ""):
        parts.append(setup_failure)
    parts.append("Fix this, then end your turn with an account of the whole task, to submit it again.")
    return notice("\n\n".join(filter(None, parts)))


def results_report(tasks: Sequence[Task]) -> str:
    return "Landed since you last heard:\n" + _results(tasks)


def _results(tasks: Sequence[Task]) -> str:
    lines = []
    for task in tasks[:_MAX_RESULTS_SHOWN]:
        result = task.result or "(no report)"
        rest = " … (TaskGet has the rest)" if len(result) > _MAX_RESULT_CHARACTERS else ""
        lines.append(defused(f"- {task.id} ({task.subject}): {result[:_MAX_RESULT_CHARACTERS]}{rest}"))
    if more := [task.id for task in tasks[_MAX_RESULTS_SHOWN:]]:
        lines.append(f"- Use TaskGet for the others: {listing(more, 200)}")
    return "\n".join(lines)


def _started_in(run: Run) -> list[str]:
    folder = run.directory.relative_to(run.repository.checkout.root)
    return [f"The user started this run in the folder {folder}/ of the repository."] if folder.parts else []
