"""Large and odd inputs give the right result. How long they take is in benchmarks/inputs.py."""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate.errors import UsageError
from orchestrate.formats import parse_yaml
from orchestrate.policy.path_patterns import GlobIndex, covers
from orchestrate.policy.rules import wildcard_match
from orchestrate.tasks.backlogs.plan_file import read_plan
from orchestrate.text import MB
from tests.support.repos import write_files

TASK = f"- subject: A\n  description: {'word ' * 200}\n"


def plan_of(folder, name, text):
    (folder / name).write_text(text)
    return read_plan(folder / name)


@pytest.mark.slow
def test_ten_megabytes_of_yaml_are_read_or_refused_at_the_right_line(tmp_path):
    text = TASK * 10_000
    assert len(text) > 9.5 * MB

    assert len(plan_of(tmp_path, "a.yaml", text).tasks) == 10_000
    for ending, cause in (('- "a\n- b\n', "quoted scalar"), ("- [a", "flow"), ("- " + "[" * 5000, "64 levels")):
        with pytest.raises(UsageError, match=f"line 20001: .*{cause}"):
            plan_of(tmp_path, "a.yaml", text + ending)


@pytest.mark.parametrize(
    ("name", "start", "end"), [("a.json", '{"a": [', "]}"), ("a.toml", "a = [", "]"), ("a.yaml", "a: [", "]")]
)
def test_too_many_values_are_refused(tmp_path, name, start, end):
    with pytest.raises(UsageError, match="more keys and values than the limit of 2,500,000"):
        plan_of(tmp_path, name, f"{start}{'1,' * 2_500_000}1{end}")


def test_commas_in_text_are_no_values(tmp_path):
    assert len(plan_of(tmp_path, "a.json", json.dumps([{"subject": "A", "description": "," * 3_000_000}])).tasks) == 1


def test_a_checklist_with_too_many_lines_is_refused(tmp_path):
    with pytest.raises(UsageError, match="more lines than the limit of 200,000"):
        plan_of(tmp_path, "a.md", "- [ ] A\n" + "a\n" * 200_000)


def test_yaml_keeps_escapes_and_separators_that_libyaml_would_not():
    text = r"""- "\ud83d\uDE00 \\ud83d"
- \ud83d\ude00
- |
  '\ud83d'
"""
    assert parse_yaml(f"{text}- a\u2028b\x85c \U00101000", "a") == [
        "😀 \\ud83d",
        "\\ud83d\\ude00",
        "'\\ud83d'\n",
        "a\u2028b\x85c \U00101000",
    ]


def test_the_last_of_2000_rules_holds_and_names_its_line(user):
    rules = [rule for number in range(1000) for rule in (f"Bash(tool{number} *)", f"Read(s{number}/*.key)")]
    write_files(user.repo, {".claude/settings.json": json.dumps({"permissions": {"deny": rules}}, indent=1)})

    denied, allowed = (user("permissions", "explain", f"Read(s999/a.{end})", "--json").json for end in ("KEY", "py"))

    assert (denied["decision"], "line 2003" in denied["reason"], allowed["decision"]) == ("deny", True, "allow")


@settings(max_examples=100)
@given(st.text("ab*?[", max_size=6), st.text("ab?[", max_size=6))
def test_wildcards_match_as_fnmatch_does(pattern, text):
    assert wildcard_match(pattern, text) == fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("/**/*.{pem,key}", "/a/b.key"),
        ("/**/[st]ecret", "/a/secret/b"),
        ("/**/SECRETS", "/\u017fecrets"),
        ("/**/\u017fecret", "/secret"),
        ("/a\\[bcd\\]/e?", "/a[bcd]/ef"),
        ("/**/kkk", "/\u212akk"),
        ("", "/a"),
    ],
)
def test_the_index_of_globs_misses_nothing_and_passes_over_the_rest(pattern, path):
    others = [(f"/**/other{number}",) for number in range(100)]

    assert covers((pattern,), Path(path), restricts=True)
    assert GlobIndex([*others, (pattern,)]).positions(Path(path)) == [100]
