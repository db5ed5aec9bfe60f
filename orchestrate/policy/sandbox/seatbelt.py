"""The sandbox on macOS: a view, turned into a Seatbelt profile. Only its text is tested."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from orchestrate.policy.sandbox.view import View, Visibility

PROGRAM = "/usr/bin/sandbox-exec"

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.logd"))
(allow file-read*)
(allow file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx")
  (literal "/dev/dtracehelper") (subpath "/dev/fd"))"""
_OPEN_NETWORK = """\
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))"""
_RULES = {
    Visibility.WRITABLE: "(allow file-read* file-write* {0})",
    Visibility.READ_ONLY: "(allow file-read* {0})\n(deny file-write* {0})",
    Visibility.HIDDEN: "(deny file-read* file-write* {0})",
}


def own_folder_name(scratch: Path) -> str:
    """For DIRHELPER_USER_DIR_SUFFIX, which moves a process's folders in /var/folders into subfolders of that name.

    Apple's tools and the JVM use those whatever TMPDIR says. Opening them whole would let a command poison the caches
    of programs outside the sandbox.
    """
    return f"orchestrate-{hashlib.sha256(bytes(scratch)).hexdigest()[:16]}"


def seatbelt_prefix(
    view: View,
    *,
    scratch: Path,
    sockets: Sequence[Path],
    ports: Sequence[int] | None,
    any_local_port: bool,
    has_logins: bool = False,
) -> list[str]:
    """The words before a command. `ports` are those of the host that it may reach; None opens the network.

    Paths go in as parameters, so no file name can be read as a rule. Of two rules that match, the later one wins.
    """
    parameters: dict[Path, str] = {}

    def named(kind: str, path: Path) -> str:
        name = parameters.setdefault(path, f"PATH_{len(parameters)}")
        return f'({kind} (param "{name}"))'

    own = f'(regex #"^/private/var/folders/[^/]+/[^/]+/[TC0]/{own_folder_name(scratch)}(/|$)")'
    lines = [_BASE, _RULES[Visibility.WRITABLE].format(own)]
    lines += [_RULES[grant.visibility].format(named("subpath", grant.path)) for grant in view.grants]
    shown = (grant.path for grant in view.grants if grant.visibility is not Visibility.HIDDEN)
    ways_in = {folder for path in shown for folder in path.parents if view.visibility(folder) is Visibility.HIDDEN}
    lines += [f"(allow file-read-metadata {named('literal', folder)})" for folder in sorted(ways_in)]
    lines += [f"(deny file-write-unlink {named('literal', path)})" for path in (*view.pinned(), *view.reserved)]
    lines += ["(allow system-socket (socket-domain AF_UNIX))"]
    lines += [f"(allow network-bind network-outbound {named('subpath', path)})" for path in sockets]
    lines += ['(allow network-bind network-inbound (local ip "localhost:*"))']
    if ports is None:
        lines += [_OPEN_NETWORK, *(["(allow mach-lookup)"] if has_logins else [])]  # A login is kept in the keychain.
    else:
        reachable = ["*"] if any_local_port else [str(port) for port in ports]
        lines += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in reachable]
    definitions = [word for path, name in parameters.items() for word in ("-D", f"{name}={path}")]
    return [PROGRAM, "-p", "\n".join(lines), *definitions, "--"]
