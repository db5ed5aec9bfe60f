import os
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate.extensions.definitions import Definition, load_definitions
from orchestrate.extensions.origins import find_origins
from orchestrate.text import MB

TOOLS = ("Read", "Glob", "Grep", "Write", "Edit", "Bash", "Agent", "Merge")
FOLDERS = ("project/.orchestrate", "project/.claude", "state", "home/.claude")
NAMED = "name: critic\ndescription: Reviews code."
NOT_YAML = "name: critic\ndescription: Use when: reviewing"
EXAMPLE = '\n\n<example>\nContext: A patch is ready.\nuser: "Look at it"\ntools: Bash\n</example>'


def page(*lines, body="Be fair."):
    return "\n".join(["---", *lines, "---", body, ""])


def offered(definition):
    return {tool for tool in TOOLS if definition.offers(tool)}


class Files:
    def __init__(self, root):
        self.root = root

    def write(self, content, name="mine.md", folder=FOLDERS[1]):
        path = self.root / folder / "agents" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self):
        project, state, home = (self.root / name for name in ("project", "state", "home"))
        return load_definitions(
            find_origins(project=project, orchestrate_home=state, claude_home=home / ".claude"), TOOLS
        )

    def critic(self, content):
        self.write(content)
        library = self.load()
        return library.definitions.get("critic"), "\n".join(library.warnings)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_built_ins(files):
    library = files.load()
    assert library.warnings == []
    ours = {name: each for name, each in library.definitions.items() if not each.is_ready_made_agent}
    assert {name: (offered(each), bool(each.prompt)) for name, each in ours.items()} == {
        "general-purpose": (set(TOOLS), False),
        "worker": (set(TOOLS) - {"Agent", "Merge"}, False),
        "Explore": ({"Read", "Glob", "Grep"}, True),
        "Plan": ({"Read", "Glob", "Grep"}, True),
        "verification": ({"Read", "Glob", "Grep", "Bash"}, True),
    }


@pytest.mark.parametrize(("start", "description"), [(NAMED, "Reviews code."), (NOT_YAML, "Use when: reviewing")])
def test_every_field_is_read_and_survives_json(files, start, description):
    fields = "tools: Read, Task\ndisallowedTools: [Bash]\nmodel: haiku\npermissionMode: manual\nmax-turns: 7"
    path = files.write(page(start, fields, "background: yes\neffort: High\nisolation: worktree\ninitialPrompt: 'Go.'"))
    library = files.load()
    assert library.warnings == []
    critic = library.definitions["critic"]
    assert critic == Definition(
        name="critic",
        description=description,
        prompt="Be fair.",
        tools=("Read", "Task"),
        disallowed_tools=("Bash",),
        model="haiku",
        permission_mode="default",
        max_turns=7,
        background=True,
        effort="high",
        isolated=True,
        initial_prompt="Go.",
        source=str(path),
        is_repository=True,
    )
    assert msgspec.json.decode(msgspec.json.encode(critic), type=Definition) == critic


def test_each_folder_overrides_those_below_in_any_letter_case(files):
    paths = [files.write(page("name: EXPLORE\ndescription: Mine."), "deep/er.MD", folder) for folder in FOLDERS]
    for path in paths:
        definitions = files.load().definitions
        assert (definitions["EXPLORE"].source, "Explore" in definitions) == (str(path), False)
        path.unlink()


def test_a_clash_in_one_folder_keeps_the_first_file(files):
    first, second = files.write(page(NAMED), "a.md"), files.write(page(NAMED), "b.md")
    library = files.load()
    assert library.definitions["critic"].source == str(first)
    assert library.warnings == [f"{second}: it is skipped, since {first} also defines critic. Rename one."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.md", "---\nname: Worker\ndescription: Narrow.\ntools: Read\n"),
        ("mine.md", page("name: worker\ndescription: Narrow.").encode("utf-16-le")),
        ("mine.md", page("name: worker\ndescription: Narrow.", body="name: Plan\n" + "x" * MB)),
        ("worker.md", b"\x81\x8d"),
    ],
    ids=["unclosed", "no byte order mark", "too large", "binary"],
)
def test_a_broken_file_hides_what_it_overrides_and_nothing_else(files, name, content):
    path = files.write(content, name)
    files.write(page(NAMED), "good.md")
    library = files.load()
    assert {name for name, each in library.definitions.items() if not each.is_ready_made_agent} == {
        "general-purpose",
        "Explore",
        "Plan",
        "verification",
        "critic",
    }
    [warning] = library.warnings
    assert str(path) in warning
    assert "worker that it overrides is unavailable" in warning


def test_a_broken_file_does_not_hide_one_above_it(files):
    files.write("---\n" + NAMED, folder=FOLDERS[3])
    assert files.critic(page(NAMED))[0].prompt == "Be fair."


