"""The `Diff` tool, with which a lead or a coordinator reads what has landed."""

from functools import partial
from typing import Annotated

from msgspec import Meta

from orchestrate.analysis.diffs import patch_for_model
from orchestrate.runs.repository.local import RunRepository
from orchestrate.tools.contract import AnyTool, Arguments, Call, Tool, ToolError, touches_nothing
from orchestrate.worktrees.merge.upstream import before_work


class DiffArguments(Arguments, rename="camel"):
    task_id: Annotated[str | None, Meta(description="Left out, all that the run has landed")] = None


def diff_tool(repository: RunRepository) -> AnyTool:
    return Tool(
        name="Diff",
        offered_to=("lead", "coordinator"),
        description="Read the patch of what has landed.",
        arguments=DiffArguments,
        run=partial(_diff, repository),
        access=touches_nothing,  # No change lands in a file that a rule hides.
        summary=lambda arguments: arguments.task_id or "",
        read_only=True,
    )


async def _diff(repository: RunRepository, arguments: DiffArguments, _call: Call) -> str:
    store, git = repository.store, repository.private.git
    if arguments.task_id is None:
        tip = await repository.tip()
        return await patch_for_model(git, await repository.fork_point(tip), tip) or "Nothing has landed."
    if not (commits := (await store.board.read()).get(arguments.task_id).commits):
        raise ToolError(f"Task {arguments.task_id!r} has landed no change.")
    return "\n".join([await patch_for_model(git, await before_work(git, each), each) for each in commits])
