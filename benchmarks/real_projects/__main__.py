"""`make real-projects`: prints a table, and exits with 1 unless all of the plan landed rightly in every project."""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.real_projects.projects import PROJECTS, Environment, Project, build
from benchmarks.real_projects.team import ENTRIES, PLAN, Team
from orchestrate.testing import ScriptedServer

# How this machine reaches its registries. No key of a model service is among them.
_INHERITED = re.compile(
    r"PATH|LANG|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(HTTPS?|NO)_PROXY|PIP_(CERT|INDEX_URL)"
    r"|UV_DEFAULT_INDEX|P?NPM_CONFIG_REGISTRY",
    re.IGNORECASE,
)
_COLUMNS = ("Project", "Manager", "Set-up", "Check", "Pairs tried", "Conflicts", "Seconds", "Result")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make real-projects")
    parser.add_argument("names", nargs="*", metavar="PROJECT", help=", ".join(each.name for each in PROJECTS))
    names = parser.parse_args().names
    if unknown := set(names) - {each.name for each in PROJECTS}:
        parser.error(f"there is no project {min(unknown)}")
    chosen = [each for each in PROJECTS if each.name in names or not names]
    needed = {each.manager for each in chosen} - {"pip"}
    if missing := sorted(program for program in needed if not shutil.which(program)):
        parser.error(f"install {' and '.join(missing)}, or name only projects that need none of that")

    print(_row(*_COLUMNS), _row(*["---"] * len(_COLUMNS)), sep="\n", flush=True)
    results = [_try(project) for project in chosen]
    return 0 if all(results) else 1


def _try(project: Project) -> bool:
    folder = Path(tempfile.mkdtemp(prefix=f"real-{project.name}-")).resolve()
    root, team, environment = folder / project.name, Team(project), _environment(folder / "home")
    try:
        build(project, root, environment)
    except subprocess.CalledProcessError as error:
        print(f"{project.name} could not be built. {error}\n{error.stdout}{error.stderr}", file=sys.stderr)
        return False
    (plan := folder / "plan.json").write_text(json.dumps(PLAN))
    command = [sys.executable, "-m", "orchestrate", "run", "--plan", str(plan), "--find-checks", "--json"]
    started = time.monotonic()
    with ScriptedServer(team) as server, (log := folder / "log.txt").open("w") as progress:
        ran = subprocess.run(
            command,
            cwd=root,
            env={**environment, **server.environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=progress,
            check=False,
        )
    seconds = time.monotonic() - started
    faults = list(team.failures)
    if ran.returncode:
        faults.append(f"orchestrate exited with {ran.returncode}.")
    else:
        faults += _faults_on(json.loads(ran.stdout)["branch"], project, root, environment)
    tried = re.findall(r"Trying (--.*)", log.read_text())
    words = shlex.split(tried[-1]) if tried else []
    options = dict(zip(words[::2], words[1::2], strict=True))
    cells = (
        ", ".join(project.releases.values()).replace("==", "@"),
        project.manager + (" workspace" if project.is_workspace else ""),
        *(f"`{options[flag]}`" if flag in options else "none" for flag in ("--setup", "--verify")),
        *(len(tried), team.conflicts, round(seconds), "**failed**" if faults else "landed"),
    )
    print(_row(*cells), flush=True)
    if faults:
        print(*faults, f"The repository and the log are in {folder}", sep="\n", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return not faults


def _faults_on(branch: str, project: Project, root: Path, environment: Environment) -> list[str]:
    """Asks git, and does not take the run's word."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=root, env=environment, text=True)

    def added_to(path: str) -> list[str]:
        return re.findall(r"(?m)^\+(?!\+\+ )(.*)", git("diff", "main", branch, "--", path))

    changes = set(git("diff", "--name-status", "--find-renames", "main", branch).splitlines())
    wanted = {"\t".join(("R100", *project.rename)), *(f"M\t{path}" for path in (project.changelog, *project.manifests))}
    faults = [f"The branch {'lacks' if each in wanted else 'also has'}: {each}" for each in sorted(changes ^ wanted)]
    faults += [f"{path} lacks the package." for path in project.manifests if project.package not in str(added_to(path))]
    if sorted(added := added_to(project.changelog)) != sorted(ENTRIES.values()):
        faults.append(f"The changelog gained {added}.")
    if re.search(r"(?m)^-(?!-- )", git("diff", "main", branch, "--", project.changelog)):
        faults.append("The changelog lost lines.")
    if status := git("status", "--porcelain", "--ignored"):
        faults.append(f"The checkout was changed:\n{status}")
    return faults


def _environment(home: Path) -> dict[str, str]:
    """That of a new user, with no settings and empty caches."""
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Scripted\nemail = scripted@example.com\n")
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)} | {"HOME": str(home)}


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    sys.exit(main())
