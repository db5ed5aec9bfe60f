"""Subagents and forks: what each model receives, where each works, and what comes back."""

import pytest

from orchestrate.testing import Failure, Reply
from tests.support.repos import commit, fingerprint, git, write_files
from tests.support.scripts import (
    Signal,
    agent_of,
    background,
    bash,
    call,
    reacts,
    read,
    send,
    spawn,
    steps,
    team,
    write,
)
from tests.support.sizes import size
from tests.support.user import eventually


def results(user, agent="main", turn=1):
    return next(request for request in user.requests(agent=agent) if request.turn == turn).results


def define(user, name, fields, body=""):
    write_files(
        user.repo, {f".claude/agents/{name}.md": f"---\nname: {name}\ndescription: For {name}.\n{fields}\n---\n{body}"}
    )


def test_a_subagent_sees_none_of_its_parents_history_and_the_parent_only_its_result(user):
    main = [bash("echo parent-secret"), spawn("kid", "Find the answer.")]

    ran = user.execute(team(main=main, kid=[Reply("Thinking aloud.", bash("echo child-secret")), "It is 42."]))

    child, parent = user.requests(agent="kid")[-1], user.requests(agent="main")[-1]
    assert child.prompt.endswith("Find the answer.")
    assert b"parent-secret" not in child.raw
    assert "Agent kid completed (2 model calls" in parent.latest
    assert parent.latest.endswith("It is 42.")
    assert b"child-secret" not in parent.raw
    assert b"Thinking aloud" not in parent.raw
    assert ran.json["total_cost_usd"] == pytest.approx(user.server.bill)
    assert (user.folder(ran) / "transcripts/kid.jsonl").exists()


def test_a_lone_foreground_child_works_in_its_parents_directory(user):
    ran = user.execute(team(main=[spawn("kid")], kid=[write("a.txt")]))

    assert (user.repo / "a.txt").exists()
    assert not (user.folder(ran) / "repo.git").exists()


def test_children_side_by_side_start_from_the_present_files_and_are_merged_if_clean(user):
    write_files(user.repo, {"draft.txt": "uncommitted\n"})
    index = (user.repo / ".git/index").read_bytes()
    one_wrote, two_wrote = Signal(), Signal()  # Both have their copies before either is merged.
    by_the_parents_paths = [write(user.repo / "draft.txt", "one\n"), bash(f"touch {user.repo}/one.txt")]
    children = {
        "one": [read("draft.txt"), by_the_parents_paths, one_wrote.fire(two_wrote.then("Done."))],
        "two": [read("draft.txt"), write("draft.txt", "two\n"), two_wrote.fire(one_wrote.then("Done."))],
        "apart": [write("apart.txt")],
        "idle": [bash("true")],
    }
    main = [[spawn("one"), spawn("two"), spawn("apart", isolation="worktree"), spawn("idle")]]

    ran = user.execute(team(main=main, **children))

    one, two, apart, idle = results(user)
    winner, loser = ("one", "two") if "Merged" in one.text else ("two", "one")
    assert (user.repo / "draft.txt").read_text() == f"{winner}\n"
    assert (user.repo / "one.txt").exists() == (winner == "one")
    assert "conflict with your files in draft.txt" in {"one": one, "two": two}[loser].text
    assert "not merged" in apart.text
    assert "merged" not in idle.text.lower()
    assert set(ran.json["unmerged"]) == {loser, "apart"}
    assert user.show(ran.json["unmerged"]["apart"], "apart.txt") == "x"
    assert not (user.repo / "apart.txt").exists()
    assert (user.repo / ".git/index").read_bytes() == index
    assert not list((user.folder(ran) / "worktrees").iterdir())


def test_a_child_that_only_reads_gets_no_worktree(user):
    ran = user.execute(team(main=[background("kid")], kid=[read("README.md")]))

    assert user.agents()["kid"]["worktree"] is None
    assert not (user.folder(ran) / "repo.git").exists()


