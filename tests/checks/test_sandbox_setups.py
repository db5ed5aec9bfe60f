"""The default sandbox on machines as people really set them up: links, toolchains beside projects, submodules."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.programs import needs
from tests.support.repos import commit, git, make_repo, write_files
from tests.support.sandbox import needs_sandbox, outside_server
from tests.support.scripts import bash, team, write

pytestmark = [
    needs_sandbox(),
    pytest.mark.skipif(sys.platform != "linux", reason="these are bubblewrap's ways"),
    pytest.mark.slow,
]


@pytest.fixture
def user(user):
    (Path.home() / ".claude/settings.json").unlink()
    return user


def seen_by_agent(user, command, *flags):
    user.run(["a"], *flags, script=team({"a": [bash(command), write("a.txt")]}))
    return next(result.text for request in user.requests() for result in request.results)


def install(program, script, monkeypatch):
    write_files(program.parent, {program.name: f"#!/bin/sh\n{script}\n"})
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


def test_a_home_that_is_a_link_has_its_toolchains_settings_and_cache(user, monkeypatch):
    (home := Path.home().with_name(f"{Path.home().name}-link")).symlink_to(Path.home())
    monkeypatch.setenv("HOME", str(home))
    write_files(home, {".npmrc": "fund=false\n_authToken=the-secret\n", ".pyenv/version": "3.12\n", "a": "the-secret"})
    install(home / ".pyenv/shims/tool", f"cat {home}/.pyenv/version", monkeypatch)

    seen = seen_by_agent(user, "tool; cat ~/.npmrc; mkdir -p ~/.cache/go-build && echo cached; cat ~/a")

    assert seen.startswith("3.12\nfund=false\ncached\n")
    assert "the-secret" not in seen


def test_folders_and_dotfiles_that_are_links_work_and_keep_their_rules(user):
    home = Path.home()
    files = {"cache/old": "the-secret", "pyenv/version": "3.12\n", "pyenv/private": "the-secret", "notes": "the-secret"}
    write_files(home / "disk", files | {"config/pip/pip.conf": "[global]\npassword = the-secret\n"})
    for name in ("cache", "pyenv", "config"):
        (home / f".{name}").symlink_to(f"disk/{name}")
    write_files(home, {".claude/settings.json": '{"sandbox": {"filesystem": {"denyRead": ["~/.pyenv/private"]}}}'})

    look = "cat ~/.pyenv/version ~/.config/pip/pip.conf; mkdir -p ~/.cache/go-build && echo cached; grep -Rs secret ~"
    seen = seen_by_agent(user, look)

    assert "the-secret" not in seen
    assert seen.startswith("3.12\n[global]\ncached\n")


def test_projects_beside_a_folder_of_programs_stay_hidden(user, monkeypatch):
    home = Path.home()
    secrets = ("go/src/forge/other/.env", "work/other/.env")
    write_files(home, dict.fromkeys((*secrets, "work/other/.git/HEAD"), "the-secret") | {"go/pkg/mod/a": "module\n"})
    install(home / "go/bin/one", f"cat {home}/go/pkg/mod/a", monkeypatch)
    for name, prefix in (("two", home / "work"), ("three", user.repo.parent)):
        write_files(prefix, {"lib/a": f"{name}\n"})
        install(prefix / "bin" / name, f"cat {prefix}/lib/a", monkeypatch)

    seen = seen_by_agent(user, "one; two; three; grep -rs the-secre[t] ~")

    assert "the-secret" not in seen
    assert seen.startswith("module\ntwo\nthree")


def test_a_submodules_login_and_ignored_files_are_hidden(user):
    library = make_repo(Path.home() / "library")
    commit(library, {".gitignore": ".env\n", "code": "tracked\n"})
    git(user.repo, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor/library")
    commit(user.repo, {"b": ""})
    git(user.repo / "vendor/library", "remote", "set-url", "origin", "https://ann:the-secret@forge.example/a.git")
    write_files(user.repo, {"vendor/library/.env": "the-secret"})

    seen = seen_by_agent(user, f"cat vendor/library/code; grep -rsa the-secre[t] ~ {user.repo} ../..")

    assert "the-secret" not in seen
    assert seen.startswith("tracked")


def test_git_works_when_a_credential_spans_lines(user, monkeypatch):
    helper = '[credential]\n\thelper = "!f() { \\\n\techo password=the-secret; \\\n\t}; f"\n[user]\n\tname = Ann\n'
    write_files(Path.home(), {".gitconfig": helper})
    monkeypatch.setenv("CCACHE_REMOTE_STORAGE", "redis://:the-secret@cache.example")

    seen = seen_by_agent(user, "git config --global user.name; cat ~/.gitconfig; env")

    assert seen.startswith("Ann\n")
    assert "the-secret" not in seen


def test_a_setting_that_names_a_passed_variable_stays(user, monkeypatch):
    kept = "//mirror.example/:_authToken=${NPM_TOKEN}\n"
    write_files(Path.home(), {".npmrc": kept + "//other.example/:_authToken=${WITHHELD_TOKEN}\n"})
    for name in ("NPM_TOKEN", "WITHHELD_TOKEN"):
        monkeypatch.setenv(name, "t")

    assert seen_by_agent(user, "cat ~/.npmrc", "--pass-env", "NPM_TOKEN").strip() == kept.strip()


@needs("pip")
def test_later_set_ups_reach_the_index_when_pips_settings_name_a_proxy(user):
    with outside_server() as (index, seen), outside_server() as (proxy, _):
        settings = f"[global]\nindex-url = http://127.0.0.1:{index}\nproxy = http://127.0.0.1:{proxy}\nretries = 0\n"
        write_files(Path.home(), {".config/pip/pip.conf": settings})
        user.run(["a"], "--setup", 'pip download --disable-pip-version-check "of-${PWD##*/}-x"; true')

    assert any("/of-worker-1-x/" in line for line, _, _ in seen)


def test_a_listed_folder_is_found_by_its_link_in_the_home(user):
    settings = '{"sandbox": {"filesystem": {"allowRead": ["~/data/sets"]}}}'
    write_files(Path.home(), {"disk/sets/a": "listed\n", "disk/b": "the-secret", ".claude/settings.json": settings})
    (Path.home() / "data").symlink_to("disk")

    seen = seen_by_agent(user, "cat ~/data/sets/a ~/data/b")

    assert seen.startswith("listed\n")
    assert "the-secret" not in seen
