"""A strict Messages API server on loopback, whose replies come from a script instead of a model.

It imports neither the SDK nor the rest of `orchestrate`, so that it cannot share their mistakes.
"""

from orchestrate.testing.request import Request
from orchestrate.testing.script import Failure, Reply, Script, Search, ToolCall, in_order
from orchestrate.testing.server import ScriptedServer

__all__ = ["Failure", "Reply", "Request", "Script", "ScriptedServer", "Search", "ToolCall", "in_order"]
