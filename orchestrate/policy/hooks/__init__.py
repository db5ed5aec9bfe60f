"""Hooks: the user's own code, run at set points of a run. docs/reference/hooks.md is their manual."""

from orchestrate.policy.hooks.hook import Hook
from orchestrate.policy.hooks.reading import read_hooks
from orchestrate.policy.hooks.scripts import scripts_of

__all__ = ["Hook", "read_hooks", "scripts_of"]
