"""Decides from git's message whether a failed push or fetch is worth retrying. Its exit codes do not say."""

import re
from enum import Enum, auto

from orchestrate.store.files import StoreError
from orchestrate.text import one_line, printable


class Cause(Enum):
    REFUSAL = auto()
    LOCK = auto()
    OUTAGE = auto()
    UNKNOWN = auto()


_DENIED = (
    *("permission denied", "permission to .*denied", "authentication (failed|required)", "(error:|http) 40[137]"),
    *("could not read (username|password)", "host key verification failed", "authorization error"),
)
_DECLINED = (
    *("hook declined", "denying ", "deletion prohibited", "shallow update not allowed", "exists; cannot create"),
    *("not our ref", "unadvertised object", "does not support", "mismatched algorithms", "dubious ownership"),
    *("certificate (problem|verif|signed)", "transport '.*' not allowed", "read.only", "not allowed to", "not enabled"),
    *("exceeds maximum", "http 413", "no space left", "quota exceeded", "ssh: (command )?not found"),
)
_LOCKED = ("file exists", "cannot (lock|update) ref", "failed to (update ref|delete|lock)", "incorrect old value")
_DAMAGED = ("bad (tree )?object", "unable to read [0-9a-f]{40}", "is corrupt")
_OUT_OF_REACH = (
    *("could not read from remote", "does not appear to be a git repository", "repository +not (found|exported)"),
    *("unable to (access|connect|look up)", "connection (refused|reset|closed)", "timed out", "timeout"),
    *("hung up", "early eof", "unexpected (disconnect|eof)", "broken pipe", "rpc failed", "no such (host|repository)"),
    *("dial tcp", "server error", "rate limit"),
)
# In this order, since a remote that refuses also hangs up.
_SIGNS = (
    ((*_DENIED, *_DECLINED), Cause.REFUSAL),
    (_LOCKED, Cause.LOCK),
    (_DAMAGED, Cause.UNKNOWN),
    (_OUT_OF_REACH, Cause.OUTAGE),
)
_FIXES = (
    (_DENIED, "Give git access with an ssh key or a credential helper, in your global git configuration."),
    (("shallow update",), "Your checkout is shallow, and the remote lacks its history. Type: git fetch --unshallow"),
    (("denying non-fast",), "In that repository, type: git config receive.denyNonFastForwards false"),
    (("hash algorithm", "mismatched algorithms"), "Use a remote with the same --object-format as your repository."),
    (_DAMAGED, "Check both repositories with git fsck. A partial clone needs a remote that has its history."),
)
_USUAL_FIX = "A run has to create, force-push and delete branches under orchestrate/ there."

_CHATTER = re.compile(
    r"(remote: )?(\w+ (LFS )?objects:|Resolving deltas|Total \d|Delta compression|Checking connectivity|hint:)"
    r"|To |From |Done$|[*+=-]?\t|\* |Please make sure|and the repository|error: failed to push|fetch: "
    r"|.*(negotiat|expected 'acknowledgments'|wait-for-done|deleting a non-existent ref)"
)
_REJECTED_REF = re.compile(r"^!\t\S+\t")  # The reason follows, and is mostly the same for each.
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")  # The user's `insteadOf` may have put a token there.
_NAME = re.compile(r"\S*(/|\w\.\w)\S*")


class RefusedError(StoreError):
    """The remote said no, and would say so again."""

    def __init__(self, url: str, said: str) -> None:
        fix = next((fix for signs, fix in _FIXES if mentions(said, *signs)), _USUAL_FIX)
        super().__init__(f"The git remote {url} refused: {one_line(said, 600).rstrip('.')}. {fix}")
        self.said = said


def complaint_in(output: str) -> str:
    lines = (_REJECTED_REF.sub("", line).strip(" ") for line in re.split(r"[\r\n]", output))
    said = " ".join(dict.fromkeys(line for line in lines if line and not _CHATTER.match(line)))
    return printable(_USER_IN_URL.sub("", said))


def cause_of(said: str) -> Cause:
    return next((cause for signs, cause in _SIGNS if mentions(said, *signs)), Cause.UNKNOWN)


def mentions(said: str, *patterns: str) -> bool:
    """Paths, hosts and branches do not count: a task may well be called `read-only`."""
    return bool(re.search("|".join(patterns), _NAME.sub("", said), re.IGNORECASE))
