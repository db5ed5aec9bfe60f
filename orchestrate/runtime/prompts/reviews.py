"""What reviewers are asked, and how their findings are put to those who must act on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrate.agents.framing import defused, notice, quoted
from orchestrate.runs.run import Run
from orchestrate.runtime.prompts import asked_since
from orchestrate.tasks.task import ChangedCheck, Task
from orchestrate.text import listing, packaged_text

REVIEWER_PROMPT = packaged_text(__package__, "reviewer.md")

NO_VERDICT = notice("Call Verdict now, with what you have found. Without it your review counts for nothing.")

_MAX_ACCOUNT_CHARACTERS = 4000
_TASKS_SHOWN = 50


@dataclass(frozen=True)
class Patches:
    base: str
    whole: str
    since_last_review: str | None = None


def task_review(run: Run, task: Task, instructions: str, patches: Patches) -> str:
    parts = []
    if run.record.kind != "chat" and run.record.prompt:
        parts.append(f"The team's goal, for context. Only the task below is under review.\n{run.record.goal}")
    parts.append(f"The task under review (id {task.id}): {task.subject}\n{instructions}".strip())
    if task.sync:
        parts.append("The patch shows only what the author did to git's own merge. The rest is not under review.")
    if task.redos:
        parts.append(asked_since(task) + ("\nThe patch holds only that change." if task.commits else ""))
    if task.result:
        parts.append(f"Its author's account:\n{quoted(task.result[:_MAX_ACCOUNT_CHARACTERS])}")
    if task.review and task.review.approved is False:
        parts.append(_earlier(task.review.findings))
    if changed := task.changed_check:
        parts.append(
            f"The check has changed in {listing(changed.files, 30)}, and as it stood before it fails on the last "
            f"submission:\n{quoted(changed.output)}\n"
            + (
                "Its planner expects the task to change the checks. Refuse if it goes further than the task needs."
                if task.changes_checks
                else "Refuse, unless the task itself asks for behaviour that those checks forbid, or the code "
                "has been mended to pass them. That they were hard to pass is no reason."
            )
        )
    return _request(run, parts, patches, task, "approve is true if the task is done rightly")


def goal_review(run: Run, tasks: Sequence[Task], patches: Patches) -> str:
    parts = [
        f"The team has finished. Judge whether the result meets the user's goal:\n{run.record.goal}",
        "The parts may each be right and still not add up. So use the result as its user would, from end to end: "
        "follow its documentation, run its commands, call its interface.",
        "The tasks:\n" + quoted("\n".join(_outcome(task) for task in tasks[:_TASKS_SHOWN])),
    ]
    if dropped := [task.subject for task in tasks if task.is_dropped]:
        parts.append(f"The user has dropped these tasks, so what they did is no longer wanted:\n{_points(dropped)}")
    parts += [f"About the task {task.subject!r}: {asked_since(task)}" for task in tasks if task.redos and task.commits]
    if run.record.result:
        parts.append(f"The lead's account:\n{quoted(run.record.result[:_MAX_ACCOUNT_CHARACTERS])}")
    if (earlier := run.record.goal_review) and earlier.met is False:
        parts.append(_earlier(earlier.findings))
    return _request(run, parts, patches, None, "approve is true only if all of the goal is met")


def refusal(findings: Sequence[str]) -> str:
    return (
        f"The reviewer refused it: {findings[0]}\n"
        + "".join(f"Also: {each}\n" for each in findings[1:])
        + "If a finding is wrong, show why in your account. The next review reads it."
    )


def gaps(findings: Sequence[str]) -> str:
    return (
        f"A reviewer has used the result, and finds that the goal is not met:\n{_points(findings)}\n"
        "Add tasks that close these gaps, with the evidence in their descriptions. If one is wrong or cannot be "
        "closed, say so in your last reply. The run fails unless a later review of new work finds the goal met."
    )


def old_check_failed(changed: ChangedCheck) -> str:
    return (
        f"There are changes to {listing(changed.files, 30)}, and the check as it stood before fails on your code.\n"
        f"{changed.output}\n\n"
        "So you have changed what is required. If the task does not ask for that, put the check back and mend the "
        "code. If it does, leave it, and say in your account which words of the task ask for it. This costs no attempt."
    )


def _outcome(task: Task) -> str:
    notes = "".join(f" Its reviewer noted: {each}" for each in task.review.findings) if task.review else ""
    return f"{task.subject} ({task.status}{', and approved by a reviewer' if task.is_approved else ''}).{notes[:1000]}"


def _earlier(findings: Sequence[str]) -> str:
    return (
        f"An earlier review refused it:\n{_points(findings)}\n"
        "See whether each is mended or answered, and whether that broke anything. A fault that it missed still counts."
    )


def _request(run: Run, parts: Sequence[str], patches: Patches, task: Task | None, meaning: str) -> str:
    own_check, state = (task.verify, "is being run beside you, and must pass too") if task else (None, "has been run")
    checks = " and ".join(f"`{command}`" for command in dict.fromkeys(filter(None, (run.options.verify, own_check))))
    facts = [
        f"The check, {checks}, {state}." if checks else "There is no check, so nobody else runs this code.",
        f"`{run.options.setup}` is run before your first command." if run.options.setup else "",
        f"Your files hold the work, and `git diff {patches.base[:12]} HEAD` shows all of it.",
        f"End by calling Verdict: {meaning}, and findings say why not.",
    ]
    shown = [f"The patch:\n{defused(patches.whole)}" if patches.whole else "There is no patch: nothing was changed."]
    if patches.since_last_review is not None:
        shown.append(f"What has changed since the last review:\n{defused(patches.since_last_review) or 'Nothing.'}")
    return "\n\n".join([notice(" ".join(filter(None, facts))), *map(defused, parts), *shown])


def _points(findings: Sequence[str]) -> str:
    return quoted("\n".join(f"- {each}" for each in findings))
