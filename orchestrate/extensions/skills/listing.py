"""How a model learns which skills there are, at a cost that does not grow with their number."""

from collections.abc import Sequence

from orchestrate.extensions.skills.skill import Skill
from orchestrate.models.messages import size_of
from orchestrate.text import one_line

MAX_DESCRIPTION = 1536

_MOST_TOKENS = 2300
_BYTES_PER_TOKEN = 3
_WIDTHS = (MAX_DESCRIPTION, 600, 300, 150, 80, 40, 0)


def listing_of(heading: str, skills: Sequence[Skill], window_tokens: int) -> str:
    """Within 1% of the window. Descriptions are shortened first, then left out, and then names are."""
    room = min(window_tokens // 100, _MOST_TOKENS) * _BYTES_PER_TOKEN
    for width in _WIDTHS:
        if size_of(text := "\n".join([heading, *(line_of(skill, width) for skill in skills)])) <= room:
            return text
    lines = [f"{heading} Not all {len(skills):,} fit here: search them."]
    room -= size_of(lines[0])
    for line in (line_of(skill, 0) for skill in skills):
        if (room := room - len(f"{line}\\n".encode())) < 0:
            break
        lines.append(line)
    return "\n".join(lines)


def line_of(skill: Skill, width: int = MAX_DESCRIPTION) -> str:
    if not width:
        return f"- {skill.name}"
    return f"- {skill.name}{skill.hint and ' '}{one_line(skill.hint, 80)}: {one_line(skill.description, width)}"
