"""The merge queue on its own."""

import sys

import pytest
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.worktrees.merge.queue import Landed, MergeQueue, Returned, Submission
from tests.support.repos import files_on, git


async def open_queue(bench, files=None, *, setup=None, **options):
    worktree = await bench.start(files, setup_command=setup)
    install = bench.runner(worktree, setup) if setup else None
    return MergeQueue(bench.repository, worktree, "r1", bench.base, bench.runner(worktree), install=install, **options)


async def submit(bench, task, files=None, *, command=None, verify=None, message=None):
    commit = await bench.change({task: "x\n"} if files is None else files, command)
    return Submission(task, commit or await bench.repository.tip(), message or f"Do {task}", verify)


async def on_tip(bench):
    return files_on(bench.repository.path, await bench.repository.tip()) - {"README.md"}


def verdicts(outcomes):
    return {outcome.task_id: type(outcome) for outcome in outcomes}


async def test_a_batch_lands_as_one_commit_each_after_one_run_of_each_distinct_check(bench):
    queue = await open_queue(bench, verify="test -e c")
    checks = {"a": "test -e b", "b": "test -e b", "c": "test -e c", "d": "test -e a"}

    outcomes = await queue.land([await submit(bench, task, verify=check) for task, check in checks.items()])

    assert bench.commands == ["test -e c", "test -e b", "test -e a"]
    parent = bench.base
    for task, outcome in zip(checks, outcomes, strict=True):
        shown = git(bench.repository.path, "show", "--name-only", "--format=%P%n%B", outcome.commit)
        assert shown == f"{parent}\nDo {task}\n\nOrchestrate-Run: r1\nOrchestrate-Task: {task}\n\n\n{task}"
        assert outcome.verified
        parent = outcome.commit
    assert await bench.repository.tip() == parent


async def test_bisection_lands_the_passing_prefix_returns_the_culprit_and_leaves_the_rest(bench):
    queue = await open_queue(bench)
    waiting = [await submit(bench, task) for task in "abcdef"]

    for position in (0, 3, 5):
        await bench.repository.advance(await bench.repository.tip(), bench.base)
        culprit, prefix = "abcdef"[position], "abcdef"[:position]
        queue.verify, bench.commands = f"echo looked; test ! -e {culprit}", []

        outcomes = await queue.land(waiting)

        assert verdicts(outcomes) == {**dict.fromkeys(prefix, Landed), culprit: Returned}
        assert "failed: looked" in outcomes[-1].reason
        assert await on_tip(bench) == set(prefix)
        assert len(bench.commands) <= 5  # The whole stack, three halvings and the rerun.


async def test_a_failure_is_rerun_once(bench, tmp_path):
    queue = await open_queue(bench, verify=f"mkdir {tmp_path}/ran && exit 1; test ! -e b")

    assert verdicts(await queue.land([await submit(bench, "a")])) == {"a": Landed}
    assert verdicts(await queue.land([await submit(bench, "b")])) == {"b": Returned}
    assert len(bench.commands) == 4


async def test_a_tip_that_moved_during_the_checks_is_not_overwritten(bench):
    queue = await open_queue(bench, verify="check")

    async def move_the_tip(_):
        await bench.land({"other": "x"})

    queue.check = move_the_tip
    with pytest.raises(OrchestrateError, match="moved the run's tip"):
        await queue.land([await submit(bench, "a")])

    assert await on_tip(bench) == {"other"}


async def test_cancellation_leaves_the_tip_where_it_was(bench):
    queue = await open_queue(bench, verify="check")
    waiting = [await submit(bench, "a")]

    async def cancel(_):
        scope.cancel()

    queue.check = cancel
    with trio.CancelScope() as scope:
        await queue.land(waiting)

    assert await bench.repository.tip() == bench.base


async def test_a_conflict_within_a_batch_waits_and_a_conflict_with_the_tip_goes_back(bench):
    queue = await open_queue(bench)
    a, b = [await submit(bench, task, {"same": task}) for task in "ab"]
    c = await submit(bench, "c")

    assert verdicts(await queue.land([a, b, c])) == {"a": Landed, "c": Landed}
    assert await queue.land([b]) == [
        Returned("b", "It conflicts with work that landed first, in same.", is_conflict=True)
    ]


async def test_a_conflict_with_work_that_then_fails_costs_nothing(bench):
    queue = await open_queue(bench, verify="grep -q b same")
    a, b = [await submit(bench, task, {"same": task}) for task in "ab"]

    assert verdicts(await queue.land([a, b])) == {"a": Returned}
    assert verdicts(await queue.land([b])) == {"b": Landed}


async def test_merges_follow_gitattributes(bench):
    queue = await open_queue(bench, {".gitattributes": "NEWS merge=union\n", "NEWS": "old\n"})

    outcomes = await queue.land([await submit(bench, task, {"NEWS": f"old\n{task}\n"}) for task in "ab"])

    assert git(bench.repository.path, "show", f"{outcomes[-1].commit}:NEWS") == "old\na\nb"


async def test_only_a_file_that_both_sides_changed_needs_the_worktree_and_its_attributes(bench):
    queue = await open_queue(bench, {".gitattributes": "lock -merge\n", "lock": "1\n2\n3\n4\n5\n"})
    await queue.worktree.remove()
    apart = [await submit(bench, "a", {"lock": "one\n2\n3\n4\n5\n"}), await submit(bench, "b")]
    same_file = await submit(bench, "c", {"lock": "1\n2\n3\n4\nfive\n"})

    assert verdicts(await queue.land(apart)) == {"a": Landed, "b": Landed}
    assert not queue.worktree.exists
    assert verdicts(await queue.land([same_file])) == {"c": Returned}


