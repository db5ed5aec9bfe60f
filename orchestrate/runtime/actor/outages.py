"""A fault of the service stops a swarm, so that no task is blamed for it. A chat goes on, so its teammates pause."""

from orchestrate.events import TurnEnded
from orchestrate.models.provider import ModelError
from orchestrate.runs.roster import Member
from orchestrate.runs.run import Run


def pauses(error: ModelError, run: Run, member: Member) -> bool:
    """Other agents have someone to tell."""
    return run.record.kind == "chat" and member.kind == "teammate" and error.closes_service


async def wait_for_service(run: Run, name: str, error: ModelError) -> None:
    """Until a turn of the main agent shows that it answers again."""
    _, cursor = await run.store.events.read()
    await run.store.warn(f"{name} has paused, and goes on once a message of yours is answered. {error}")
    while True:
        events, cursor = await run.store.events.wait(cursor)
        if any(isinstance(event, TurnEnded) and event.ending == "completed" for event in events):
            return
