"""The chat's `/diff`, `/effort`, `/init` and `/review`, on a real pseudo-terminal."""

import pytest

from orchestrate.testing import in_order
from tests.support.repos import write_files
from tests.support.screen import ENTER, UP, on_screen
from tests.support.scripts import bash, write


@pytest.mark.slow
def test_init_diff_effort_and_review(user):
    write_files(user.repo, {"mine.txt": "my own\n"})
    edits = [write("CLAUDE.md", "Run make \x1b[2J\n"), bash(r"rm README.md; printf 'a\0b' > image.bin")]
    script = in_order(*edits, "Written.", "No defect.", "Nor there.")
    with on_screen(user, "chat", "--permission-mode", "bypassPermissions", script=script, rows=50) as screen:
        screen.expect("bypassPermissions mode")
        screen.type("/diff", ENTER)
        screen.expect("No file of yours differs")
        screen.type("/init Mention make", ENTER)
        screen.expect("Written.")
        screen.type("/diff", ENTER)
        screen.expect("CLAUDE.md  new, +1 -0", "+ Run make \\x1b[2J", "README.md  deleted", "image.bin  new; binary")
        assert "mine.txt" not in screen.text
        screen.type("/effort loads", ENTER)
        screen.expect("has no effort 'loads'")
        screen.type("/effort LOW", ENTER, "/review", ENTER)
        screen.expect("The effort is low.", "No defect.")
        screen.type("/effort", ENTER)
        screen.expect("▸ 2. low")
        screen.type(UP, ENTER)
        screen.expect("left to the model")
        screen.type("/review the last commit", ENTER)
        screen.expect("Nor there.")

    init, *_, review, named = requests = user.server.requests
    assert all(text in init.latest for text in ("CLAUDE.md", "Mention make"))
    assert ("uncommitted changes" in review.latest, "the last commit" in named.latest) == (True, True)
    assert [each.body.get("output_config") for each in requests[-3:]] == [None, {"effort": "low"}, None]