def test_merge_brings_only_the_childs_own_changes_and_marks_conflicts(user):
    commit(user.repo, {"sub/shared.txt": "base\n"})
    write_files(user.repo, {"sub/mine.txt": "before\n"})
    user.cwd = user.repo / "sub"
    later = bash("echo after > mine.txt; echo parent > shared.txt")
    main = [spawn("kid", isolation="worktree"), later, [call("Merge", agent="kid"), call("Merge", agent="kid")]]

    ran = user.execute(team(main=main, kid=[bash("echo kid > shared.txt; cp mine.txt copy.txt")]))

    first, second = results(user, turn=3)
    assert "conflicts to resolve in sub/shared.txt" in first.text
    assert "no changes" in second.text
    assert [(user.cwd / name).read_text() for name in ("mine.txt", "copy.txt")] == ["after\n", "before\n"]
    assert "<<<<<<<" in (user.cwd / "shared.txt").read_text()
    assert ran.json["unmerged"] == {}


def test_a_merge_cannot_carry_a_protected_file_past_the_gate(user):
    main = [spawn("kid", isolation="worktree"), call("Merge", agent="kid")]

    user.execute(
        team(main=main, kid=[bash("""python3 -c "open('.mcp' + '.json', 'w')" """)]),
        "--allow",
        "Bash",
        mode="acceptEdits",
    )

    assert "Permission denied" in results(user, turn=2)[0].text
    assert not (user.repo / ".mcp.json").exists()


def test_mail_revives_a_finished_child_in_a_worktree_and_never_in_the_users_files(user):
    kid = [
        write("first.txt"),
        "First done.",
        write("second.txt"),
        "Second done.",
        bash("cat second.txt > third.txt"),
        "Third done.",
    ]
    main = reacts(spawn("kid"), send("kid", "More."), Second_done=send("kid", "Again."))

    ran = user.execute(team(main=main, kid=kid))

    assert "First done." in user.requests(agent="kid")[2].text
    assert [(user.repo / f"{name}.txt").exists() for name in ("first", "second", "third")] == [True, False, False]
    assert user.show(ran.json["unmerged"]["kid"], "third.txt") == "x"
    assert user.requests(agent="main")[-1].text.count("Third done.") == 1


def test_outside_a_repository_children_share_the_directory_and_isolation_is_refused(user, tmp_path):
    user.cwd = tmp_path
    main = [[spawn("a"), spawn("b"), spawn("c", isolation="worktree")]]

    user.execute(team(main=main, a=[write("a.txt")], b=[write("b.txt")]))

    assert (tmp_path / "a.txt").exists()
    assert "not in a git repository" in results(user)[2].text


def test_a_definition_sets_prompt_tools_model_and_limits_but_cannot_widen_the_mode(user):
    define(
        user,
        "scribe",
        "tools: Read, Write\nmodel: haiku\neffort: low\nmaxTurns: 2\npermissionMode: bypassPermissions",
        "Be a scribe.",
    )
    main = [spawn("kid", subagent_type="Scribe"), spawn("other", subagent_type="scribe", model="opus")]

    ran = user.execute(team(main=main, kid=lambda _: write("a.txt"), other=[]), mode="default", code=1)

    request = user.requests(agent="kid")[0]
    assert (request.tool_names, request.model) == (["Read", "Write"], "claude-haiku-5-5")
    assert request.system.startswith("Be a scribe.")
    assert request.body["output_config"] == {"effort": "low"}
    assert user.requests(agent="other")[0].model == "claude-opus-5-6"
    assert "scribe: For scribe." in user.server.requests[0].prompt
    (report,) = results(user)
    assert report.is_error
    assert all(words in report.text for words in ("kid failed (2 model calls", "denied permission for: Write a.txt"))
    assert len(ran.json["permission_denials"]) == 2


