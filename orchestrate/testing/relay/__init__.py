"""Lets a person or another program play the model, through files in a folder."""

from orchestrate.testing.relay.folder import Relay

__all__ = ["Relay"]
