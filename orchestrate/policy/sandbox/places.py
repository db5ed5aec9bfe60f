"""Where systems and tools keep personal files, secrets and sockets."""

import os
import pwd
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrate.store.files import real_path

TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")

_CREDENTIALS_IN_HOME = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".git-credential-cache", ".password-store", ".Xauthority"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".vault-token", ".terraform.d/credentials.tfrc.json"),
    *(".pypirc", ".gem/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".pgpass", ".my.cnf"),
    *(".pg_service.conf", ".postgresql"),
    *(".claude", ".claude.json", ".claude.json.backup", ".codex", ".gemini", ".orchestrate"),
    *(".bash_history", ".zsh_history", ".local/share/fish", ".local/share/keyrings", ".mozilla"),
    *("Library/Keychains", "Library/Cookies", "Library/Application Support/Google/Chrome"),
)
_CREDENTIALS_IN_CONFIG = (
    *("anthropic", "gh", "hub", "glab-cli", "github-copilot", "git/credentials", "gcloud", "op", "rclone"),
    *("containers/auth.json", "sops", "pypoetry/auth.toml", "google-chrome", "chromium"),
)
_CREDENTIALS_OF_SYSTEM = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private")
_NAMING_CREDENTIALS = (
    *("ANTHROPIC_CONFIG_DIR", "ANTHROPIC_IDENTITY_TOKEN_FILE", "CLAUDE_CONFIG_DIR", "GH_CONFIG_DIR", "GNUPGHOME"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR", "KUBECONFIG", "DOCKER_CONFIG", "NETRC", "XAUTHORITY"),
    *("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY"),
)
_SHELL_START_UP = (
    *(".profile", ".bash_profile", ".bash_login", ".bashrc"),
    *(".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish"),
)
_HOMES_AND_DRIVES = ("/home", "/Users", "/media", "/mnt", "/Volumes")
_SYSTEM_FOLDERS = ("/", "/etc", "/opt", "/usr", "/usr/local", "/usr/lib", "/usr/share", "/var", "/var/lib")


def home_of(environment: Mapping[str, str]) -> Path:
    return real_path(environment.get("HOME") or Path.home())


def links_on_the_way(paths: Iterable[Path]) -> set[Path]:
    """Every link that is followed in opening one of the paths, by where it really lies."""
    found: set[Path] = set()
    pending = [path for path in paths if real_path(path) != path]
    while pending:
        for each in filter(os.path.islink, (path := pending.pop(), *path.parents)):
            if (link := real_path(each.parent) / each.name) not in found:
                found.add(link)
                pending.append(link.parent / link.readlink())
    return found


def links_towards(paths: Sequence[Path], folder: Path) -> list[Path]:
    """The links in `folder` that lead to one of the paths, or to a folder above it."""
    with suppress(OSError), os.scandir(folder) as entries:
        links = {Path(entry.path): real_path(entry.path) for entry in entries if entry.is_symlink()}
        return [link for link, target in links.items() if any(path.is_relative_to(target) for path in paths)]
    return []


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this does not fail on a folder that the user may not enter."""
    return os.access(path, os.F_OK)


def config_folders(environment: Mapping[str, str]) -> list[Path]:
    return [home_of(environment) / ".config", *named_by(environment, "XDG_CONFIG_HOME")]


def personal_folders(environment: Mapping[str, str], project: Path) -> set[Path]:
    """Homes and drives, and the folder in which the project lies among the user's others."""
    folders = [home_of(environment), project.parent, *map(Path, _HOMES_AND_DRIVES)]
    folders += named_by(environment, "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
    with suppress(KeyError):
        folders.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return {real_path(folder) for folder in folders} - {
        real_path(folder) for folder in (*_SYSTEM_FOLDERS, "/bin", "/usr/sbin")
    }


def credentials(environment: Mapping[str, str], secrets: list[str]) -> Iterator[Path]:
    """Files that stay hidden even if the home is shown: credentials, and start-up files that set one of `secrets`."""
    home = home_of(environment)
    yield from (home / name for name in _CREDENTIALS_IN_HOME)
    for config in config_folders(environment):
        yield from (config / name for name in _CREDENTIALS_IN_CONFIG)
    yield from map(Path, _CREDENTIALS_OF_SYSTEM)
    yield from named_by(environment, *_NAMING_CREDENTIALS)
    for cargo in named_by(environment, "CARGO_HOME"):
        yield from (cargo / "credentials", cargo / "credentials.toml")
    for name in _SHELL_START_UP if secrets else ():
        text = _start_of(home / name)
        if any(os.fsencode(secret) in text for secret in secrets):
            yield home / name


def start_up_files(environment: Mapping[str, str]) -> Iterator[Path]:
    """Shell and git settings. Writing one would run a command at the user's next login or git call."""
    paths = (home_of(environment) / name for name in (*_SHELL_START_UP, ".gitconfig", ".config/git"))
    return (path for path in paths if exists(path))


def caches(environment: Mapping[str, str]) -> Iterator[Path]:
    for folder in (home_of(environment) / ".cache", *named_by(environment, "XDG_CACHE_HOME")):
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)  # As any tool would. A folder can be covered only if it is there.
            yield folder


def runtime_folders(environment: Mapping[str, str]) -> Iterator[Path]:
    """Where daemons listen."""
    folders = (Path("/run"), Path("/var/run"), *named_by(environment, "XDG_RUNTIME_DIR"))
    return (real_path(folder) for folder in folders if exists(folder))


def programs_we_run(environment: Mapping[str, str]) -> Iterator[Path]:
    """This program, its interpreter, and the folders in which it looks for git and the like."""
    folders = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2], *named_by(environment, "PATH"))
    return (folder for folder in folders if exists(folder))


def listening_sockets() -> set[Path]:
    """The sockets in the file system that processes outside every sandbox have bound. Linux only."""
    try:
        lines = Path("/proc/net/unix").read_bytes().split(b"\n")[1:]
    except OSError:
        return set()
    names = {fields[7] for line in lines if len(fields := line.split(None, 7)) == 8 and fields[7].startswith(b"/")}
    found = set()
    for path in (Path(os.fsdecode(name)) for name in names):
        with suppress(OSError):
            # Some, like ssh, bind under one name and then rename the socket.
            candidates = [path] if path.exists() else path.parent.iterdir()
            found |= {real_path(each) for each in candidates if stat.S_ISSOCK(each.lstat().st_mode)}
    return found


def listening_ports() -> set[int]:
    """The TCP ports on which processes outside every sandbox listen. Linux only."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
    return ports


def named_by(environment: Mapping[str, str], *variables: str) -> Iterator[Path]:
    entries = (entry for name in variables for entry in environment.get(name, "").split(os.pathsep))
    return (Path(os.path.normpath(entry)) for entry in entries if entry.startswith("/"))


def _start_of(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1 << 20)
    return b""
