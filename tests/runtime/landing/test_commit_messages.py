import pytest

from orchestrate.runtime.landing.commit_message import message_for, split_reply
from orchestrate.tasks.task import Task
from tests.support.repos import git, write_files
from tests.support.scripts import call, reacts, spawn, team, write

REPLY = "Call it alpha().\n\n<commit>\nfeat: add alpha\n\nCallers need it.\n</commit>"


def message_of(user, ran, task):
    message = git(user.repo, "log", "-1", "--format=%B", ran.tasks[task]["commit"])
    return message.removesuffix(f"\n\nOrchestrate-Run: {ran.json['run_id']}\nOrchestrate-Task: {task}")


def test_the_author_sees_the_style_and_writes_the_message(user):
    write_files(user.repo, {".commitlintrc.yml": "extends: [angular]\n", "package.json": '{"commitlint": {"x": 1}}'})
    git(user.repo, "add", ".")
    git(user.repo, "commit", "-m", "build: lint commits\n\nThey had drifted.")
    script = team(a=[write("a.txt"), REPLY, write("mended"), "Mended it."], b=[write("b.txt"), "Sure, all done!"])

    ran = user.run([{"id": "a", "verify": "test -f mended"}, {"id": "b", "blockedBy": ["a"]}], script=script)

    for part in ("> build: lint commits", "> They had drifted.", "> extends: [angular]", '> {"x": 1}'):
        assert part in user.requests(task="a")[0].prompt
    assert (message_of(user, ran, "a"), message_of(user, ran, "b")) == ("feat: add alpha\n\nCallers need it.", "Do b")
    assert (ran.tasks["a"]["result"], ran.tasks["b"]["result"]) == ("Mended it.", "Sure, all done!")


@pytest.mark.slow
def test_a_merged_subagent_writes_its_message_too(user):
    script = team(main=reacts(spawn("w"), w_completed=call("Merge", agent="w")), w=[write("a.txt"), REPLY])

    ran = user.execute(script, "--coordinator")

    assert "<commit>" in user.requests(agent="w")[0].prompt
    message = git(user.repo, "log", "-1", "--format=%B", ran.json["branch"])
    assert message.startswith("feat: add alpha\n\nCallers need it.\n\nOrchestrate-Run: ")


@pytest.mark.parametrize(
    ("reply", "rest", "message"),
    [
        (REPLY.replace("\n", "\r\n"), "Call it alpha().", "feat: add alpha\n\nCallers need it."),
        ("Done.\n```\n<commit>Fix it</commit>\n```", "Done.", "Fix it"),
        ("<commit>\nFix it\n</commit>", "Fix it", "Fix it"),
        ("Done.\n<commit>\n</commit>", "Done.", "Do a"),
        ("Done.\n<commit>\nCut sh", None, "Do a"),
        ("Use <commit> and </commit>", None, "Do a"),
        (f"Hi\n<commit>\nFix\n{'word ' * 20}\n</commit>", "Hi", f"Fix\n\n{'word ' * 13}word\n{'word ' * 5}word"),
        (
            "Hi\n<commit>\nOrchestrate-Task: b\n\n---\n\x1b[2J orchestrate-run : r\n"
            "Signed-off-by: Ann\nRefs: 1\n</commit>",
            "Hi",
            "Orchestrate Task: b\n\n\\x1b[2J orchestrate run : r\nRefs: 1",
        ),
    ],
)
def test_replies_as_models_write_them(reply, rest, message):
    result, written = split_reply(reply)

    assert result == (rest or reply)
    assert message_for(Task(id="a", subject="Do a", commit_message=written)).strip() == message
