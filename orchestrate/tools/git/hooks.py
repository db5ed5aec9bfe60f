"""Sends the hooks and filters of a git that runs outside back into the sandbox.

The script `enter` starts a program there. Tools such as lint-staged stage and stash, so for `pre-commit` the script
`copy.sh` copies the git directory, and `enter-with-copy` mounts that copy, writable, in its place.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from orchestrate.policy.sandbox import Layout, SandboxedCommand
from orchestrate.text import packaged_text
from orchestrate.worktrees.checkout import Checkout
from orchestrate.worktrees.drivers import holds_password

_FILTER = re.compile(r"filter\..+\.(clean|smudge|process)")
_NEEDS_GIT_DIRECTORY = re.compile(r'"?([^\s"]*/)?git[- ](lfs|crypt)"? [\w -]+(%f)?')
_LFS_HOOK = re.compile(r'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs (pre-push|post-\w+) "\$@"\n?')
_BULKY = ("lfs", "annex", "rr-cache")


@dataclass(frozen=True)
class SandboxedHooks:
    checkout: Checkout
    users: Path
    """The folder of the real hooks."""
    folder: Path
    """Ours, which commands can read and not write."""

    @classmethod
    async def find(cls, checkout: Checkout, folder: Path) -> Self:
        # Our own git commands override the setting, and that override is listed last.
        paths = (await checkout.git.run("config", "-z", "--path", "--get-all", "core.hooksPath")).fields[:-1]
        return cls(checkout, checkout.root / paths[-1] if paths else checkout.common_dir / "hooks", folder)

    @property
    def lfs_tree(self) -> Path:
        """What Git LFS takes for the checkout, to read `.lfsconfig` there. That may hold a login, so it is hidden."""
        return self.folder / "lfs"

    def widened(self, layout: Layout) -> Layout:
        is_elsewhere = self.users.is_dir() and not self.users.is_relative_to(self.checkout.root)
        needed = (*layout.needed, *([self.users] if is_elsewhere else []))
        shared, hidden = (*layout.shared, self.folder / "copy"), (*layout.hidden, self.lfs_tree)
        return replace(layout, shared=shared, needed=needed, hidden=hidden)

    def settings(self, config: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """Those that git needs in place of the user's `config`."""
        yield "core.hooksPath", str(self.folder / "hooks")
        yield from _strict_filters(config).items()
        for key, value in config:
            if _FILTER.fullmatch(key) and value and not runs_outside(value):
                command = shlex.join([str(self.folder / "enter"), "sh", "-c", value.replace("%f", '"$1"'), "sh"])
                yield key, command if key.endswith(".process") else f"{command} %f"
            elif _FILTER.fullmatch(key) and re.search(r'git[- ]lfs"? ', value):
                tree = shlex.quote(str(self.lfs_tree)).replace("%", "%" if key.endswith(".process") else "%%")
                yield key, f"GIT_WORK_TREE={tree} {value}"

    def install(self, inside: SandboxedCommand, config: Sequence[tuple[str, str]]) -> dict[str, str]:
        """Write the scripts. Returns the variables that they need, which may hold secrets and so are in no file."""
        folder, common = self.folder, self.checkout.common_dir
        (folder / "hooks").mkdir(exist_ok=True)
        (folder / "hook_inside.sh").write_text(packaged_text(__package__, "hook_inside.sh"))
        _write_script(folder / "enter", 'cd / && eval "exec $ORCHESTRATE_ENTER" \'"$@"\'')
        _write_script(folder / "enter-with-copy", 'cd / && eval "exec $ORCHESTRATE_ENTER_WITH_COPY" \'"$@"\'')
        for hook in self.users.glob("*"):
            if not (hook.is_file() and os.access(hook, os.X_OK)) or hook.suffix:
                continue
            if lfs := _LFS_HOOK.fullmatch(hook.read_text(errors="replace")):  # It needs the user's login.
                tree = f"GIT_WORK_TREE={shlex.quote(str(self.lfs_tree))} " if lfs[1] == "pre-push" else ""
                _write_script(folder / "hooks" / hook.name, f'{tree}exec git lfs {lfs[1]} "$@"')
            else:
                given = f"folder={shlex.quote(str(folder))} hook={shlex.quote(str(hook))}\n"
                _write_script(folder / "hooks" / hook.name, given + packaged_text(__package__, "hook_outside.sh"))
        # The sandbox shows `cat` in place of these, with which a hook would stage plain text.
        withheld = {key: "false" for key, value in config if _FILTER.fullmatch(key) and holds_password(value)}
        borrowed = self._write_copier(_strict_filters(config) | withheld)
        variables = ["env", "-i", *(f"{name}={value}" for name, value in inside.environment.items())]
        to_top = ["sh", "-c", 'cd "$0" && exec "$@"', str(self.checkout.root)]
        with_copy = inside.prefix_with_mounts(read_only=borrowed, writable={common: folder / "copy"})
        return {
            "ORCHESTRATE_ENTER": shlex.join([*variables, *inside.prefix, *to_top]),
            "ORCHESTRATE_ENTER_WITH_COPY": shlex.join([*variables, *with_copy, *to_top]),
        }

    def _write_copier(self, settings: Mapping[str, str]) -> dict[Path, Path]:
        """The copy borrows the objects. Returns where it expects each folder of them."""
        common, copy = self.checkout.common_dir, shlex.quote(str(self.folder / "copy"))
        of_submodules = (each for each in common.glob("modules/**/objects") if each.with_name("HEAD").is_file())
        stores = [common / "objects", *of_submodules]
        borrowed = {self.folder / "objects" / str(number): each for number, each in enumerate(stores)}
        left_out = [f"--exclude=./{name}" for name in (*_BULKY, *(each.relative_to(common) for each in stores))]
        pack = shlex.join(["tar", "-C", str(common), *left_out, "-cf", "-", "."])
        lines = ["set -e", f"find {copy} -mindepth 1 -delete", f"{pack} | tar -C {copy} --no-same-owner -xf -"]
        lines += [f"git config --file {copy}/config --add {shlex.join(each)}" for each in settings.items()]
        for place, store in borrowed.items():
            place.mkdir(parents=True, exist_ok=True)
            info = f"{copy}/{shlex.quote(str(store.relative_to(common)))}/info"
            lines.append(f"mkdir -p {info}; echo {shlex.quote(str(place))} >{info}/alternates")
        _write_script(self.folder / "copy.sh", "\n".join(lines))
        return borrowed


def runs_outside(filter_command: str) -> bool:
    """Git LFS and git-crypt keep their data in the git directory, and run nothing of the project's."""
    return bool(_NEEDS_GIT_DIRECTORY.fullmatch(filter_command))


def _strict_filters(config: Sequence[tuple[str, str]]) -> dict[str, str]:
    """In the sandbox a filter may lack its key. Unless it is required, git would then stage the plain text."""
    commands, settings = {key: value for key, value in config if _FILTER.fullmatch(key) and value}, {}
    for name in {key.rpartition(".")[0] for key, value in commands.items() if not runs_outside(value)}:
        settings[f"{name}.required"] = "true"
        settings |= {key: "cat" for key in (f"{name}.clean", f"{name}.smudge") if key not in commands}
    return settings


def _write_script(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(f"#!{shutil.which('bash')} -p\n{text}\n"))
    path.chmod(0o700)
