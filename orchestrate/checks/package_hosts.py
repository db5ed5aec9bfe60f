"""The hosts that agents' installs and set-ups may reach. They are learnt from the user's own commit and settings."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from orchestrate.policy.domains import Endpoint
from orchestrate.policy.sandbox.toolchains import package_settings
from orchestrate.store.files import write_atomically
from orchestrate.store.locks import Mutex
from orchestrate.worktrees.git import Git

_ADDRESS = re.compile(r"https?://[^\s\"'<>,|;)\]}]+")
# A proxy leads anywhere, and the addresses in comments and XML headers are not for downloads.
_NO_DOWNLOAD = re.compile(r"^\s*[#;]|(?<!go)proxy|xmlns|schemaLocation|\.xsd|<!--|publish", re.IGNORECASE)
_NAMING_HOSTS = re.compile(r"GOPROXY|(PIP|UV|NPM|YARN|CARGO|POETRY|COREPACK|BUN)_.*(INDEX|REGISTRY|LINKS|URL).*", re.I)
# For each kind of file, the lines that say where to download from. Others link to home pages and sponsors.
_DOWNLOAD_LINES = {
    "package-lock.json npm-shrinkwrap.json": '"resolved":',
    "yarn.lock pnpm-lock.yaml": "resolved |resolution:|tarball:",
    "uv.lock poetry.lock pdm.lock pylock.toml pyproject.toml Pipfile": "(url|registry|git) *=",
    "Cargo.lock Gemfile.lock": r'source = "(sparse|git)\+|remote:',
    "*requirements*.txt requirements/*.txt .npmrc .yarnrc .yarnrc.yml uv.toml .cargo/config.toml bun.lock": "://",
}
_OF_PIP = """
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
index = create_command("install").parse_args([])[0].index_url
print(index, "https://" + PyPI.file_storage_domain if index == PyPI.simple_url else "")
"""
# A manager's default is in no file, and a project with no dependencies yet does not use it.
_QUESTIONS = {
    "package.json": "npm config get registry 2>/dev/null || pnpm config get registry",
    "pyproject.toml setup.py *requirements*.txt": f"python3 -c {shlex.quote(_OF_PIP)}",
    "uv.lock": "uv help add 2>/dev/null | grep 'by default: <'",
    "go.mod": "go env GOPROXY",
}


class PackageHosts:
    """Each machine keeps its own list, since each has its own mirrors."""

    def __init__(self, run_folder: Path) -> None:
        self._file = run_folder / "package-hosts.txt"
        self.learning = Mutex(run_folder / "package-hosts.lock")

    def read(self) -> list[str] | None:
        """None until they have been learnt."""
        with suppress(FileNotFoundError, ValueError):
            return [str(Endpoint.parse(line)) for line in self._file.read_text("ascii").split()]
        return None

    def write(self, hosts: Iterable[str]) -> None:
        write_atomically(self._file, "\n".join(hosts).encode() + b"\n")


async def named_in_project(git: Git, commit: str) -> set[Endpoint]:
    hosts: set[Endpoint] = set()
    for names, lines in _DOWNLOAD_LINES.items():
        found = await git.run("grep", "-h", "-I", "-E", "-e", lines, commit, "--", *_anywhere(names), ok=(0, 1))
        hosts.update(hosts_in(found.text))
    return hosts


def named_by_user(environment: Mapping[str, str]) -> set[Endpoint]:
    texts = [value for name, value in environment.items() if _NAMING_HOSTS.fullmatch(name) and "PUBLISH" not in name]
    for path in package_settings(environment):
        with suppress(OSError):
            texts += [path.read_text(errors="replace")] if path.is_file() else []
    return set(hosts_in("\n".join(texts)))


async def question_to_managers(git: Git | None) -> str:
    """A command that prints the addresses that a project's package managers would use, or else all of them."""
    asked = [ask for names, ask in _QUESTIONS.items() if not git or await git.text("ls-files", "--", *_anywhere(names))]
    return "".join(f"{ask} 2>/dev/null\n" for ask in asked)


def hosts_in(text: str) -> Iterator[Endpoint]:
    for line in text.splitlines():
        before = _ADDRESS.sub("", line)
        for address in () if _NO_DOWNLOAD.search(before) else _ADDRESS.findall(line.partition(" #")[0]):
            with suppress(ValueError):
                url = urlsplit(address)
                yield Endpoint(
                    Endpoint.parse(url.hostname or "").host, url.port or (443 if url.scheme == "https" else 80)
                )


def _anywhere(names: str) -> list[str]:
    return [f":(glob)**/{name}" for name in names.split()]