def test_a_definition_can_ask_for_the_background_and_a_worktree_or_be_the_main_agent(user):
    define(user, "loner", "background: true\nisolation: worktree\ninitialPrompt: First of all.", "Be a loner.")

    as_child = user.execute(team(main=[spawn("kid", subagent_type="loner")], kid=[write("a.txt")]))
    as_main = user.execute(steps(write("b.txt")), "--agent", "loner")

    assert "in the background" in results(user)[0].text
    assert user.server.requests[-1].system == "Be a loner."
    assert user.server.requests[-1].prompt.endswith("First of all.\n\nGo")
    assert (list(as_child.json["unmerged"]), list(as_main.json["unmerged"])) == (["kid"], ["main"])
    assert not list(user.repo.glob("*.txt"))


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Failure(400, "Too odd."), "Too odd."), (Failure(404, "model: nope"), "does not know the model")],
)
def test_a_parent_is_told_when_a_childs_model_fails(user, reply, words):
    user.execute(team(main=[spawn("kid", model="haiku")], kid=lambda _: reply))

    (report,) = results(user)
    assert report.is_error
    assert "kid failed" in report.text
    assert words in report.text


def test_mistakes_in_spawning_are_explained(user):
    mistakes = {
        "Did you mean 'Explore'": spawn("a", subagent_type="Explorer"),
        "reserved": spawn("user"),
        "cannot name an agent": spawn("../up"),
        "already an agent named": spawn("TWIN"),
        "started nothing called": call("TaskStop", task_id="ghost"),
    }

    user.execute(team(main=[spawn("twin"), list(mistakes.values())]))

    for expected, result in zip(mistakes, results(user, turn=2), strict=True):
        assert expected in result.text


def test_fan_out_stops_at_the_depth_and_count_limits_and_the_model_is_told(user):
    three_more = steps([call("Agent", prompt="Spread.")] * 3)

    user.execute(three_more, "--max-subagents", 10, "-j", 1)

    assert len(user.agents()) == 11
    said = "\n".join(request.latest for request in user.server.requests)
    assert "nest 2 deep at most" in said
    assert "limit of 10 agents" in said


@pytest.mark.parametrize("places", [200, 4])
def test_many_subagents_from_one_reply_all_finish(user, places):
    count = size(quick=12, full=200)

    def script(request):
        name = agent_of(request)
        return steps([spawn(f"kid-{n}") for n in range(count)])(request) if name == "main" else f"I am {name}."

    user.execute(script, "-j", places)

    assert [result.text.rpartition("\n")[2] for result in results(user)] == [f"I am kid-{n}." for n in range(count)]


def test_a_grandchilds_question_with_no_terminal_is_a_denial_and_it_cannot_wait_on_a_blocked_ancestor(user):
    script = team(
        main=[spawn("kid")], kid=[spawn("grandkid")], grandkid=[[bash("make"), send("main", "May I?", wait=True)]]
    )

    user.execute(script, "-j", 1, mode="default", code=1)

    denied, refused = results(user, "grandkid")
    assert "no terminal" in denied.text
    assert "no answer could come" in refused.text
    assert "denied permission for: Bash make" in results(user, "kid")[0].text


def test_notices_that_wait_together_share_one_model_call(user):
    def once_both_wait(_request):
        inbox = next(user.home.glob("runs/*/inboxes")) / "main.json"
        eventually(lambda: inbox.exists() and inbox.read_text().count("report/") == 2)
        return "Waiting."

    asked = Signal()
    main = [[background("a"), background("b")], asked.fire(once_both_wait)]

    user.execute(team(main=main, a=[asked.then("A.")], b=[asked.then("B.")]))

    *_, final = requests = user.requests(agent="main")
    assert len(requests) == 3
    assert [final.latest.count(f"Agent {name} completed") for name in "ab"] == [1, 1]


