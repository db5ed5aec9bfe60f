"""Which tools each kind of agent is offered."""

from orchestrate.runtime.actor import Actor
from orchestrate.runtime.run import Run
from orchestrate.runtime.team_tools.board import board_tools
from orchestrate.runtime.team_tools.messages import message_tools
from orchestrate.tools.bash import BASH
from orchestrate.tools.contract import AnyTool
from orchestrate.tools.files import FILE_TOOLS
from orchestrate.tools.todo import TODO_WRITE


def worker_tools(run: Run, actor: Actor) -> list[AnyTool]:
    tools = [*FILE_TOOLS, BASH, TODO_WRITE, *board_tools(actor), *message_tools(actor)]
    return [tool for tool in tools if run.options.tools is None or tool.name in run.options.tools]


def lead_tools(actor: Actor) -> list[AnyTool]:
    """The lead changes no file and runs no command."""
    return [*(tool for tool in FILE_TOOLS if tool.read_only), *board_tools(actor), *message_tools(actor)]
