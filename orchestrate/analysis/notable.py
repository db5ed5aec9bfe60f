"""The events that deserve a line of their own."""

from dataclasses import dataclass

from orchestrate import events
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.runs.advice import with_store_flag
from orchestrate.text import listing, one_line, plural

_COMPACTIONS = {
    "cleared": "old results cleared",
    "thinned": "images and PDFs removed",
    "summarised": "old turns summarised",
    "cut": "a message too long for the window moved to a file",
}


@dataclass(frozen=True)
class Notable:
    at: float
    label: str
    style: str
    text: str


def notable(event: events.Event) -> Notable | None:
    described = describe(event)
    return Notable(event.at, *described) if described else None


def describe(event: events.Event) -> tuple[str, str, str] | None:  # noqa: C901 (one flat case per event)
    """A label, its style and a text; or None for an event that is too minor for a line of its own."""
    match event:
        case events.RunStarted(branch=str(), base=str()):
            return "run", "bold", f"{event.run_id} from {(event.base or '')[:8]}, landing on {event.branch}"
        case events.LimitsSet():
            return "limits", "dim", event.text
        case events.Warned():
            return "note", "yellow", with_store_flag(event.text)
        case events.CommandRunning():
            phase = "set-up" if event.kind == "setup" else "check"
            return phase, "dim", f"on the base, for {event.seconds:.0f} s: {event.last_line or '(no output yet)'}"
        case events.TaskAdded():
            after = f" (after {listing(event.blocked_by)})" if event.blocked_by else ""
            return "planned", "blue", f"{event.task}: {one_line(event.subject)}{after}"
        case events.TaskStarted():
            return "started", "cyan", f"{event.task}: {one_line(event.subject)} ({event.agent})"
        case events.ReviewStarted(task=None):
            return "review", "cyan", f"{event.agent} tries the result against the goal"
        case events.Reviewed():
            return "review", "green" if event.approved else "yellow", _review(event)
        case events.TaskReturned():
            return "returned", "yellow", f"{event.task}: {_headline(event.reason)}"
        case events.TaskLanded():
            what = f"as {event.commit[:8]}" if event.commit else "with no changes"
            return "landed", "green", f"{event.task} {what}, {'verified' if event.verified else 'unverified'}"
        case events.TaskFailed():
            return "failed", "red", f"{event.task}: {_headline(event.error)}"
        case events.AgentSpawned():
            return "spawned", "blue", f"{event.agent} ({event.kind} of {event.parent}): {one_line(event.description)}"
        case events.AgentEnded():
            return "ended", "green" if event.status == "completed" else "yellow", f"{event.agent}: {event.status}"
        case events.ToolDenied():
            return "denied", "yellow", f"{event.agent}: {event.tool} {event.summary}: {event.reason}"
        case events.PermissionAsked(is_attended=False) if event.tool == "AskUserQuestion" or event.wants_answers:
            how = with_store_flag(f"orchestrate approve {event.id} --answer TEXT")
            return "question", "magenta", f"{event.agent}: {one_line(event.detail, 200)} ({how})"
        case events.PermissionAsked(is_attended=False):
            how = with_store_flag(f"orchestrate approve {event.id}, or orchestrate deny {event.id}")
            return "question", "magenta", f"{event.agent}: {event.tool} {one_line(event.detail, 200)} ({how})"
        case events.ModelRetried():
            return "retrying", "yellow", f"{event.agent} in {event.seconds:.1f} s: {event.error}"
        case events.Compacted():
            sizes = f"about {event.tokens_before:,} to {event.tokens_after:,} tokens"
            return "compacted", "blue", f"{event.agent}: {_COMPACTIONS.get(event.how, event.how)}, {sizes}"
        case events.HookStarted() if event.agent in (MAIN, RUNTIME):
            return "hook", "dim", one_line(event.message)
        case events.ToolStarted() if event.agent == MAIN:
            return event.tool, "dim", event.summary
    return None


def _review(event: events.Reviewed) -> str:
    """A task's refusal is followed by a line of its own."""
    cost = "" if event.cost_usd is None else f", ${event.cost_usd:.3f}"
    if event.approved:
        outcome = "approved" + (f", with {plural(len(event.findings), 'note')}" if event.findings else "")
    else:
        outcome = "not reviewed" if event.approved is None else "refused" if event.task else "is not met"
    why = "" if event.approved or (event.task and event.approved is False) else f": {one_line(event.findings[0], 200)}"
    return f"{event.task or 'the goal'} {outcome} ({event.agent}{cost}){why}"


def _headline(text: str) -> str:
    return one_line(text.strip().partition("\n")[0].removesuffix(":"), 200)
