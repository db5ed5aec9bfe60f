import pytest

from orchestrate.forges.references import inert, inert_message


@pytest.mark.parametrize(
    ("text", "active"),
    [
        ("cc @ann and @firm/team", "@ann @firm"),
        ("Fixes #12, fixes GH-13, closes !14", "#12 GH-13 !14"),
        ("Closes https://forge.invalid/ann/shop/issues/12", "issues/12"),
        ("&#64;ann &commat;ann @<!-- -->ann", "&#64; &commat; <!--"),
        ("![](https://forge.invalid/x) <img src=x>", "![ <img"),
    ],
)
def test_markdown_reads_the_same_and_does_nothing(text, active):
    assert inert(text).replace("\u200b", "") == text
    assert [each for each in active.split() if each in inert(text)] == []


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("Fixes: #12 and RESOLVED ann/shop#3", "Fixes: issue #12 and RESOLVED issue ann/shop#3"),
        ("closes https://forge.invalid/a/b/issues/1", "closes issue https://forge.invalid/a/b/issues/1"),
        ("Thanks, @ann. Use @scope/name", "Thanks, `@ann`. Use `@scope/name`"),
    ],
)
def test_a_commit_message_closes_nothing_and_mentions_nobody(text, safe):
    assert inert_message(text) == inert_message(safe) == safe


def test_ordinary_text_is_left_alone():
    assert inert("a < b && c! # 1") == "a < b && c! # 1"
    assert inert_message("See #12, the prefix #3, ann@example.invalid") == "See #12, the prefix #3, ann@example.invalid"
