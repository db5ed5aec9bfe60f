"""What views and permission questions show of a change."""

import re

from hypothesis import given
from hypothesis import strategies as st

from orchestrate.cli.output.diffs import diff_lines
from orchestrate.tools.diffs import diff_of

TEXTS = st.lists(st.sampled_from(["a\n", "a\n" * 8, "b\n", "\n", "+c", "@@ -1,1 +1,1 @@\n", "\x0c"])).map("".join)


def applied(diff, text):
    old, new, position, last = re.findall(r".*\n|.+", text), [], 0, ""
    for line in (f"{line}\n" for line in diff.lines):
        if line.startswith("@@"):
            start, length = map(int, re.findall(r"\d+", line)[:2])
            new += old[position : (position := start - bool(length))]
        elif line.startswith("\\"):
            if last != "-":
                new[-1] = new[-1].removesuffix("\n")
        else:
            if (last := line[0]) != "+":
                assert old[position].rstrip("\n") == line[1:-1]
                position += 1
            new += [line[1:]] if last != "-" else []
    return "".join(new + old[position:])


@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_a_diff_leads_from_the_old_text_to_the_new(head, old, new, tail):
    assert applied(diff_of(head + old + tail, head + new + tail), head + old + tail) == head + new + tail


def test_nothing_is_left_out_in_silence_and_nothing_drives_the_terminal():
    long = "".join(f"{number}\n" for number in range(5000))
    rewrite = diff_of(long, "\x1b[2J" + "x" * 50 + "\n" + long[::-1])

    assert applied(rewrite, long).endswith(long[::-1])
    assert rewrite.text(3, 100, 1000).endswith("… 10,001 more lines not shown (5,002 added, 4,998 removed)")
    shown = diff_lines(diff_of("", "\x1b[2J" + "x" * 50 + "\n").text(9, 20, 1000))
    assert [line.plain for line in shown] == ["1 + \\x1b[2J" + "x" * 15 + "… [35 more characters not shown]"]
    assert diff_of("a\r\n", "a\n").lines == ["\\ The line endings become LF"]
