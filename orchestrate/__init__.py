"""A multi-agent orchestration runtime for coding agents.

Only the names in this module's and `orchestrate.testing`'s `__all__` are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "ExecResult",
    "FunctionTool",
    "Handle",
    "Hook",
    "OrchestrateError",
    "Question",
    "RunResult",
    "UsageError",
    "__version__",
    "events",
    "open_agent",
    "open_run",
    "tool",
]

if TYPE_CHECKING:
    from orchestrate import events
    from orchestrate.analysis.results import ExecResult, RunResult
    from orchestrate.api import Handle, Hook, Question, open_agent, open_run, tool
    from orchestrate.errors import OrchestrateError, UsageError
    from orchestrate.tools.function import FunctionTool
else:
    _HOMES = {
        **dict.fromkeys(("Handle", "Hook", "Question", "open_agent", "open_run", "tool"), "api"),
        **dict.fromkeys(("OrchestrateError", "UsageError"), "errors"),
        **dict.fromkeys(("ExecResult", "RunResult"), "analysis.results"),
        "FunctionTool": "tools.function",
    }

    def __getattr__(name):
        """Every command and submodule imports this module, so it loads nothing until a name is used."""
        if name == "events":
            return import_module(f"{__name__}.events")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
