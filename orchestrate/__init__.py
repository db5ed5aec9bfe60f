"""A multi-agent orchestration runtime for coding agents.

Only the names in this module's and `orchestrate.testing`'s `__all__` are public.
"""

__version__ = "0.1.0"

__all__ = ["__version__"]
