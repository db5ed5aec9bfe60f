"""Takes the credentials out of a tool's settings. The rest, such as the address of a mirror, a build needs."""

import re
from collections.abc import Container

from orchestrate.worktrees.drivers import holds_password

_WORDS = r"token|secret|passw(?:or)?d|passphrase|credentials?|auth(?:ident)?|key|extraheader|pass|pat"
# A setting's name ends in one of the words. But Bundler and Poetry name a login after its host.
_SECRET = re.compile(
    rf"(?i:(?:(?<![a-z])(?:{_WORDS})|token|password|secret|apikey)|(?-i:[a-z](?:Key|AuthIdent)))[\"']?\s*(?:=|:\s| \")"
    r"|^\s*BUNDLE_(?!MIRROR__|BUILD__|GEM__)\w*__|^\w*_(?:TOKEN|PASSWORD|SECRET)_\w*="
)
_LOGIN = re.compile(r"(?i)(https?://|://(?=[^/\s\"'@]*:))[^/\s\"']+@")  # In `ssh://git@`, the name is no secret.
_TOKEN_IN_ADDRESS = re.compile(r"(https?://[^/\s]+)/t/[\w-]+(?=/)")  # As conda writes one.
_SETTING = re.compile(r"(?:.*\\[ \t\r]*\n)*.*\n?")  # A backslash carries a line on to the next.
_REFERENCE = re.compile(r"""\s*[^\s=]+\s*[=:]\s*["']?\$\{(\w+)\}["']?\s*""")
_GIT_COMMAND = re.compile(r"(?is)(\s*(?:\[[^\n]*?\]\s*)?(clean|smudge|process|textconv|driver)\s*=)(.*)")
_IN_ITS_PLACE = {"process": "", "driver": "false"}
_XML_SECRET = re.compile(r"<(password|passphrase|privateKey|httpHeaders)>.*?</\1>", re.DOTALL)


def holds_secret(setting: str) -> bool:
    return _SECRET.search(setting) is not None


def without_logins(text: str) -> str:
    return _TOKEN_IN_ADDRESS.sub(r"\1", _LOGIN.sub(r"\1", text))


def redacted(text: str, variables: Container[str] = ()) -> str:
    """For files with one setting on a line, and for Maven's XML. One that only names one of `variables` stays."""

    def is_safe(setting: str) -> bool:
        reference = _REFERENCE.fullmatch(setting)
        return setting.startswith("[") or not holds_secret(setting) or bool(reference and reference[1] in variables)

    if text.lstrip().startswith("<"):
        return without_logins(_XML_SECRET.sub("", text))
    return "".join(filter(is_safe, map(_without_password, _SETTING.findall(without_logins(text)))))


def _without_password(setting: str) -> str:
    """For the command of a git filter or driver. It is replaced, since git stops if a required one has none."""
    if (found := _GIT_COMMAND.fullmatch(setting)) and holds_password(found[3]):
        return f"{found[1]} {_IN_ITS_PLACE.get(found[2].lower(), 'cat')}\n"
    return setting
