"""Reads the `hooks` object of a settings file or an agent definition, in Claude Code's format."""

import difflib
import json
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from orchestrate.errors import BadSettingError
from orchestrate.formats.fields import describe_value, fold_key
from orchestrate.policy.hooks.events import EVENTS, HookEvent
from orchestrate.policy.hooks.hook import Command, Function, Handler, Hook, Http, McpTool, Prompt
from orchestrate.policy.hooks.matcher import check_condition, check_matcher, names_in
from orchestrate.text import did_you_mean, one_line, well_formed

_MAX_TIMEOUT = 86_400
_COMMON_KEYS = ("type", "timeout", "if", "async", "asyncRewake", "onFailure", "statusMessage", "once")
_KEYS_BY_TYPE = {
    "command": ("command", "args", "shell"),
    "http": ("url", "headers", "allowedEnvVars"),
    "prompt": ("prompt", "model"),
    "agent": ("prompt", "model"),
    "mcp_tool": ("server", "tool", "input"),
}
_SECONDS_BY_TYPE = {"command": 600, "http": 600, "prompt": 30, "agent": 60, "mcp_tool": 60}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FAILS_CLOSED = re.compile(r'"on[ _-]?fa\w*": (?!null|"continue")', re.IGNORECASE)
"""In JSON. It also finds an `onFailure` that is misspelt or misplaced."""

Where = tuple[str | int, ...]
Key = TypeVar("Key", bound=str)


class _PowerShellError(BadSettingError):
    """The hook is sound, but was written for Windows."""


def read_hooks(
    data: object, source: str, place: Callable[..., str] | None = None
) -> tuple[tuple[Hook, ...], list[str]]:
    """The hooks, and warnings. A broken entry is skipped, unless it may be a guard: that raises BadSettingError.

    `place` names the line that some keys and positions lead to.
    """
    reader = _Reader(source, place)
    hooks = tuple(reader.events(data)) if data is not None else ()
    return hooks, list(dict.fromkeys(reader.warnings))


def function_hook(event: HookEvent, function: Function, fields: dict[str, object]) -> Hook:
    """For the Python API. It is written for this program, so what earns a file a warning is an error."""
    if event not in EVENTS:
        raise BadSettingError(f"there is no event {event!r}.{did_you_mean(str(event), EVENTS)}")
    reader, entry = _Reader("hooks="), _Object(fields, ())
    matcher, seconds = reader.matcher(event, entry), _timeout(entry) or EVENTS[event].seconds
    if reader.warnings:
        raise BadSettingError(reader.warnings[0].removeprefix("hooks=: "))
    return Hook(event, matcher, function, "hooks=", seconds, fails_closed=_fails_closed(entry))


@dataclass(frozen=True)
class _Object:
    """A JSON object whose keys are found in any letter case. A null is the same as no value."""

    written: dict[str, object]
    where: Where

    @classmethod
    def of(cls, data: object, where: Where, example: str) -> "_Object":
        if not isinstance(data, dict):
            raise BadSettingError(f"expected an object such as {example}, found {describe_value(data)}.", *where)
        spellings: dict[str, str] = {}
        for key in data:
            if (first := spellings.setdefault(fold_key(key), key)) != key:
                raise BadSettingError(f"{first!r} and {key!r} are the same key. Keep one.", *where, key)
        return cls(data, where)

    def spelling(self, key: str) -> str:
        return next((each for each in self.written if fold_key(each) == fold_key(key)), key)

    def bad(self, key: str, problem: str) -> BadSettingError:
        place = [self.spelling(key)] if self.spelling(key) in self.written else []
        return BadSettingError(problem, *self.where, *place)

    def get(self, key: str, kind: type | tuple[type, ...], expected: str) -> Any:
        value = self.written.get(self.spelling(key))
        if value is not None and (not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool)):
            raise self.bad(key, f"{key!r} must be {expected}, not {describe_value(value)}.")
        return value

    def flag(self, key: str) -> bool:
        return bool(self.get(key, bool, "true or false"))

    def text(self, key: str) -> str:
        return self._clean(key, self.get(key, str, "text in quotes") or "").strip()

    def required(self, key: str) -> str:
        if not (text := self.text(key)):
            raise self.bad(key, f"this hook has no {key!r}. Add one, or remove the hook.")
        return text

    def texts(self, key: str) -> tuple[str, ...] | None:
        if (values := self.get(key, list, "a list of texts")) is None:
            return None
        if not all(isinstance(value, str) for value in values):
            raise self.bad(key, f"each item of {key!r} must be text in quotes.")
        return tuple(self._clean(key, value) for value in values)

    def _clean(self, key: str, text: str) -> str:
        if "\0" in text or well_formed(text) != text:
            raise self.bad(key, f"{key!r} holds a NUL or half of a surrogate pair. Remove it.")
        return text


