"""A plugin: a folder of skills, commands, agents, hooks and more, which its manifest may name and rearrange."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrate.errors import UsageError
from orchestrate.formats import parse_json
from orchestrate.formats.fields import describe_value, fold_key
from orchestrate.text import MB, check_agent_name, check_regular, listing, one_line, read_user_file

Part = Literal["agents", "commands", "skills", "output-styles", "hooks", "mcpServers"]

MANIFEST = ".claude-plugin/plugin.json"

_USUAL_PLACES: dict[Part, str] = {
    "agents": "agents",
    "commands": "commands",
    "skills": "skills",
    "output-styles": "output-styles",
    "hooks": "hooks/hooks.json",
    "mcpServers": ".mcp.json",
}
_REPLACED = ("agents", "commands", "output-styles")
_MAY_BE_INLINE = ("hooks", "mcpServers")
_ONLY_DESCRIBE = (
    *("name", "displayname", "version", "description", "author", "homepage", "repository", "license", "keywords"),
    *("category", "tags", "metadata", "schema", "$schema"),
)
_NOT_SUPPORTED = {".lsp.json": "language servers are", "settings.json": "a plugin's settings are"}
_VARIABLE = re.compile(r"\$\{(CLAUDE_PLUGIN_(?:ROOT|DATA))\}")


@dataclass(frozen=True)
class Plugin:
    name: str
    root: Path
    data: Path
    """For what it keeps from one run to the next."""
    places: Mapping[Part, list[Path]] = field(default_factory=dict)
    """The files and folders that hold each part. They may not exist."""
    inline: Mapping[Part, dict[str, object]] = field(default_factory=dict)
    """Hooks and MCP servers that the manifest itself holds."""
    warnings: list[str] = field(default_factory=list)

    @property
    def variables(self) -> dict[str, str]:
        return {"CLAUDE_PLUGIN_ROOT": str(self.root), "CLAUDE_PLUGIN_DATA": str(self.data)}

    def filled_in(self, text: str) -> str:
        """For text that no shell will read."""
        return _VARIABLE.sub(lambda match: self.variables[match[1]], text)


def read_plugin(folder: Path, data_folders: Path) -> Plugin:
    """Raises `UsageError` if the folder is no plugin at all. A broken manifest is a warning, unless it has hooks."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises for some names)
        raise UsageError(f"--plugin-dir: {folder} is not a folder. Give the plugin's own folder, unpacked.")
    root = folder.resolve()
    if not any(os.path.lexists(root / name) for name in (MANIFEST, "bin", *_USUAL_PLACES.values())):
        raise UsageError(
            f"--plugin-dir: {folder} holds no plugin. Give the folder that has {MANIFEST}, skills/, commands/, "
            "agents/ or hooks/ in it."
        )
    try:
        return _described(root, read_object(root / MANIFEST) if os.path.lexists(root / MANIFEST) else {}, data_folders)
    except UsageError as error:
        if _names_hooks(root / MANIFEST):  # One of them may be a guard.
            raise
        plugin = _described(root, {}, data_folders)
        plugin.warnings.append(f"{error} Until then the plugin is read as if it had no manifest.")
        return plugin


def _names_hooks(manifest: Path) -> bool:
    with suppress(UsageError):
        return bool(re.search(r'(?i)"hooks"\s*:', read_user_file(check_regular(manifest), max_bytes=MB)))
    return False


def read_object(path: Path) -> dict[str, object]:
    check_regular(path)
    if not isinstance(value := parse_json(read_user_file(path, max_bytes=MB), str(path)), dict):
        raise UsageError(f"{path}: expected an object in braces, found {describe_value(value)}.")
    return value


def _described(root: Path, manifest: Mapping[str, object], data_folders: Path) -> Plugin:
    values = {fold_key(key): value for key, value in manifest.items() if value is not None}
    places, inline = {}, {}
    try:
        name = _name(values.get("name"), root)
        for part, usual in _USUAL_PLACES.items():
            value = values.get(fold_key(part))
            if isinstance(value, dict) and part in _MAY_BE_INLINE:
                inline[part], value = value, None
            kept = [] if value is not None and part in _REPLACED else [root / usual]
            places[part] = list(dict.fromkeys([*kept, *_paths(part, value, root)]))
    except UsageError as error:
        raise UsageError(f"{root / MANIFEST}: {error}") from error
    warnings = [
        f"{root / file} has no effect: {what} not supported."
        for file, what in _NOT_SUPPORTED.items()
        if os.path.lexists(root / file)
    ]
    known = {*_ONLY_DESCRIBE, *map(fold_key, _USUAL_PLACES)}
    if unused := [one_line(key, 40) for key in manifest if fold_key(key) not in known]:
        warnings.append(f"{root / MANIFEST}: these fields have no effect: {listing(unused, 20)}.")
    return Plugin(name, root, data_folders / name, places, inline, warnings)


def _name(written: object, root: Path) -> str:
    if written is None:
        return re.sub(r"[^A-Za-z0-9_-]+", "-", root.name).strip("-")[:64] or "plugin"
    try:
        return check_agent_name(written if isinstance(written, str) else "")
    except UsageError as error:
        raise UsageError('"name" must be up to 64 letters, digits, ".", "_" or "-".') from error


def _paths(part: Part, value: object, root: Path) -> Iterator[Path]:
    for text in value if isinstance(value, list) else [] if value is None else [value]:
        if not isinstance(text, str) or "\0" in text:
            raise UsageError(f'"{part}" must be a path such as "./extra", or a list of paths.')
        path = Path(os.path.normpath(root / text.removeprefix("${CLAUDE_PLUGIN_ROOT}/")))
        if not (path.is_relative_to(root) and os.path.lexists(path)):
            raise UsageError(f'"{part}" names {one_line(text)!r}, which is not in the plugin. Correct the path.')
        yield path
