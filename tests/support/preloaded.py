"""The fork server imports this, so that no fork has to import or work out what every command needs."""

import gc
import importlib
import pkgutil

import orchestrate.cli
from orchestrate.models.providers import lean_sdk

_IMPORTED_LATE = (
    *("orchestrate.runtime.lifecycle.launch", "typer._adapters", "typer._click.decorators", "filelock._native._unix"),
    *("filelock._core._lock", "orchestrate.store.postgres.connection", "orchestrate.worker.worker"),
)

gc.disable()
lean_sdk.turn_on()
for module in pkgutil.walk_packages(orchestrate.cli.__path__, "orchestrate.cli."):
    importlib.import_module(module.name)
for name in _IMPORTED_LATE:
    importlib.import_module(name)
importlib.import_module("orchestrate.runtime.supervision.hosts.preload").rehearse("anthropic")
gc.freeze()  # Or each fork's collections would copy every page.
gc.enable()
