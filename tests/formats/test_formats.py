import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrate.errors import UsageError
from orchestrate.formats import as_written, load_data, parse_json, parse_spelled, parse_yaml
from orchestrate.text import MB

DATA = {"name": "café", "items": [{"size": 1.5, "on": True}]}
SAMPLES = {
    "json": '{"name": "café",\n "items": [{"size": 1.50, "on": true}]}\n',
    "yaml": "# a = b\nname: café\nitems:\n  - {size: 1.50, on: true}\n",
    "toml": '# a: b\nname = "café"\n[[items]]\nsize = 1.50\non = true\n',
}


@pytest.fixture
def load(tmp_path):
    def load(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_data(tmp_path / name, max_bytes=MB)

    return load


@pytest.mark.parametrize("kind", SAMPLES)
def test_formats_are_told_by_extension_or_content(load, kind):
    for name in (f"a.{kind}", f"A.{kind.upper()}", "a.txt", "a"):
        assert load(name, SAMPLES[kind]) == DATA


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(load, kind, encoding):
    assert load("a", SAMPLES[kind].replace("\n", "\r\n"), encoding) == DATA


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[tasks]]\na = 1", {"tasks": [{"a": 1}]}),
        ("[a, b]", ["a", "b"]),
        ("[a]", ["a"]),
        ("{a: b = c}", {"a": "b = c"}),
        ("- a = b", ["a = b"]),
        ('[\n\t"a = b"\n]', ["a = b"]),
    ],
)
def test_content_that_resembles_another_format(load, text, expected):
    assert load("a", text) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.JSON", "a: 1", "line 1: invalid JSON"),
        ("a.json", "", "empty"),
        ("a.json", "My settings\n{}", "line 1.*'My settings' reads as a title"),
        ("a.yaml", "\nMy plan\n\na: 1", "line 2.*reads as a title"),
        ("a.toml", "My plan\na = 1", "line 1.*reads as a title"),
        ("a.json", '{"a": 1,\n}', "Remove the comma"),
        ("a.json", '{\n// note\n"a": 1}', "line 2.*Remove the comment"),
        ("a", '{"a": [1,\n2', "line 2.*ends too early"),
        ("a.json", "{\u201ca\u201d: 1}", "curly quotes"),
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.json", '{"b": {"a": "{"},\n"a": 1,\n"\\u0061": 2}', "line 3: the key 'a' appears twice"),
        ("a.json", '{"\\ud800": 1, "\\ud801": 2}', "appears twice"),
        ("a.yaml", "a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        ("a.yaml", "1: a\n'1': b", "line 2: the key '1' appears twice"),
        ("a.yaml", "<<: {a: 1}\n<<: {b: 1}", "line 2: the key '<<' appears twice"),
        ("a.yaml", "a:\n\tb: 1", "line 2.*no tabs"),
        ("a.yaml", "a: 1\nb: Fix: this", "line 2.*in quotes"),
        ("a.yaml", 'a: 1\nb: "open\nc: 2\nd: 3', "line 2.*quoted scalar"),
        ("a.yaml", "a:\xa0b\nc: d", "no-break space"),
        ("a.yaml", "a: 1\nb: \0", r"line 2.*U\+0000"),
        ("a.yaml", "a: 1\n---\nb: 2", "line 2: a second YAML document"),
        ("a.yaml", "a: *.py", "line 1.*alias.*in quotes"),
        ("a.yaml", "a: *py", r"'\*py' has no anchor"),
        ("a.yaml", "a: &a [*a]", "recursive"),
        ("a.yaml", "a: !!python/name:os.getcwd ''", "tag .* is not supported"),
        ("a.yaml", "a: ! grep TODO", "tag '!'.*in quotes"),
        ("a.yaml", "[a]: 1", "a key must be text"),
        ("a.yaml", "<<: 1", "only mappings"),
        ("a.yaml", '"\\UFFFFFFFF"', "out of range"),
        ("a.yaml", "%YAML 1.9\n---\na", "out of range"),
        ("a.toml", "a = 1\na = 2\n", "line 2: invalid TOML.*each key once"),
        ("a.toml", "a = 1\nb = [", "line 2: invalid TOML"),
        pytest.param("a.toml", "a = " + "9" * 5000, "too many digits", id="long number"),
    ],
)
def test_errors_name_the_file_and_the_cause(load, name, text, message):
    with pytest.raises(UsageError, match=f"/{name}[,:].*{message}"):
        load(name, text)


def test_lines_are_counted_from_the_start_of_the_enclosing_file():
    with pytest.raises(UsageError, match=r"^jobs\.jsonl, line 7: "):
        parse_json("{", "jobs.jsonl", first_line=7)
    with pytest.raises(UsageError, match=r"^agent\.md, line 3: "):
        parse_yaml("a: 1\na: 2", "agent.md", first_line=2)


