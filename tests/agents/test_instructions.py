import pytest

from orchestrate.agents.instructions import find_instructions
from tests.support.repos import write_files


def texts(root, files, **more):
    write_files(root, files)
    return [each.text for each in find_instructions(root / "up/project", user_home=root / "home", **more)]


def test_files_come_from_the_user_then_from_the_root_down(tmp_path):
    files = {
        "up/project/CLAUDE.local.md": "local",
        "up/project/.claude/CLAUDE.md": "project",
        "up/project/AGENTS.md": "unused",
        "up/CLAUDE.md": "parent",
        "home/.claude/CLAUDE.md": "user",
    }

    assert texts(tmp_path, files) == ["user", "parent", "project", "local"]


def test_agents_md_is_read_when_the_project_has_no_claude_md(tmp_path):
    assert texts(tmp_path, {"up/project/AGENTS.md": "agents", "home/.claude/CLAUDE.md": "user"}) == ["user", "agents"]


def test_a_worktrees_own_file_wins(tmp_path):
    assert texts(tmp_path, {"up/project/CLAUDE.md": "old", "copy/CLAUDE.md": "new"}, copy=tmp_path / "copy") == ["new"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it_reads_the_same(tmp_path, encoding):
    assert texts(tmp_path, {"up/project/claude.MD": "\r\nCafé\r\nrules\r\n".encode(encoding)}) == ["Café\nrules"]


def test_comments_are_removed_except_in_code(tmp_path):
    text = "a\n<!-- for\npeople -->\nb\n```html\n<!-- kept -->\n```"

    assert texts(tmp_path, {"up/project/CLAUDE.md": text}) == ["a\nb\n```html\n<!-- kept -->\n```"]
