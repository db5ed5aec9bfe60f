"""What builds need of the folders that the sandbox hides: programs, installed packages, and their settings."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrate.policy.sandbox import places
from orchestrate.policy.sandbox.places import exists, named_by
from orchestrate.store.files import real_path

_IN_HOME = """
    .local/bin .local/lib .local/libexec .local/include .local/pipx .asdf .tool-versions .nix-profile .linuxbrew
    .pyenv .python-version .rye .virtualenvs .pixi .conda/envs .conda/pkgs miniconda3 miniforge3 anaconda3 micromamba
    .nvm .nvmrc .node-version .fnm .volta .nodenv .n .npm-global .yarn .pnpm-store .bun .deno .node-gyp
    .rustup .cargo/bin .cargo/env .cargo/registry .cargo/git go/bin go/pkg sdk .goenv .gvm
    .sdkman .jenv .jdks .m2/repository .m2/wrapper .gradle/caches .gradle/wrapper .gradle/jdks .ivy2/cache Android/Sdk
    .rbenv .rvm .rubies .ruby-version .gem/ruby .gem/specs .dotnet .nuget/packages .composer/vendor perl5 R
    .ghcup .cabal/packages .cabal/store .stack/programs .opam .mix .hex/packages .pub-cache/hosted .julia/packages
    .swiftly .elan .terminfo .gitignore .gitignore_global Library/Python Library/pnpm Library/Caches/ms-playwright
"""
_IN_DATA = "uv/python uv/tools pipx pnpm fnm mise pypoetry/venv pdm hatch virtualenv virtualenvs mamba gem coursier"
_IN_CONFIG = "nvm git/ignore git/attributes composer/vendor"
_IN_CACHE = "pypoetry/virtualenvs ms-playwright puppeteer Cypress node/corepack"
_NAMING_FOLDERS = """
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT MAMBA_ROOT_PREFIX UV_PYTHON_INSTALL_DIR UV_TOOL_DIR PIPX_HOME PYTHONPATH
    PYTHONHOME PIP_FIND_LINKS PIP_CONSTRAINT NODE_PATH NVM_DIR FNM_DIR VOLTA_HOME PNPM_HOME BUN_INSTALL COREPACK_HOME
    PLAYWRIGHT_BROWSERS_PATH RUSTUP_HOME GOROOT GOMODCACHE JAVA_HOME MAVEN_HOME GRADLE_HOME SDKMAN_DIR CLASSPATH
    ANDROID_HOME FLUTTER_ROOT GEM_HOME GEM_PATH RBENV_ROOT PERL5LIB DOTNET_ROOT ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR
    LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH VCPKG_ROOT CUDA_HOME GIT_EXEC_PATH TERMINFO
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT GIT_SSL_CAINFO
"""
_PARTS_OF_FOLDERS = {"CARGO_HOME": "bin env registry git", "GOPATH": "bin pkg", "GRADLE_USER_HOME": "caches wrapper"}

_SETTINGS_IN_HOME = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .pip/pip.conf .condarc .cargo/config.toml .cargo/config .m2/settings.xml
    .gradle/gradle.properties .bundle/config .gemrc
"""
_SETTINGS_IN_CONFIG = "pip/pip.conf uv/uv.toml pypoetry/config.toml pdm/config.toml pnpm/rc go/env"
_SETTINGS_OF_SYSTEM = "/etc/pip.conf /etc/xdg/pip/pip.conf /etc/uv/uv.toml /etc/npmrc"
_NAMING_SETTINGS = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "GOENV")

_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "include")
_MARKS_OF_A_PREFIX = ("lib", "libexec", "pyvenv.cfg")


def package_settings(environment: Mapping[str, str]) -> Iterator[Path]:
    """The files that tell package managers where to download from."""
    yield from _below([places.home_of(environment)], _SETTINGS_IN_HOME)
    yield from _below(places.config_folders(environment), _SETTINGS_IN_CONFIG)
    yield from _below(named_by(environment, "CARGO_HOME"), "config.toml config")
    yield from map(Path, _SETTINGS_OF_SYSTEM.split())
    yield from named_by(environment, *_NAMING_SETTINGS)


def settings_files(environment: Mapping[str, str]) -> Iterator[Path]:
    """Commands see these without their credentials."""
    yield from package_settings(environment)
    yield places.home_of(environment) / ".gitconfig"
    yield from _below(places.config_folders(environment), "git/config mise/config.toml")
    yield from named_by(environment, "GIT_CONFIG_GLOBAL")


def usual_folders(environment: Mapping[str, str]) -> Iterator[Path]:
    home = places.home_of(environment)
    yield from _below([home], _IN_HOME)
    yield from _below([home / ".local/share", *named_by(environment, "XDG_DATA_HOME")], _IN_DATA)
    yield from _below(places.config_folders(environment), _IN_CONFIG)
    yield from _below(places.caches(environment), _IN_CACHE)
    yield from named_by(environment, *_NAMING_FOLDERS.split())
    for variable, parts in _PARTS_OF_FOLDERS.items():
        yield from _below(named_by(environment, variable), parts)
    yield real_path("/etc/resolv.conf")


def installations(paths: Iterable[Path], personal: set[Path], is_trusted: Callable[[Path], bool]) -> set[Path]:
    """What programs, and folders of programs, need in order to run. Links are followed from trusted folders only."""
    found: set[Path] = set()
    pending, seen = list(paths), set()
    while pending:
        if (path := pending.pop()) in seen or not exists(path) or not is_trusted(path):
            continue
        seen.add(path)
        if path.is_symlink():
            pending.append(Path(os.path.normpath(real_path(path.parent) / path.readlink())))
        if path.is_dir():
            found.update(_installation_of(path, personal))
            pending += _links_out_of(path, path.stat().st_mtime_ns)
        elif path.parent.name == "bin":
            pending.append(path.parent)
        else:  # npm links a program to a file deep in its package.
            found.add(next((each for each in reversed(path.parents) if each.name == "node_modules"), path))
    return found


def _installation_of(folder: Path, personal: set[Path]) -> list[Path]:
    """Around a `bin` there may be an installation, which is shown whole, or the user's own files, which are not."""
    prefix = folder.parent
    if folder.name != "bin" or not any(exists(prefix / mark) for mark in _MARKS_OF_A_PREFIX):
        return [folder]
    if real_path(prefix) in personal or exists(prefix / ".git") or _holds_projects(prefix):
        return [prefix / part for part in _PARTS_OF_A_PREFIX]
    return [prefix]


def _holds_projects(folder: Path) -> bool:
    """Homebrew keeps its own repository in its prefix."""
    with suppress(OSError):
        return any(exists(each / ".git") for each in folder.iterdir() if each.name != "Homebrew")
    return False


@lru_cache(maxsize=256)
def _links_out_of(folder: Path, _changed_at: int) -> list[Path]:
    """Cached, since every command asks. Links within the system's own folders lead to nothing that is hidden."""
    with suppress(OSError), os.scandir(folder) as entries:
        links = (Path(entry.path) for entry in entries if entry.is_symlink() and entry.is_file())
        targets = (Path(os.path.normpath(real_path(folder) / link.readlink())) for link in links)
        return [each for each in targets if not real_path(each).is_relative_to("/usr") and os.access(each, os.X_OK)]
    return []


def _below(folders: Iterable[Path], names: str) -> Iterator[Path]:
    return (folder / name for folder in folders for name in names.split())
