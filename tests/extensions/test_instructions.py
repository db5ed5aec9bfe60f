import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrate.agents.asides import matches
from orchestrate.errors import UsageError
from orchestrate.extensions.instructions import Finder, Places, imports_in, split_rule
from tests.support.repos import write_files


def finder(root, files, copy=None, **more):
    write_files(root, files)
    project = root / "up/project"
    return Finder(Places(project, project, root / "home", [root / "home/.claude"], [root / "etc"], copy), **more)


def texts(root, files, **more):
    return [each.text for each in finder(root, files, **more).for_project()]


def test_files_come_from_the_managers_and_the_user_then_from_the_root_down(tmp_path):
    files = {
        "etc/CLAUDE.md": "managed",
        "home/.claude/CLAUDE.md": "user",
        "home/.claude/rules/a.md": "user's rule",
        "up/CLAUDE.md": "parent",
        "up/project/.claude/CLAUDE.md": "project",
        "up/project/CLAUDE.local.md": "local",
        "up/project/.claude/rules/deep/b.MD": "a rule\n\n---\n\nwith a line",
        "up/project/.orchestrate/rules/a.md": "our rule",
    }

    assert texts(tmp_path, {**files, "up/project/AGENTS.md": "unused"}) == list(files.values())


def test_agents_md_is_read_when_the_project_has_no_claude_md(tmp_path):
    files = {"up/project/AGENTS.md": "agents", "home/.claude/CLAUDE.md": "user", "up/project/a/AGENTS.md": "nested"}

    assert texts(tmp_path, files) == ["user", "agents"]
    assert [each.text for each in finder(tmp_path, {}).for_folder(tmp_path / "up/project/a")] == ["nested"]


def test_the_users_folder_is_not_taken_for_the_projects_when_it_is_a_link(tmp_path):
    write_files(tmp_path, {"up/project/AGENTS.md": "agents", "home/.claude/CLAUDE.md": "user"})
    (tmp_path / "up/.claude").symlink_to(tmp_path / "home/.claude")

    assert texts(tmp_path, {}) == ["user", "agents"]


def test_a_worktrees_own_files_win_and_only_the_users_words_reach_into_the_checkout(tmp_path):
    files = {"up/project/CLAUDE.md": "@ignored", "up/project/ignored": "mine", "up/project/.env": "hunter2"}
    copy = tmp_path / "copy"

    assert texts(tmp_path, {**files, "copy/CLAUDE.md": "@ignored"}, copy=copy) == ["@ignored", "mine"]
    greedy = f"@.env @{tmp_path}/up/project/.env @../project/.env"
    assert texts(tmp_path, {"copy/CLAUDE.md": greedy}, copy=copy) == [greedy]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it_reads_the_same(tmp_path, encoding):
    assert texts(tmp_path, {"up/project/claude.MD": "\r\nCafé\r\nrules\r\n".encode(encoding)}) == ["Café\nrules"]


def test_comments_are_removed_except_in_code(tmp_path):
    text = "a\n<!-- for\npeople -->\nb\n```html\n<!-- kept -->\n```"

    assert texts(tmp_path, {"up/project/CLAUDE.md": text}) == ["a\nb\n```html\n<!-- kept -->\n```"]


def test_imports_go_four_hops_from_the_importing_file_and_end_at_a_cycle(tmp_path):
    chain = {f"up/project/docs/{n}.md": f"@{n + 1}.md @../CLAUDE.md" for n in range(1, 7)}

    found = texts(tmp_path, {**chain, "up/project/CLAUDE.md": "See @docs/1.md."})

    assert found == ["See @docs/1.md.", *list(chain.values())[:4]]


def test_code_and_addresses_are_no_imports():
    text = (
        "Read @a.md, (@b/__init__.py) and **@c\\ d.md#top**. Mail me@e.md, not `x @f.md` or `` ` @g.md``.\n\n"
        "```py\n@h.md\n```\n\n    @i.md\n\n- one\n    - @j.md\n\n  ~~~\n  @k.md\n  ~~~\n"
    )

    assert imports_in(text) == ["a.md", "b/__init__.py", "c d.md", "j.md"]


def test_what_is_broken_private_or_denied_is_named_and_blocks_nothing(tmp_path):
    project = tmp_path / "up/project"
    files = {
        "home/.claude/CLAUDE.md": "@~/mine @~/denied",
        "home/mine": "mine",
        "up/CLAUDE.md": "@project/sly",
        "up/project/sly": "@../private",
        "up/project/CLAUDE.md": "@dataclass @gone.md @~/private @denied @link @logo.png @pipe @loop @good",
        "up/project/good": "good",
        "up/project/logo.png": b"PNG\0\0",
        "up/project/.claude/rules/open.md": "---\npaths: x\nhunter2",
        "up/project/.claude/rules/huge.md": "hunter2" * 200_000,
        "up/project/.claude/rules/whole.md": "whole",
        **dict.fromkeys(["home/private", "up/private", "home/denied", "up/project/denied", "out/a.md"], "hunter2"),
    }
    looking = finder(tmp_path, files, may_read=lambda path: path.name != "denied")
    for name, target in {"link": "denied", "loop": "loop", ".claude/rules/out": tmp_path / "out"}.items():
        (project / name).symlink_to(target)
    os.mkfifo(project / ".claude/rules/pipe.md")

    found = [each.text for each in looking.for_project()]

    assert {"mine", "good", "whole"} < set(found)
    assert "hunter2" not in str(found)
    named = ["gone.md", "home/private", "up/private", "~/denied", "imports link", "logo.png", "open.md", "huge.md"]
    assert [name for name in (*named, "pipe.md", "rules/out") if name not in str(looking.problems)] == []
    assert "dataclass" not in str(looking.problems)


@pytest.mark.parametrize(
    "header",
    [
        '---\npaths:\n  - "**/*.{ts,tsx}"\n  - docs/\n---',
        "\n---\nPaths:\n  - **/*.{ts,tsx}\n  - docs/\n---",
        "# Title\n\n---\npaths: **/*.{ts,tsx}, docs/\n---",
        "---\ndescription: Use: this\nglobs: [**/*.{ts,tsx}, docs/]\n---",
    ],
)
def test_a_rules_paths_as_people_write_them(header):
    globs, body = split_rule(f"{header}\nBody", "rule.md")

    assert globs == ("**/*.{ts,tsx}", "docs/")
    assert body.endswith("Body")
    assert [matches(globs, [path]) for path in ("a.ts", "a/.b/c.tsx", "docs/x/y", "a.py")] == [True, True, True, False]


@given(
    st.lists(st.sampled_from(["---\n", "paths:", "\n", "- ", "@", "`", "{", "}", "[", "]", "*", "!", ",", "a", "\0"]))
)
def test_junk_is_read_or_refused_in_words(parts):
    text, globs = "---\npaths: " + "".join(parts) + "\n---\n", ()
    assert all(word in text for word in imports_in(text) if "\0" not in text)
    try:
        globs, _ = split_rule(text, "rule.md")
    except UsageError as error:
        assert "rule.md" in str(error)  # noqa: PT017
    assert not matches(globs, [])
