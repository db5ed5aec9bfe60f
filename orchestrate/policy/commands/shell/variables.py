"""Which variables may be shown, and which may be set, without consequence."""

import re

_PUBLIC = re.compile(
    r"HOME|PWD|OLDPWD|PATH|USER|LOGNAME|SHELL|LANG|TERM|TMPDIR|VIRTUAL_ENV|RANDOM"
    r"|PIPESTATUS\[.+\]|[0-9]+|[?$!#@*-]"
)
_SAFE = re.compile(
    r"LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLUMNS|LINES|NO_COLOR|FORCE_COLOR|CLICOLOR|CI|NODE_ENV|RUST_BACKTRACE|RUST_LOG"
    r"|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|PYTHONHASHSEED|CGO_ENABLED|GOOS|GOARCH|GIT_OPTIONAL_LOCKS"
)
_SAFE_VALUE = re.compile(r"[\w.,=+-]*|[A-Z][a-z]+/\w+", re.ASCII)
_CHOOSES_CODE = re.compile(
    r"PATH|CDPATH|ENV|IFS|HOME|SHELL|SHELLOPTS|PS4|PROMPT_COMMAND|GCONV_PATH|NODE_OPTIONS|PERL5OPT|RUBYOPT"
    r"|(LD|DYLD|BASH|GIT_CONFIG).*|GIT_(EXEC_PATH|EXTERNAL_DIFF|SSH|SSH_COMMAND)"
)
_LOCAL = re.compile(r"(?!.*_proxy$|npm_|histchars$|auto_resume$)_*[a-z][A-Za-z0-9_]*")


def is_public(name: str) -> bool:
    """Any other variable of the environment may hold a secret."""
    return bool(_PUBLIC.fullmatch(name))


def is_safe(name: str, value: str | None) -> bool:
    """Whether a program does the same work with this in its environment."""
    if name in ("PAGER", "GIT_PAGER"):
        return value in ("", "cat")
    return value is not None and bool(_SAFE.fullmatch(name) and _SAFE_VALUE.fullmatch(value))


def chooses_code(name: str) -> bool:
    """Whether setting it changes which code a command's name stands for."""
    return bool(_CHOOSES_CODE.fullmatch(name))


def is_local(name: str) -> bool:
    """Whether it is the script's own by convention. Setting an exported variable changes later programs too."""
    return bool(_LOCAL.fullmatch(name))
