"""Short ways to install skills."""

from tests.support.repos import write_files


def page(*lines, body="Do it."):
    return "\n".join(["---", *lines, "---", body, ""])


def install(folder, **skills):
    """Into the `.claude` of a project or a home."""
    write_files(folder, {f".claude/skills/{name}/SKILL.md": text for name, text in skills.items()})
