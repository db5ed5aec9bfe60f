"""Takes the credentials out of a tool's settings. The rest, such as the address of a mirror, a build needs."""

import re

_WORDS = r"token|secret|passw(?:or)?d|passphrase|credentials?|auth(?:ident)?|key|extraheader|pass|pat"
# A setting's name ends in one of the words. But Bundler and Poetry name a login after its host.
_SECRET = re.compile(
    rf"(?i:(?:(?<![a-z])(?:{_WORDS})|token|password|secret|apikey)|(?-i:[a-z](?:Key|AuthIdent)))[\"']?\s*(?:=|:\s| \")"
    r"|^\s*BUNDLE_(?!MIRROR__|BUILD__|GEM__)\w*__|^\w*_(?:TOKEN|PASSWORD|SECRET)_\w*="
)
_LOGIN = re.compile(r"(?i)(https?://)[^/\s\"']+@")
_TOKEN_IN_ADDRESS = re.compile(r"(https?://[^/\s]+)/t/[\w-]+(?=/)")  # As conda writes one.
_XML_SECRET = re.compile(r"<(password|passphrase|privateKey|httpHeaders)>.*?</\1>", re.DOTALL)


def holds_secret(setting: str) -> bool:
    return _SECRET.search(setting) is not None


def without_logins(text: str) -> str:
    return _TOKEN_IN_ADDRESS.sub(r"\1", _LOGIN.sub(r"\1", text))


def redacted(text: str) -> str:
    """For files with one setting on a line, and for Maven's XML."""
    if text.lstrip().startswith("<"):
        return without_logins(_XML_SECRET.sub("", text))
    kept, is_secret = [], False
    for line in without_logins(text).splitlines(keepends=True):
        if not (is_secret := is_secret or (holds_secret(line) and not line.startswith("["))):
            kept.append(line)
        is_secret = is_secret and line.rstrip().endswith("\\")
    return "".join(kept)
