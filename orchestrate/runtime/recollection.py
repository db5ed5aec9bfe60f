"""What an agent must still know of its team once its conversation has been summarised."""

from orchestrate.runtime.run import Run


async def recollect(run: Run, name: str) -> str:
    members = (await run.store.roster.read()).members.values()
    return "\n".join(f"{member.name} ({member.kind}) is {member.state}." for member in members if member.name != name)