class _Reader:
    def __init__(self, source: str, place: Callable[..., str] | None = None) -> None:
        self._source = source
        self._place = place or (lambda *where: f"{source}: {'.'.join(map(str, ('hooks', *where)))}")
        self.warnings: list[str] = []

    def events(self, data: object) -> Iterator[Hook]:
        by_event = _Object.of(data, (), '{"PreToolUse": [...]}')
        for key, groups in by_event.written.items():
            with self._skipping(_nearest(key, EVENTS), groups):
                self._check_keys(_Object({key: groups}, ()), EVENTS, "event")
        for event in EVENTS:
            with self._skipping(event, by_event.written.get(by_event.spelling(event))):
                yield from self._event(event, by_event)

    def _event(self, event: HookEvent, by_event: _Object) -> Iterator[Hook]:
        groups = by_event.get(event, list, 'a list such as [{"matcher": "...", "hooks": [...]}]') or []
        if groups and EVENTS[event].caveat:
            self._warn(f"{event} hooks {EVENTS[event].caveat}.")
        for position, group in enumerate(groups):
            with self._skipping(event, group):
                yield from self._group(event, group, (by_event.spelling(event), position))

    @contextmanager
    def _skipping(self, event: HookEvent | None, data: object) -> Iterator[None]:
        try:
            yield
        except BadSettingError as error:
            is_async = isinstance(data, dict) and data.get("async") is True
            # Without PowerShell such a hook guards nothing in Claude Code either, and the user may not own the file.
            could_run = not isinstance(error, _PowerShellError) or shutil.which("pwsh")
            is_guard = event and EVENTS[event].is_guard and not is_async and could_run
            if is_guard or _FAILS_CLOSED.search(json.dumps(data, default=str)):
                raise
            self.warnings.append(f"{self._place(*error.where)}: this {event} hook is skipped: {error}")

    def _group(self, event: HookEvent, data: object, where: Where) -> Iterator[Hook]:
        group = _Object.of(data, where, '{"matcher": "Bash", "hooks": [...]}')
        self._check_keys(group, ("matcher", "hooks", "description"), "key")
        if (handlers := group.get("hooks", list, "a list of handlers")) is None:
            raise group.bad("hooks", 'the handlers go in a list: {"hooks": [{"type": "command", "command": "..."}]}.')
        matcher = self.matcher(event, group)
        for position, each in enumerate(handlers):
            with self._skipping(event, each):
                place = (*where, group.spelling("hooks"), position)
                if hook := self._hook(event, matcher, _Object.of(each, place, '{"type": "command", "command": ...}')):
                    yield hook

    def matcher(self, event: HookEvent, group: _Object) -> str:
        matcher = "" if (written := group.text("matcher")) == "*" else written
        if matcher and not EVENTS[event].subject:
            self._warn(f"{event} has nothing to match, so the matcher {matcher!r} has no effect.")
            return ""
        if event == "FileChanged" and not names_in(matcher):
            self._warn("a FileChanged hook watches only the files that a matcher names, such as .env|package.json.")
        if problem := check_matcher(event, matcher):
            raise group.bad("matcher", f"bad matcher {one_line(matcher)!r}: {problem}")
        if EVENTS[event].is_about_a_call and re.fullmatch(r"[A-Z]\w+\(.*[ *:/].*\)", matcher):
            self._warn(f"the matcher {matcher!r} is compared with the tool's name alone. A rule belongs in `if`.")
        return matcher

    def _hook(self, event: HookEvent, matcher: str, entry: _Object) -> Hook | None:
        kind = entry.required("type").lower()
        if kind not in _KEYS_BY_TYPE:
            hint = did_you_mean(kind, _KEYS_BY_TYPE) or f" Use one of {', '.join(_KEYS_BY_TYPE)}."
            raise entry.bad("type", f"{one_line(kind)!r} is not a type of hook.{hint}")
        self._check_keys(entry, (*_COMMON_KEYS, *_KEYS_BY_TYPE[kind], "description"), "key")
        hook = Hook(
            event,
            matcher,
            _handler(kind, entry),
            self._source,
            timeout=_timeout(entry) or min(_SECONDS_BY_TYPE[kind], EVENTS[event].seconds),
            condition=_condition(entry),
            in_background=entry.flag("async") | entry.flag("asyncRewake"),
            fails_closed=_fails_closed(entry),
            status_message=entry.text("statusMessage"),
        )
        if hook.in_background and hook.fails_closed:
            raise entry.bad("onFailure", "nothing waits for an async hook, so it cannot block. Remove one of the two.")
        if hook.fails_closed and not EVENTS[event].can_block:
            self._warn(f"{event} cannot be blocked, so `onFailure` changes nothing there.")
        if entry.flag("asyncRewake"):
            self._warn("`asyncRewake` counts as `async`: the hook's output waits for the agent's next step.")
        if entry.flag("once"):
            self._warn("`once` is for the hooks of skills. This hook runs every time.")
        if isinstance(hook.handler, Prompt) and not EVENTS[event].can_block:
            self._warn(
                f"the {kind} hook for {event} never runs: a model can only refuse, and {event} takes no refusal."
            )
            return None
        if hook.condition and not EVENTS[event].is_about_a_call:
            self._warn(f"the {event} hook with `if` never runs, since {event} is not about a tool call.")
            return None
        return hook

    def _check_keys(self, entry: _Object, known: Collection[str], noun: str) -> None:
        """A misspelt key could turn a guard off without a sign, so only one that resembles none of ours may stay."""
        for key in entry.written:
            if (near := _nearest(key, known)) is None:
                self._warn(f"the {noun} {one_line(key)!r} in `hooks` is not known here, and has no effect.")
            elif fold_key(near) != fold_key(key):
                raise entry.bad(key, f"unknown {noun} {one_line(key)!r}. Did you mean {near!r}?")

    def _warn(self, text: str) -> None:
        self.warnings.append(f"{self._source}: {text}")


