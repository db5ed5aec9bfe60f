"""Skills in a chat, on a real pseudo-terminal."""

from pathlib import Path

from orchestrate.testing import in_order
from tests.support.repos import write_files
from tests.support.screen import ENTER, ESCAPE, control, on_screen
from tests.support.skills import install, page


def test_a_skill_is_completed_listed_used_and_interrupted(user):
    review = page("description: Looks it over\nargument-hint: [file]", body="Review $ARGUMENTS.")
    slow = page("allowed-tools: Bash", body="!`touch begun; sleep 60`")
    install(Path.home(), review=review, slow=slow, unseen=page("user-invocable: false"))
    write_files(user.repo, {"a.txt": "its content"})
    with on_screen(user, "chat", script=in_order("Reviewed.", "Still here.")) as screen:
        screen.expect("default mode")
        screen.type("/rev")
        screen.expect("[file] Looks it over")
        screen.type(control("u"), "/help", ENTER)
        screen.expect("/review [file]", "/slow")
        assert "/unseen" not in screen.text
        screen.type("/review @a.txt now", ENTER)
        screen.expect("Reviewed.")
        screen.type("/slow", ENTER)
        screen.until((user.repo / "begun").exists)
        screen.type(ESCAPE)
        screen.expect("nterrupted")
        screen.type("Hello", ENTER)
        screen.expect("Still here.")
    first, second = user.server.requests
    assert ("Review @a.txt now." in first.text, first.text.count("its content")) == (True, 1)
    assert "The skill slow" not in second.text