@pytest.mark.parametrize(
    ("name", "nest"),
    [
        ("a.json", lambda levels: "[" * levels + "]" * levels),
        ("a.json", lambda levels: '{"a":' * levels + "1" + "}" * levels),
        ("a.yaml", lambda levels: "- " * levels + "a"),
        ("a.yaml", lambda levels: "- &a\n  " + "- " * (levels - 2) + "a\n- [*a]"),
        ("a.toml", lambda levels: "a = " + "[" * (levels - 1) + "]" * (levels - 1)),
        ("a.toml", lambda levels: ".".join(['"a"'] * levels) + " = 1"),
    ],
)
def test_nesting_stops_at_64_levels(load, name, nest):
    assert load(name, nest(64))
    for levels in (65, 50_000):
        with pytest.raises(UsageError, match="limit of 64 levels"):
            load(name, nest(levels))


def test_dots_in_toml_text_are_not_nesting(load):
    dots = "a." * 100
    text = f"# {dots}\na = '{dots}'\nb = \"{dots}\"\nc = '''\n{dots}'''\n" + f'd = """\n{dots}"""\n'
    assert load("a.toml", text + f"e = {[0.5] * 100}") == {**dict.fromkeys("abcd", dots), "e": [0.5] * 100}


@pytest.mark.parametrize("shape", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_count_at_their_expanded_size(shape):
    levels = [f"l{n + 1}: &l{n + 1} " + shape.format(", ".join([f"*l{n}"] * 10)) for n in range(12)]
    with pytest.raises(UsageError, match="aliases expand the YAML beyond the limit of 1 MB"):
        parse_yaml("\n".join(["l0: &l0 {a: b}", *levels]), "a.yaml")


def test_anchors_and_merge_keys():
    data = parse_yaml("a: &a {x: 1, y: [1]}\nb: &b {x: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}\nd: *a\n'<<': 4", "a")
    assert data["c"] == {"x": 1, "y": [1], "z": 3}
    assert data["<<"] == 4
    assert data["d"] == data["a"]
    assert data["d"]["y"] is not data["a"]["y"]


def test_yaml_scalars_follow_version_1_2():
    text = "---\n[no, 12:30, 007, 0x1F, 1e3, ~, TRUE, '1', !!str 2, !!int '3', 2024-01-02, .inf]\n---\n"
    assert parse_yaml(text, "a") == ["no", "12:30", 7, 31, 1000.0, None, True, "1", "2", 3, "2024-01-02", ".inf"]


def test_results_hold_only_what_json_can_carry(load):
    assert parse_json(f'[NaN, 1e999, {"9" * 5000}, "\\ud800"]', "a") == ["NaN", "1e999", "9" * 5000, "\ufffd"]
    assert parse_yaml('{1: "\\ud83d\\ude00", null: "\\udc00"}', "a") == {"1": "😀", "null": "\ufffd"}
    assert load("a.toml", "a = [2024-01-02, 07:30:00, nan, 1_0.5]") == {"a": ["2024-01-02", "07:30:00", "nan", 10.5]}


def test_spelling_can_be_kept(tmp_path):
    values = parse_spelled("[1.10, 007, True, 5, -0, text, ~, []]", tmp_path / "a.yaml", max_bytes=MB)
    texts = [as_written(value) for value in values]
    assert texts == ["1.10", "007", "True", "5", "-0", "text", None, None]


def test_the_yaml_library_is_imported_only_when_needed():
    code = "import sys, orchestrate.formats as f; f.parse_json('1', 'a'); sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


FRAGMENTS = [
    *"[]{},:\"'\\#=.|>?!%\n\t\0 a1é",
    "- ",
    ": ",
    "&a ",
    "*a",
    "<<: ",
    "---\n",
    "!!",
    "\\ud800",
    "1e999",
    '"a":',
]


@settings(max_examples=200)
@given(junk=st.binary() | st.lists(st.sampled_from(FRAGMENTS), max_size=20).map(lambda parts: "".join(parts).encode()))
@pytest.mark.slow
def test_junk_gives_json_values_or_a_usage_error(tmp_path, junk):
    for name in ("a.json", "a.yaml", "a.toml", "a"):
        (tmp_path / name).write_bytes(junk)
        try:
            data = load_data(tmp_path / name, max_bytes=MB)
        except UsageError as error:
            data = str(error)
            assert str(tmp_path / name) in data
        assert json.loads(json.dumps(data, allow_nan=False, ensure_ascii=False).encode()) == data
