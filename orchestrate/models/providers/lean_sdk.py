"""Loads only those parts of the Anthropic SDK that are used.

Importing it loads nearly 4,000 modules, because each of its packages re-exports everything beneath it. We post bytes,
and use only its client, authentication and errors. So such a package is left empty here, and a name is fetched, when it
is asked for, from where the package's source says that it comes. For any other name, the package is run after all.

It changes how the whole process imports the SDK, so only our own command turns it on, and never the Python API.
"""

import re
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

TESTED_RELEASE = "2.25"
"""Any other is imported in the ordinary way. Raise it with the pin, if test_lean_sdk.py then passes."""

_REEXPORTING = r"anthropic(\.types(\.\w+)*|\.lib\._tracing)?"
_RELATIVE_IMPORT = r"(?m)^from (\.[\w.]+) import (\([^)]*\)|.*)"
# The client imports these two functions, and seldom calls them. Each brings hundreds of typed models with it.
_LOADED_WHEN_CALLED = {
    "anthropic._error_classes": "make_status_error",
    "anthropic.lib._tracing": "finish_api_call_span",
}


def turn_on() -> None:
    if "anthropic" not in sys.modules and _is_tested_release():
        sys.meta_path.insert(0, _Finder())


def _is_tested_release() -> bool:
    """`importlib.metadata` is too slow to import for every command."""
    spec = PathFinder.find_spec("anthropic")
    try:
        source = Path(spec.origin).with_name("_version.py").read_text("utf-8") if spec and spec.origin else ""
    except OSError:
        return False
    return f'__version__ = "{TESTED_RELEASE}.' in source


def load_whole(module: ModuleType) -> None:
    """Run what an ordinary import would have run, if that is still to do."""
    if isinstance(loader := module.__loader__, _OnDemand) and not loader.has_run:
        loader.has_run = True
        SourceFileLoader.exec_module(loader, module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_named = name in _LOADED_WHEN_CALLED
        if not ((is_named or re.fullmatch(_REEXPORTING, name)) and (spec := PathFinder.find_spec(name, path))):
            return None
        if (is_named or spec.submodule_search_locations) and type(spec.loader) is SourceFileLoader:
            spec.loader = _OnDemand(name, spec.loader.path)
        return spec


class _OnDemand(SourceFileLoader):
    has_run = False

    def exec_module(self, module: ModuleType) -> None:
        is_package = self.is_package(self.name)
        homes = _homes(self.get_source(self.name) or "") if is_package else {}

        def call(name: str, *arguments: object, **keywords: object) -> object:
            load_whole(module)
            return vars(module)[name](*arguments, **keywords)

        def fetch(name: str) -> object:
            if name == _LOADED_WHEN_CALLED.get(self.name):
                return partial(call, name)
            if name in homes:
                home, original = homes[name]
                found = __import__(resolve_name(home, self.name), fromlist=[original])  # It may be a submodule.
                return vars(module).setdefault(name, getattr(found, original))
            if is_package and PathFinder.find_spec(f"{self.name}.{name}", module.__path__):
                return import_module(f"{self.name}.{name}")
            if name == "__all__" or not name.startswith("__"):  # `inspect` and its like try others on every module.
                load_whole(module)
            if name not in vars(module):
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return vars(module)[name]

        vars(module)["__getattr__"] = fetch
        if self.name == "anthropic":  # Its core has circular imports, which work out if the client comes first.
            fetch("AsyncAnthropic")


def _homes(source: str) -> dict[str, tuple[str, str]]:
    """For each name that a package re-exports: the module that has it, and its name there."""
    return {
        alias or original: (home, original)
        for home, names in re.findall(_RELATIVE_IMPORT, re.sub("#.*", "", source))
        for original, alias in re.findall(r"(\w+)(?: as (\w+))?", names)
    }