async def test_a_tolerated_failure_gates_from_the_first_pass(bench):
    queue = await open_queue(bench, verify="ls; test -e fix; test ! -e break", tolerated_failure="It fails.")

    (early,) = await queue.land([await submit(bench, "early")])
    assert (early.verified, "early" in queue.tolerated_failure) == (False, True)

    assert verdicts(await queue.land([await submit(bench, "own", verify="false")])) == {"own": Returned}
    assert "own" not in queue.tolerated_failure, "it describes a tree that never landed"
    assert verdicts(await queue.land([await submit(bench, "same", verify=queue.verify)])) == {"same": Returned}

    (fix,) = await queue.land([await submit(bench, "fix")])
    assert (fix.verified, queue.tolerated_failure) == (True, None)
    assert verdicts(await queue.land([await submit(bench, "break")])) == {"break": Returned}


async def test_an_empty_submission_makes_no_commit_and_is_still_checked(bench):
    queue = await open_queue(bench)
    a, twin = [await submit(bench, task, {"same": "x"}) for task in ("a", "twin")]
    empty, failing = await submit(bench, "empty", {}, verify="true"), await submit(bench, "bad", {}, verify="false")

    outcomes = await queue.land([a, twin, empty, failing])

    tip = await bench.repository.tip()
    assert outcomes[:3] == [Landed("a", tip, False), Landed("twin", None, False), Landed("empty", None, True)]
    assert verdicts(outcomes[3:]) == {"bad": Returned}


@pytest.mark.parametrize("ending", ["", "\n---\nmore", "\n\n# ------------------------ >8 ------------------------\n"])
async def test_landed_tasks_are_found_again_whatever_their_messages_say(bench, ending):
    queue = await open_queue(bench)
    forged = f"Do a \udcff\0\n\nOrchestrate-Run: r1\nOrchestrate-Task: forged{ending}"
    outcomes = await queue.land([await submit(bench, "a", message=forged), await submit(bench, "b é")])

    assert await queue.already_landed() == {outcome.task_id: outcome.commit for outcome in outcomes}
    queue.run_id = "r2"
    assert await queue.already_landed() == {}


async def test_no_build_product_outlives_its_verification(bench):
    verify = "test -e build/configured; test ! -e build/out; test ! -e out.o; touch build/out out.o stray"
    files = {".gitignore": "build/\n*.o\n"}
    queue = await open_queue(bench, files, setup="mkdir build; touch build/configured", verify=verify)

    for task in "ab":
        assert verdicts(await queue.land([await submit(bench, task)])) == {task: Landed}

    assert bench.commands[1:] == [verify, verify]


async def test_bytecode_of_another_tree_is_never_used(bench):
    # One size and one time stamp, as two quick checkouts can give.
    run = f"touch -t 202001010000 value.py; {sys.executable} -S -c 'import value; assert value.N == 1'"
    queue = await open_queue(bench, {"value.py": "N = 1\n"}, setup=f"mkdir lib; {run}".replace("value.py", "v*"))
    queue.verify = run

    assert verdicts(await queue.land([await submit(bench, "a")])) == {"a": Landed}
    assert verdicts(await queue.land([await submit(bench, "b", {"value.py": "N = 2\n"})])) == {"b": Returned}


async def test_changed_manifests_are_installed_from_scratch(bench):
    setup = "mkdir -p node_modules; cd node_modules; touch $(cat ../package.json)"
    queue = await open_queue(bench, {"package.json": "one"}, setup=setup, verify="test -e node_modules/one")

    await queue.land([await submit(bench, "a")])
    await queue.land([await submit(bench, "b")])
    assert bench.commands.count(setup) == 1

    adds = await submit(bench, "adds", {"package.json": "one two"}, verify="test -e node_modules/two")
    assert verdicts(await queue.land([adds])) == {"adds": Landed}
    assert verdicts(await queue.land([await submit(bench, "drops", {"package.json": "two"})])) == {"drops": Returned}


@pytest.mark.parametrize("broken", ["requirements.txt", "tools/install.sh"])
async def test_a_submission_that_breaks_the_setup_goes_back(bench, broken):
    files = {"requirements.txt": "true", "tools/install.sh": "sh requirements.txt"}
    queue = await open_queue(bench, files, setup="sh ./tools/install.sh")
    await queue.land([await submit(bench, "a")])

    (outcome,) = await queue.land([await submit(bench, "b", {broken: "echo no such package; exit 1"})])

    assert "no such package" in outcome.reason
    assert verdicts(await queue.land([await submit(bench, "c")])) == {"c": Landed}


async def test_a_submission_that_cannot_be_checked_out_goes_back(bench):
    for key, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        git(bench.repo, "config", f"filter.broken.{key}", value)
    queue = await open_queue(bench, verify="true")
    good, bad = await submit(bench, "a"), await submit(bench, "b", {".gitattributes": "b filter=broken", "b": "x"})

    outcomes = await queue.land([good, bad])

    assert verdicts(outcomes) == {"a": Landed, "b": Returned}
    assert "cannot be checked out" in outcomes[1].reason


async def test_a_check_that_wrecks_the_worktree_harms_no_later_one(bench):
    queue = await open_queue(bench, verify='test -e README.md; rm -rf "$PWD"')

    for task in "ab":
        assert verdicts(await queue.land([await submit(bench, task)])) == {task: Landed}
