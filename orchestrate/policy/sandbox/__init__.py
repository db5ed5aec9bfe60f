"""Confines commands: what they can write, what they can see, and what they can reach. Start at `sandbox.py`."""

from orchestrate.policy.sandbox.availability import why_unavailable
from orchestrate.policy.sandbox.sandbox import Sandbox, SandboxAccess, SandboxedCommand
from orchestrate.policy.sandbox.settings import SandboxSettings, read_sandbox_settings, variable_name
from orchestrate.policy.sandbox.view import Layout

__all__ = [
    "Layout",
    "Sandbox",
    "SandboxAccess",
    "SandboxSettings",
    "SandboxedCommand",
    "read_sandbox_settings",
    "variable_name",
    "why_unavailable",
]