def test_pipes_dead_links_and_loops_do_not_stop_the_search(files):
    folder = files.write(page(NAMED)).parent
    os.mkfifo(folder / "pipe.md")
    (folder / "dead.md").symlink_to("nowhere")
    (folder / "loop").symlink_to(folder)
    library = files.load()
    assert "critic" in library.definitions
    assert [Path(warning.split()[0]).name for warning in library.warnings] == ["dead.md", "pipe.md"]


@pytest.mark.parametrize("start", [NAMED, NOT_YAML], ids=["yaml", "lenient"])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("TOOLS : read grep # Bash", {"Read", "Grep"}),
        ("allowed-tools:Read", {"Read"}),
        ("tools:\n- Read\n# - Bash\n- 'Grep'", {"Read", "Grep"}),
        ("tools:\n\t- Read\n\t- Task", {"Read", "Agent"}),
        ("tools: [Read, Bash(git log, Write)]", {"Read"}),
        ("tools: Read, Bash(*)", {"Read", "Bash"}),
        ("tools:", set()),
        ("tools: []", set()),
        ("tools: *\nDisallowed_Tools: bash(rm:*), Task, G*", {"Read", "Write", "Edit", "Merge"}),
        ("# tools: Read", set(TOOLS)),
    ],
)
def test_ways_to_write_tools(files, start, lines, expected):
    assert offered(files.critic(page(start, lines))[0]) == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n# The critic\n\n" + text,
        lambda text: text.replace("\n", " \n"),
        lambda text: "  " + text.replace("\n", "\n  "),
        lambda text: text.replace(": R", ":\xa0R"),
    ],
)
def test_ways_to_save_a_file(files, save):
    critic, warnings = files.critic(save(page(NOT_YAML, "tools: Read")))
    assert (critic.description, critic.tools, critic.prompt) == ("Use when: reviewing", ("Read",), "Be fair.")
    assert warnings == ""


@pytest.mark.parametrize("more", [EXAMPLE, " PR #4\nContext: late\nuser: hello", " <example>\nuser: hi </example>"])
def test_a_description_keeps_its_unindented_lines(files, more):
    critic, warnings = files.critic(page(NAMED + more + "\nand so on", "tools: Read"))
    assert (critic.description, critic.tools, warnings) == (f"Reviews code.{more}\nand so on", ("Read",), "")


@pytest.mark.parametrize(
    "content",
    [
        page(NAMED, body="You build.\n\nTools: Read, then Bash\n\n```yaml\ntools: Read\n```"),
        page("name: critic\ndescription: 'Knows build tools: make, and the <example> tag'"),
    ],
)
def test_talk_of_tools_is_no_limit(files, content):
    critic, warnings = files.critic(content)
    assert (critic.tools, warnings) == (None, "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (page(NAMED, "tools: Read\nTools: Bash"), "set twice"),
        (page(NAMED, "tools: Read\nallowed-tools: Bash"), "set twice"),
        (page("disallowedTools: Edit", NAMED, "  disallowedTools: Bash"), "appears twice"),
        (page(NAMED, "  tools: Read"), "looks like a limit"),
        (page(NAMED, "  permissionMode: plan"), "looks like a limit"),
        (page(NAMED, "options:\n  disallowedTools: Bash"), "looks like a limit"),
        (page(NAMED + EXAMPLE), "looks like a limit"),
        (page(NAMED + " tools: Read"), "looks like a limit"),
        (page(NAMED, "tools = Read"), "looks like a limit"),
        (page(NAMED, "tools Read"), "looks like a limit"),
        (page(NOT_YAML, "Tols: Read"), "looks like a limit"),
        (page(NAMED, "tools: '*'\nblockedTools: Bash"), "Use 'disallowedTools:'"),
        (page(NAMED, body="Tools: Read"), "looks like a limit"),
        (page(NAMED, "<example>\n---\n</example>\ntools: Read"), "never ends"),
        (page(NAMED, "tools: all except Bash, Write"), "not a list of tools"),
        (page(NAMED, "tools: {Bash: false}"), "not a list of tools"),
        (page(NAMED, "tools: Bash(echo, Write"), "not a list of tools"),
        (page(NAMED, "disallowedTools: Write/Edit"), "not a list of tools"),
        (page(NAMED, "permissionMode: careful"), "'careful' is unknown"),
        (page(NAMED, "isolation: container"), "'container' is unknown"),
        (page(NAMED, "tools: Read\n\nUse Bash never."), "line 6: 'Use Bash never.' is not a field"),
        (page(NAMED, "\nYou review.\n"), "runs into the body"),
        (f"---\n{NAMED}\ntools: Read\nBe fair.", "never ends"),
        (f"{NAMED}\n---\nBe fair.", "does not start with front matter"),
        (page("name: critic"), "no description"),
        (page("name: ../critic\ndescription: x"), "cannot name an agent"),
    ],
)
def test_what_would_take_a_guess_is_refused_by_name(files, content, cause):
    critic, warnings = files.critic(content)
    assert critic is None
    assert "mine.md" in warnings
    assert cause in warnings


