"""The fork server imports this, so that no fork has to import what a command needs."""

import gc
import importlib
import pkgutil

import orchestrate.cli

_IMPORTED_LATE = ("orchestrate.runtime.launch", "orchestrate.models.anthropic_api", "typer._adapters")

gc.disable()
for module in pkgutil.walk_packages(orchestrate.cli.__path__, "orchestrate.cli."):
    importlib.import_module(module.name)
for name in _IMPORTED_LATE:
    importlib.import_module(name)
gc.freeze()  # Or each fork's collections would copy every page.
gc.enable()
