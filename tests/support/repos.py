import hashlib
import os
import subprocess

IDENTITY = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
_NO_MAINTENANCE = ("-c", "maintenance.auto=false")


def git(folder, *arguments):
    command = ["git", *IDENTITY, *_NO_MAINTENANCE, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(folder, files, message="Change"):
    write_files(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def make_repo(folder, files=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "-b", "main")
    commit(folder, {"README.md": "# Project\n"} if files is None else files, "Start")
    return folder


def files_on(folder, revision):
    return set(git(folder, "ls-tree", "-r", "-z", "--name-only", revision).split("\0")) - {""}


def fingerprint(checkout):
    """Every byte of a checkout and its git directory, apart from the objects and branches that a run may add."""
    added = (".git/objects/", ".git/lfs/", ".git/refs/heads/orchestrate/", ".git/logs/refs/heads/orchestrate/")
    return {
        name: (hashlib.sha256(path.read_bytes()).hexdigest(), os.lstat(path).st_mode)
        for path in checkout.rglob("*")
        if path.is_file() and not (name := str(path.relative_to(checkout))).startswith(added)
    }