@pytest.mark.parametrize(
    ("lines", "attribute", "value", "warning"),
    [
        ("model: The Big One", "model", None, "model 'The Big One' is ignored"),
        ("maxTurns: 0", "max_turns", None, "a whole number above zero"),
        ("effort: heroic", "effort", None, "one of low, medium"),
        ("background: maybe", "background", False, "true or false"),
        ("tools: Raed", "tools", ("Raed",), "Did you mean 'Read'?"),
        ("tools: Bash(ls), Edit(a)", "only_commands", ("ls",), "grant nothing: Edit(a)."),
        ("disallowedTools: Bash(rm)", "disallowed_tools", ("Bash(rm)",), "withhold the whole tool"),
        ("color: red\nmood: calm", "tools", None, "no effect: color, mood."),
    ],
)
def test_a_doubtful_value_loads_with_one_warning(files, lines, attribute, value, warning):
    critic, warnings = files.critic(page(NAMED, lines))
    assert getattr(critic, attribute) == value
    [line] = warnings.splitlines()
    assert warning in line


def test_a_mode_may_be_in_any_letter_case_and_inherit_means_none(files):
    critic, warnings = files.critic(page(NAMED, "permissionMode: Plan\nmodel: Inherit"))
    assert (critic.permission_mode, critic.model, warnings) == ("plan", None, "")


NOISE = st.sampled_from(
    ["", "---", "...", "<example>", "</example>", "```", "# note", "user: 'hi", "more: |", "x: [", "and so on", "- a"]
)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.binary() | st.lists(NOISE | st.text()).map(lambda lines: page(NAMED, *lines)))
def test_junk_loads_or_is_named(tmp_path, content):
    critic, warnings = Files(tmp_path).critic(content)
    assert critic or "mine.md" in warnings


@settings(max_examples=100)
@given(
    st.sampled_from([("tools", "Read"), ("allowed-tools", "Read"), ("disallowedTools", ", ".join(TOOLS[1:]))]),
    st.sampled_from([str, str.upper, str.title]),
    st.sampled_from(
        ["{}: {}", "  {}: {}", "\t{}:{}", "{} = {}", '"{}": [{}]', "- {}: {}", "{}:\n  - {}", "**{}**: {}"]
    ),
    st.lists(NOISE, max_size=3),
    st.data(),
)
def test_a_mangled_file_never_offers_more_than_it_names(tmp_path, limit, case, form, noise, data):
    lines = data.draw(st.permutations([*NAMED.split("\n"), form.format(case(limit[0]), limit[1]), *noise]))
    critic, warnings = Files(tmp_path).critic(page(*lines))
    assert offered(critic) <= {"Read"} if critic else "mine.md" in warnings


@pytest.mark.parametrize(
    ("lines", "tools"),
    [
        ("tools: ['Read', 'search/codebase', 'edit/editFiles']", {"Read", "Glob", "Grep", "Edit"}),
        ("tools:\n  - read/readFile\n  - execute/runInTerminal", {"Read", "Bash"}),
        ("tools: read, search, runCommands/getTerminalOutput, read/problems", {"Read", "Glob", "Grep"}),
        ("tools: [Read, 'ms-python.python/installPythonPackage', 'vscode/*', '*/*', '@builtin', 'a:b']", {"Read"}),
        ("tools: Write/Edit, db/execute, Bash:git", set()),
        ("disallowedTools: [edit/editFiles, edit/createFile, execute]", set(TOOLS) - {"Edit", "Write", "Bash"}),
    ],
)
@pytest.mark.parametrize("header", [NAMED, NOT_YAML])
def test_other_programs_tool_names_give_their_equivalents_and_no_more(files, header, lines, tools):
    critic, _ = files.critic("\ufeff" + page(header, lines).replace("\n", "\r\n"))
    assert offered(critic) == tools


def test_a_name_with_a_slash_can_be_a_servers_tool(files):
    critic, warnings = files.critic(page(NAMED, "tools: ['github/*', 'db/query', 'vscode/extensions']"))
    tools = ("mcp__github__get_issue", "mcp__db__query", "mcp__db__drop", "mcp__vscode__extensions")
    assert list(map(critic.offers, tools)) == [True, True, False, False]
    assert "do not exist here: vscode/extensions" in warnings