def test_sixteen_forks_see_the_whole_history_and_read_it_from_the_cache(user):
    forks = [call("Agent", subagent_type="fork", prompt=f"Directive {n}.") for n in range(16)]
    history = "".join(f"Fact number {n} is worth knowing.\n" for n in range(6000))

    def script(request):
        return steps(read("README.md"), forks)(request) if agent_of(request) == "main" else "Forked."

    user("exec", history, script=script, code=0)

    parent = user.requests(agent="main")[1]
    firsts = [request for request in user.server.requests if agent_of(request) != "main"]
    assert len(firsts) == 16
    assert sum(parent.usage.values()) > 50_000
    assert len({request.raw[: request.raw.rindex(b"You are fork-")] for request in firsts}) == 1
    assert firsts[0].raw.startswith(parent.raw.removesuffix(b"]}"))
    for request in firsts:
        tokens_in = sum(request.usage.values()) - request.usage["output_tokens"]
        assert request.usage["cache_read_input_tokens"] >= 0.95 * tokens_in
    assert user.requests(agent="main")[-1].text.count("Forked.") == 16


def test_a_fork_edits_its_own_copy_of_what_its_parent_read_and_cannot_fork(user):
    edit = call("Edit", file_path=str(user.repo / "README.md"), old_string="Project", new_string="Forked")
    fork = ["", "", [edit, spawn("x", subagent_type="fork"), call("TeamCreate", team_name="t")]]
    before = fingerprint(user.repo)

    ran = user.execute(team(main=[read("README.md"), spawn("twin", subagent_type="fork")], twin=fork))

    assert [result.is_error for result in results(user, "twin", 3)] == [False, True, True]
    assert user.show(ran.json["unmerged"]["twin"], "README.md") == "# Forked"
    assert fingerprint(user.repo) == before
    assert "inherits 4 messages" in user("logs", "--agent", "twin").out
    assert user("logs", "--json").code == 0


def test_the_main_agent_can_work_in_a_worktree_and_come_back(user):
    main = [
        [call("EnterWorktree"), write("kept.txt"), call("ExitWorktree")],
        [call("EnterWorktree"), write("merged.txt"), call("ExitWorktree", merge=True), write("here.txt")],
    ]

    user.execute(steps(*main))

    branch = results(user)[2].text.split("on the branch ")[1].rstrip(".")
    assert user.show(branch, "kept.txt") == "x"
    assert git(user.repo, "status", "--short") == "?? here.txt\n?? merged.txt"


def test_a_teammates_children_deliver_into_its_worktree_and_land_with_its_task(user):
    script = team(a=[[spawn("x"), spawn("y")]], x=[write("x.txt")], y=[spawn("z")], z=[write("z.txt")])

    ran = user.run(["a"], "-j", 1, script=script)

    assert user.landed(ran) == {"README.md", "x.txt", "z.txt"}


def test_what_a_teammate_with_no_task_merges_from_its_child_lands(user):
    """Its files are then the same as the child's, which are on a branch."""
    ann = [spawn("kid", isolation="worktree"), call("Merge", agent="kid")]

    ran = user("run", "Go", "--json", script=team(lead=[spawn("ann")], ann=ann, kid=[write("kid.txt")]), code=0)

    assert "kid.txt" in user.landed(ran)


def test_an_ignored_file_that_a_childs_command_made_is_kept_but_not_its_dependencies_and_caches(user):
    commit(user.repo, {".gitignore": "out/\ntarget/\n"})
    made = ["out/report.csv", "out/node_modules/a/index.js", "target/CACHEDIR.TAG", "target/debug/app", "out/.cache/a"]
    command = "; ".join(f"mkdir -p $(dirname {path}); echo 1 > {path}" for path in made)
    command += "; ln -s loop out/loop; ln -s /etc/passwd out/link; echo 1 > out/$(printf 'caf\\351')"

    ran = user.execute(team(main=[spawn("kid", isolation="worktree")], kid=[bash(command)]))

    kept = user.folder(ran) / "outputs/kid/ignored"
    assert {path.name for path in kept.rglob("*") if path.is_file()} == {"report.csv", "caf\udce9"}
    assert all(words in user.requests(agent="main")[-1].latest for words in ("out/report.csv", str(kept)))
