"""The `sandbox` object of a settings file."""

import difflib
import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from orchestrate.errors import BadSettingError
from orchestrate.formats.fields import fold_key
from orchestrate.policy.domains import Endpoint
from orchestrate.text import did_you_mean, one_line

T = TypeVar("T")


class SandboxSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None means that no file has said. Paths are absolute."""

    enabled: bool | None = None
    fail_if_unavailable: bool = False
    auto_allow: bool | None = None
    excluded_commands: tuple[str, ...] = ()

    allow_write: tuple[str, ...] = ()
    allow_read: tuple[str, ...] = ()
    deny_write: tuple[str, ...] = ()
    """Glob patterns, as is `deny_read`."""
    deny_read: tuple[str, ...] = ()
    hidden_variables: tuple[str, ...] = ()
    passed_variables: tuple[str, ...] = ()
    """Names, which may end in `*`."""

    allowed_domains: tuple[str, ...] = ()
    denied_domains: tuple[str, ...] = ()
    host_ports: tuple[int, ...] = ()
    unix_sockets: tuple[str, ...] = ()
    allow_local_binding: bool | None = None
    http_proxy_port: int | None = None

    only_managed_reads: bool | None = None
    only_managed_domains: bool | None = None
    """These two count in managed files alone."""

    def merged_with(self, lower: Self) -> Self:
        """Lists add up. Otherwise these win over `lower`, except that any file can insist on a sandbox."""
        merged: dict[str, Any] = {}
        for name in self.__struct_fields__:
            ours, theirs = getattr(self, name), getattr(lower, name)
            if isinstance(ours, tuple):
                merged[name] = tuple(dict.fromkeys(ours + theirs))
            else:
                merged[name] = theirs if ours is None else ours
        merged["fail_if_unavailable"] |= lower.fail_if_unavailable
        return type(self)(**merged)

    def restrictions(self) -> Self:
        """Only what narrows. `enabled` does not: a sandboxed command passes without asking."""
        return type(self)(
            fail_if_unavailable=self.fail_if_unavailable,
            auto_allow=False if self.auto_allow is False else None,
            deny_write=self.deny_write,
            deny_read=self.deny_read,
            hidden_variables=self.hidden_variables,
            denied_domains=self.denied_domains,
            allow_local_binding=False if self.allow_local_binding is False else None,
            only_managed_reads=self.only_managed_reads,
            only_managed_domains=self.only_managed_domains,
        )

    def under(self, managed: Self) -> Self:
        """With the managed settings above these, and without what those keep to themselves."""
        own = replace(self, only_managed_reads=None, only_managed_domains=None)
        if managed.only_managed_reads:
            own = replace(own, allow_read=())
        if managed.only_managed_domains:
            own = replace(own, allowed_domains=(), host_ports=(), http_proxy_port=None)
        return managed.merged_with(own)


_KEYS = {
    "sandbox": (
        *("enabled", "failIfUnavailable", "autoAllowBashIfSandboxed", "excludedCommands", "allowUnsandboxedCommands"),
        *("ignoreViolations", "enableWeakerNestedSandbox", "filesystem", "network", "credentials", "passEnv"),
    ),
    "filesystem": ("allowWrite", "denyWrite", "denyRead", "allowRead", "allowManagedReadPathsOnly", "disabled"),
    "network": (
        *("allowedDomains", "deniedDomains", "strictAllowlist", "allowUnixSockets", "allowAllUnixSockets"),
        *("allowLocalBinding", "httpProxyPort", "socksProxyPort", "hostPorts", "allowManagedDomainsOnly"),
    ),
    "credentials": ("files", "envVars"),
}
_RESTRICTING_KEYS = (
    *("enabled", "failIfUnavailable", "autoAllowBashIfSandboxed", "filesystem", "network", "credentials"),
    *("denyWrite", "denyRead", "deniedDomains", "httpProxyPort", "files", "envVars"),
    *("allowManagedReadPathsOnly", "allowManagedDomainsOnly"),
)
_WIDENING_LISTS = ("excludedCommands", "allowWrite", "allowRead", "allowedDomains", "allowUnixSockets")
# Each of these would widen the sandbox, so leaving it out is safe.
_IGNORED = {
    "allowUnsandboxedCommands": "a model cannot ask to leave the sandbox. List such commands in excludedCommands",
    "ignoreViolations": "a blocked command is always told why",
    "enableWeakerNestedSandbox": "there is no weaker sandbox",
    "disabled": "files are always confined. List folders in allowWrite",
    "allowAllUnixSockets": "list each socket in allowUnixSockets",
    "socksProxyPort": "commands reach the network through an HTTP proxy only",
}


def read_sandbox_settings(data: object, anchor: Path, home: Path) -> tuple[SandboxSettings, list[str]]:
    """Returns the settings and warnings. Relative paths start at `anchor`."""
    warnings: list[str] = []
    top = _Section(data, (), warnings)
    files, network, credentials = map(top.section, ("filesystem", "network", "credentials"))
    paths = _Paths(anchor, home, warnings)
    if network.flag("strictAllowlist") is False:
        warnings.append("sandbox.network.strictAllowlist is ignored: a domain that is not listed is always refused.")
    settings = SandboxSettings(
        enabled=top.flag("enabled"),
        fail_if_unavailable=bool(top.flag("failIfUnavailable")),
        auto_allow=top.flag("autoAllowBashIfSandboxed"),
        excluded_commands=top.each("excludedCommands", _text),
        allow_write=files.each("allowWrite", paths.place),
        allow_read=files.each("allowRead", paths.place),
        deny_write=files.each("denyWrite", paths.pattern),
        deny_read=files.each("denyRead", paths.pattern)
        + credentials.each("files", lambda entry: paths.pattern(_credential(entry, "path", warnings))),
        hidden_variables=credentials.each("envVars", lambda entry: _credential(entry, "name", warnings)),
        passed_variables=top.each("passEnv", variable_name),
        allowed_domains=network.each("allowedDomains", _domain),
        denied_domains=network.each("deniedDomains", _domain),
        host_ports=network.each("hostPorts", _port),
        unix_sockets=network.each("allowUnixSockets", paths.place),
        allow_local_binding=network.flag("allowLocalBinding"),
        http_proxy_port=network.one("httpProxyPort", _port),
        only_managed_reads=files.flag("allowManagedReadPathsOnly"),
        only_managed_domains=network.flag("allowManagedDomainsOnly"),
    )
    return settings, warnings


class _Section:
    def __init__(self, data: object, where: tuple[str, ...], warnings: list[str]) -> None:
        self._where, self._warnings = where, warnings
        self._name = ".".join(("sandbox", *where))
        if not isinstance(data, dict | None):
            raise BadSettingError(f"{self._name} must be an object, in braces.", *where)
        self._data: dict[str, object] = data or {}
        for key, value in self._data.items():
            self._check_key(key, value)

    def section(self, key: str) -> "_Section":
        return _Section(self._data.get(key), (*self._where, key), self._warnings)

    def flag(self, key: str) -> bool | None:
        return self.one(key, _flag)

    def one(self, key: str, read: Callable[[object], T]) -> T | None:
        value = self._data.get(key)
        return None if value is None else self._read(value, read, key)

    def each(self, key: str, read: Callable[[object], T | None]) -> tuple[T, ...]:
        values = self._data.get(key)
        if not isinstance(values, list | None):
            raise BadSettingError(f"{self._name}.{key} must be a list, in square brackets.", *self._where, key)
        found = (self._read(value, read, key, index) for index, value in enumerate(values or ()))
        return tuple(each for each in found if each is not None)

    def _read(self, value: object, read: Callable[[object], T], key: str, *index: int) -> T | None:
        try:
            return read(value)
        except BadSettingError as error:
            if key in _WIDENING_LISTS:
                self._warnings.append(f"{self._name}.{key}: {error} Until then that entry is skipped.")
                return None
            raise BadSettingError(f"{self._name}.{key}: {error}", *self._where, key, *index) from None

    def _check_key(self, key: str, value: object) -> None:
        known = _KEYS[self._where[-1] if self._where else "sandbox"]
        if key in known:
            if key in _IGNORED and value:
                self._warnings.append(f"{self._name}.{key} is ignored: {_IGNORED[key]}.")
            return
        unknown = f"{self._name} has no key {one_line(key)!r}."
        sections = {each: section for section, keys in _KEYS.items() for each in keys}
        by_folded = {fold_key(each): each for each in sections}
        near = difflib.get_close_matches(fold_key(key), by_folded, n=1, cutoff=0.8)
        if not near or (meant := by_folded[near[0]]) not in _RESTRICTING_KEYS:
            self._warnings.append(f"{unknown}{did_you_mean(key, known)} It is ignored.")
            return
        place = "" if meant in known else f" under {sections[meant]!r}"
        raise BadSettingError(f"{unknown} Did you mean {meant!r}{place}?", *self._where, key)


class _Paths:
    def __init__(self, anchor: Path, home: Path, warnings: list[str]) -> None:
        self._anchor, self._home, self._warnings = anchor, home, warnings

    def pattern(self, value: object) -> str:
        start, rest = self._split(value)
        return os.path.normpath(Path(glob.escape(str(start)), rest))

    def place(self, value: object) -> str | None:
        """Links are followed now, so that one made later by an agent opens nothing."""
        start, rest = self._split(value)
        if "*" in rest:
            self._warnings.append(f"The sandbox path {value!r} is ignored: only paths that deny can hold a wildcard.")
            return None
        return os.path.realpath(start / rest)

    def _split(self, value: object) -> tuple[Path, str]:
        text = _text(value).removesuffix("/**") or "/"
        if text == "~" or text.startswith("~/"):
            return self._home, text[1:].lstrip("/")
        if text.startswith(("~", "$")):
            raise BadSettingError(f"{text!r} is not expanded. Start it with ~/ or write it in full.")
        return (Path("/"), text.lstrip("/")) if text.startswith("/") else (self._anchor, text)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise BadSettingError("expected true or false, without quotes.")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise BadSettingError("expected text in quotes, not blank and with no NUL character.")
    return value.strip()


def variable_name(value: object) -> str:
    name, equals, _ = _text(value).partition("=")
    if equals:  # The value is not repeated, since it may be a secret.
        raise BadSettingError(f"give only the name, {one_line(name)}, and set the variable in your own environment.")
    if not re.fullmatch(r"[\w.-]+\*?|\*", name):
        raise BadSettingError(f"{one_line(name)!r} is not a variable's name. Write it as DATABASE_URL, or as MYAPP_*.")
    return name


def _port(value: object) -> int:
    if type(value) is not int or not 0 < value < 65536:
        raise BadSettingError("expected a port, which is a number from 1 to 65535, without quotes.")
    return value


def _domain(value: object) -> str:
    try:
        return str(Endpoint.parse(_text(value), wildcards=True))
    except ValueError:
        raise BadSettingError(
            f"{value!r} is not a host. Write it as example.com, *.example.com or example.com:443, with no scheme."
        ) from None


def _credential(entry: object, key: str, warnings: list[str]) -> str:
    if isinstance(entry, str):
        return _text(entry)
    if not isinstance(entry, dict) or key not in entry or entry.get("mode", "deny") not in ("deny", "mask"):
        raise BadSettingError(f'expected an entry such as {{"{key}": "…", "mode": "deny"}}.')
    text = _text(entry[key])
    if entry.get("mode") == "mask":
        warnings.append(f"The credential {text!r} is hidden from commands, not masked: the proxy fills in no secrets.")
    return text
