"""Commands that a user's message can begin with: skills, and those that a run adds as it goes."""

from collections.abc import Mapping

from orchestrate.runs.run import Expand, Run
from orchestrate.runs.store import SlashCommand, SlashCommands


async def offer(run: Run, commands: Mapping[str, tuple[SlashCommand, Expand]]) -> None:
    """Add commands for the run's first agent. What one expands to is only text: nothing in it is run or filled in."""
    run.slash_commands |= {name.lower(): expand for name, (_, expand) in commands.items()}
    listed = {name: command for name, (command, _) in commands.items()}

    def with_these(earlier: SlashCommands) -> SlashCommands:
        """Leaves out those of an earlier execution."""
        kept = {name: each for name, each in earlier.by_name.items() if name.lower() in run.slash_commands}
        return SlashCommands(kept | listed)

    await run.store.slash_commands.update(with_these)
