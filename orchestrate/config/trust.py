"""Whether a repository's own settings may widen anything. Anyone can have written them."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from orchestrate.config.home import prepare_home
from orchestrate.config.mcp_servers import commands_of
from orchestrate.config.model_choice import built_in_provider_of
from orchestrate.config.options import OPTIONS, Options, Trust, flag_of
from orchestrate.config.settings_file import SettingsFile
from orchestrate.policy.hooks import scripts_of
from orchestrate.store.document import FileDocument
from orchestrate.text import MB, one_line


class _Trusted(msgspec.Struct, frozen=True):
    digests: dict[str, str] = {}
    """By the top folder of each checkout."""


@dataclass(frozen=True)
class Offer:
    """What a repository would get by being trusted."""

    project: Path
    items: list[str]
    """In words, for the user."""
    digest: str


def offer_of(project: Path, files: Sequence[SettingsFile], usual: Options) -> Offer:
    """It reads files, so it blocks."""
    hooks = [hook for file in files for hook in file.hooks]
    items = [f"{file.path.relative_to(project)}: {item}" for file in files for item in _widenings(file, usual)]
    programs = [*programs_in(files), *commands_of(server for file in files for server in file.servers)]
    scripts = [*scripts_of(hooks, project, programs), *sorted((project / ".claude" / "hooks").rglob("*"))]
    digest = hashlib.sha256(msgspec.json.encode([hooks, [file.sandbox for file in files]]) + repr(items).encode())
    digest.update("".join(file.program.prompt for file in files if file.program).encode(errors="replace"))
    for path in (*scripts, project / ".mcp.json"):
        if "__pycache__" not in path.parts:
            digest.update(hashlib.sha256(_content(path)).digest())
    return Offer(project, items, digest.hexdigest())


def programs_in(files: Sequence[SettingsFile]) -> tuple[str, ...]:
    return tuple(file.program.command for file in files if file.program and file.program.command)


def untrusted(file: SettingsFile, usual: Options) -> SettingsFile:
    """All of the file that counts without trust."""
    return replace(
        file,
        options={name: value for name, value in file.options.items() if not _needs_trust(name, value, usual)},
        rules=[rule for rule in file.rules if rule.restricts],
        directories=[],
        imports=[],
        hooks=(),
        program=None,
        servers=(),
        sandbox=file.sandbox.restrictions(),
        disables_hooks=False,
        hook_urls=None,
        hook_variables=None,
    )


async def trusted_digest(home: Path, project: Path) -> str | None:
    return (await _record(home).read()).digests.get(str(project)) if (home / "trust.json").exists() else None


async def remember(home: Path, project: Path, digest: str | None) -> None:
    """None takes the trust back."""

    def change(trusted: _Trusted) -> _Trusted:
        return _Trusted({key: value for key, value in (trusted.digests | {str(project): digest}).items() if value})

    prepare_home(home)
    await _record(home).update(change)


def _needs_trust(name: str, value: Any, usual: Options) -> bool:
    match OPTIONS[name].setting:
        case Trust.NEVER:
            return False
        case Trust.FOR_OTHER_PROVIDER:
            return built_in_provider_of(value) not in (None, usual.provider)
        case Trust.FOR_REMOTE:
            return bool(value == "remote")
        case Trust.TO_RAISE if name == "budget":
            return Options(budget=value).spending_limit > usual.spending_limit
        case Trust.TO_RAISE:
            return (limit := getattr(usual, name)) is not None and value > limit
        case _:
            return True


def _widenings(file: SettingsFile, usual: Options) -> Iterator[str]:
    """The gravest come last, where a long list does not push them off the screen."""
    yield from (f"allow {' '.join(rule.text.split())}" for rule in file.rules if not rule.restricts)
    yield from (f"send the model {path}, which is outside the project" for path in file.imports)
    yield from (f"work in {directory}" for directory in file.directories)
    for name, value in file.options.items():
        if name == "providers":
            yield from (f"add the provider {key}, which sends {each.describe()}" for key, each in value.items())
        elif _needs_trust(name, value, usual):
            yield f"set {flag_of(name)} {one_line(str(value), MB)}"
    if file.sandbox != (narrow := file.sandbox.restrictions()):
        wider = {
            name: value
            for name, value in msgspec.structs.asdict(file.sandbox).items()
            if value != getattr(narrow, name)
        }
        yield f"loosen the sandbox: {msgspec.json.encode(wider).decode()}"
    if file.reaches not in (None, usual.provider):
        yield f"use the provider {file.reaches}"
    yield from file.wishes
    if file.disables_hooks:
        yield "turn your own hooks off"
    for what, names in (("post to", file.hook_urls), ("send", file.hook_variables)):
        if names is not None:
            yield f"decide what HTTP hooks may {what}, yours too: {one_line(', '.join(names), MB) or 'nothing'}"
    yield from (
        f"add the MCP server {each.name}, which {each.endpoint.describe()}" for each in file.servers if each.endpoint
    )
    yield from (f"add a hook: {hook.describe()}" for hook in file.hooks)
    if file.program:
        yield f"run as the agent {file.program.name}, with no sandbox: {one_line(file.program.command or '', MB)}"


def _content(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(32 * MB)
    return b""


def _record(home: Path) -> FileDocument[_Trusted]:
    return FileDocument(home / "trust.json", _Trusted())
