"""Confines commands: what they can write, what they can see, and what they can reach."""

from orchestrate.policy.sandbox.availability import why_unavailable
from orchestrate.policy.sandbox.settings import SandboxSettings, read_sandbox_settings

__all__ = ["SandboxSettings", "read_sandbox_settings", "why_unavailable"]
