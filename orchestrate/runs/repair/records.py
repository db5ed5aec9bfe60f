"""What to put in place of lost records. These are pure functions; in a log, None stands for lost lines."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import asdict, replace

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.framing import notice
from orchestrate.agents.transcript import Began, Record, Replied, Told
from orchestrate.budget.ledger import Charge
from orchestrate.extensions.definitions import Definition
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.messages import Usage
from orchestrate.runs.assignment import Assignment, Site
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Roster
from orchestrate.runs.store import Definitions
from orchestrate.tasks.task import HELD, Task

_MEMORY_LOST = (
    "The end of this conversation was lost to a damaged file. You may have done more than you see here: "
    "check the files and the tasks before you go on."
)


def replayable(transcript: Sequence[Record | None]) -> list[Record]:
    """Each conversation as far as its first gap. Later records refer to calls or text that are lost."""
    kept: list[Record] = []
    conversation, is_cut = Conversation(), True
    for record in transcript:
        is_cut = is_cut and not isinstance(record, Began)
        if is_cut or record is None or not _takes(conversation, record):
            is_cut = True
        else:
            kept.append(record)
    return [*kept, Told(notice(_MEMORY_LOST))] if is_cut and conversation.has_begun else kept


def _takes(conversation: Conversation, record: Record) -> bool:
    """Applies the record if it can follow. That is the only way to notice a line that was deleted whole."""
    if isinstance(record, Replied) and (conversation.unanswered or not conversation.awaits_reply):
        return False
    try:
        conversation.apply(record)
    except LookupError:
        return False
    return True


def missing_charges(
    charges: Iterable[Charge], replies: Mapping[tuple[str, str], Usage], catalogue: Catalogue
) -> list[Charge]:
    """What the replies in the transcripts used, by agent and model, beyond what the ledger still shows."""
    charged: dict[tuple[str, str], Usage] = {}
    for charge in charges:
        charged[charge.agent, charge.model] = charged.get((charge.agent, charge.model), Usage()) + charge.usage
    missing = []
    for (agent, model), used in replies.items():
        known = asdict(charged.get((agent, model), Usage()))
        usage = Usage(**{kind: max(0, tokens - known[kind]) for kind, tokens in asdict(used).items()})
        if usage != Usage():
            cost = catalogue.cost(model, usage)
            missing.append(Charge(agent=agent, task=None, model=model, usage=usage, cost_usd=cost, seconds=0))
    return missing


def settled(tasks: Collection[Task], landed: Mapping[str, str], roster: Roster) -> tuple[Task, ...]:
    """Nothing that is on the branch is done again, and no task waits for a holder who will not return."""

    def settle(task: Task) -> Task:
        if task.id in landed and task.status != "completed":
            return replace(task, status="completed", commit=landed[task.id], drafted_by=None, error=None)
        holder = roster.members.get(task.owner or "")
        has_left = not holder or (task.status == "in_progress" and holder.is_gone and not holder.due)
        if task.status in HELD and has_left:
            attempts = task.attempts - (task.status == "landing")  # That one was never judged.
            return replace(task, status="pending", owner=None, submission=None, attempts=attempts, fence=task.fence + 1)
        return task

    return tuple(map(settle, tasks))


def narrowest_assignment(record: RunRecord) -> Assignment:
    """Replaces a lost assignment. What the agent was allowed is unknown, so it is allowed the least."""
    return Assignment(
        prompt="Your instructions were lost to a damaged file. Say so, and end your turn.",
        model=record.options.model,
        mode="dontAsk",
        site=Site(record.directory),
        isolation="on_write",
    )


def narrowest_definitions(roster: Roster) -> Definitions:
    """The user's files are not read again, since an agent may have edited them meanwhile."""
    roles = {member.role for member in roster.members.values() if member.role}
    return Definitions(
        {
            role.lower(): Definition(name=role, description="Can only read.", prompt="", tools=("Read", "Glob", "Grep"))
            for role in roles
        }
    )
