"""`orchestrate acp`."""

import sys

import trio

from orchestrate.cli.arguments.flags import takes_options, uses_store
from orchestrate.cli.arguments.store_flag import Environment
from orchestrate.config.options import JOB_DEFAULTS, Chosen
from orchestrate.errors import UsageError


@takes_options("chat", **JOB_DEFAULTS)
@uses_store
def acp(*, environment: Environment, options: Chosen) -> None:
    """Let an editor hold chats, over the Agent Client Protocol on stdin and stdout.

    The editor starts this command. The options are those of every chat that it opens.

    Examples:
      orchestrate acp --model opus --budget 10
    """
    if sys.stdin.isatty():
        raise UsageError("This command is for an editor to start. To talk here, use: orchestrate chat")
    from orchestrate.acp_server.server import serve_stdio

    trio.run(serve_stdio, environment, options)
