"""What the user is told when the sandbox keeps a file from `--verify`."""

from tests.support.repos import commit
from tests.support.sandbox import needs_sandbox


@needs_sandbox()
def test_a_failing_base_names_the_rules_that_hide_something(user):
    commit(user.repo, {"vendor/dep.txt": "x"})
    rules = ("--deny", "Read(./vendor/**)", "--deny", "Read(./absent)")

    ran = user.run(["a"], "--sandbox", "on", *rules, "--verify", "cat vendor/dep.txt", code=2)

    assert "hides vendor because of the deny rule Read(./vendor/**)" in ran.err
    assert "absent" not in ran.err
