"""What the analysis reports besides its verdict, and that no input is too much for it."""

from random import Random

import pytest

from orchestrate.policy.commands import analyse
from tests.support import shell_grammar


@pytest.fixture
def look(tmp_path):
    return lambda command: analyse(command, tmp_path, tmp_path / "home")


def test_a_part_has_every_spelling_for_deny_rules_and_one_for_allow_rules(look):
    (part,) = look("CI=1 timeout 5 sudo /usr/bin/git -C src 'push'").parts

    assert part.plain == "sudo /usr/bin/git -C src push"
    assert {"CI=1 timeout 5 sudo /usr/bin/git -C src push", "git -C src push", "git push"} <= set(part.spellings)


@pytest.mark.parametrize("command", ["PATH=. make", "env LD_PRELOAD=x make", "export BASH_ENV=x", "$program build"])
def test_no_pattern_may_allow_a_command_whose_code_is_chosen_elsewhere(look, command):
    assert [part.plain for part in look(command).parts] == [None]


def test_a_value_cannot_pass_for_a_program(look):
    assert look("DEBUG='1 make' rm x").parts[0].plain == "DEBUG='1 make' rm x"


def test_a_redirect_follows_each_folder_that_the_shell_might_be_in(look, tmp_path):
    assert look("cd a && ls > x").writes == (tmp_path / "a/x",)
    assert set(look("cd a; ls > x").writes) == {tmp_path / "a/x", tmp_path / "x"}
    assert look("cd a | cat; (cd b); cd c & ls > x").writes == (tmp_path / "x",)
    assert tmp_path / "a/a/x" in look("while true; do ls > x; cd a; done").writes


def test_a_variable_that_depends_on_the_way_taken_is_unknown(look):
    assert look("f=a; cat $f").read_only
    assert not look("f=a; test -e x && f=b; cat $f").read_only
    assert not look("for i in 1; do f=a; test -e x && break; f=b; done; cat $f").read_only


@pytest.mark.parametrize(
    ("command", "doubt"),
    [
        ("ls; " * 51, "more than 50 parts"),
        ("ls > $target", "known only when it runs"),
        ("cat script | bash", "standard input"),
        ("cat <<E\n`ls`\nE", "backticks in an unquoted heredoc"),
        ("cat <<E\ntext", "heredoc"),
        ("ls )", "syntax"),
        ("( ls;; ls )", "syntax"),
        ("ls\0", "control character"),
    ],
)
def test_a_doubt_says_why(look, command, doubt):
    assert doubt in look(command).doubt


HUGE = {
    "long": "echo " + "a " * 100_000,
    "substitutions": "echo " + "$(" * 2000 + "ls" + ")" * 2000,
    "subshells": "( " * 3000 + "ls" + " )" * 3000,
    "chain": "ls && " * 5000 + "ls",
    "pipes": "a|" * 40_000,
    "brackets": ")" * 90_000,
    "braces": "echo " + "{a,b}" * 40,
    "loops": "for a in {1..99}; do " * 6 + "ls" + "; done" * 6,
    "doubling": "a=xxxxxxxx; " + "a=$a$a; " * 45,
    "evals": "eval " * 500 + "ls",
    "guesses": "sudo --what " * 200 + "ls",
    "heredocs": "cat" + " <<E" * 300 + "\n" + "E\n" * 300,
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_input_is_a_doubt(look, name):
    assert look(HUGE[name]).doubt


def test_any_text_gets_an_answer(look):
    for seed in range(200):
        random = Random(seed)
        text = shell_grammar.command(random)
        start, end = sorted(random.choices(range(len(text)), k=2))

        analysis = look(text[:start] + random.choice(["", "\ud800", "x" * 300]) + text[end:])

        assert all(path.is_absolute() for path in analysis.reads + analysis.writes + analysis.mentions)