def _nearest(key: str, known: Collection[Key]) -> Key | None:
    by_folded = {fold_key(each): each for each in known}
    if fold_key(key) in by_folded:
        return by_folded[fold_key(key)]
    return next((by_folded[each] for each in difflib.get_close_matches(fold_key(key), by_folded, 1, 0.85)), None)


def _handler(kind: str, entry: _Object) -> Handler:
    if kind == "http":
        return Http(_url(entry), _headers(entry), entry.texts("allowedEnvVars") or ())
    if kind == "mcp_tool":
        given = json.dumps(entry.get("input", dict, "an object") or {})
        return McpTool(entry.required("server"), entry.required("tool"), given)
    if kind != "command":
        return Prompt(entry.required("prompt"), entry.text("model") or None, investigates=kind == "agent")
    if (shell := entry.text("shell").lower()) not in ("", "bash"):
        error = entry.bad("shell", "hooks run in bash. For another shell, name it in `command` and use `args`.")
        raise _PowerShellError(str(error), *error.where) if shell in ("powershell", "pwsh") else error
    return Command(entry.required("command"), entry.texts("args"))


def _url(entry: _Object) -> str:
    url = entry.required("url")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise entry.bad("url", f"{one_line(url)!r} is not an address such as http://localhost:8080/hook.")
    return url


def _headers(entry: _Object) -> tuple[tuple[str, str], ...]:
    headers = entry.get("headers", dict, "an object") or {}
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and isinstance(value, str) and value.isprintable()):
            raise entry.bad("headers", f"the header {one_line(name)!r} needs a plain name, and one line of text.")
    return tuple(headers.items())


def _condition(entry: _Object) -> str | None:
    if (condition := entry.text("if")) and (problem := check_condition(condition)):
        raise entry.bad("if", problem)
    return condition or None


def _timeout(entry: _Object) -> float | None:
    seconds = entry.get("timeout", (int, float), "a number of seconds")
    if seconds is not None and not seconds > 0:
        raise entry.bad("timeout", "'timeout' must be a number of seconds above 0.")
    return seconds and float(min(seconds, _MAX_TIMEOUT))


def _fails_closed(entry: _Object) -> bool:
    choice = entry.text("onFailure").lower()
    if choice not in ("", "block", "continue"):
        raise entry.bad("onFailure", f'\'onFailure\' must be "block" or "continue", not {one_line(choice)!r}.')
    return choice == "block"
