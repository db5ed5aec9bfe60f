"""A skill as it is stored with a run, the ways to find one, and the listing of skills that a model is shown."""

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from orchestrate.models.catalogue import Effort
from orchestrate.models.messages import size_of
from orchestrate.policy.rules import Rule
from orchestrate.text import one_line

COMMAND = re.compile(r"/(?P<name>[\w.:-]*)(?:\s+(?P<arguments>.*))?", re.DOTALL)
"""A message that calls for a skill, or for another slash command."""
MAX_DESCRIPTION = 1536

_MOST_TOKENS = 2300
_BYTES_PER_TOKEN = 3
_WIDTHS = (MAX_DESCRIPTION, 600, 300, 150, 80, 40, 0)


class Skill(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    alias: str | None = None
    """What its front matter calls it, if that is not what its folder or file does."""
    description: str
    body: str
    source: str
    variables: dict[str, str] = {}
    """Its folder, and its plugin's."""
    hint: str = ""
    argument_names: tuple[str, ...] = ()
    is_for_model: bool = True
    is_for_user: bool = True
    paths: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    """From `allowed-tools` and `disallowed-tools`."""
    model: str | None = None
    effort: Effort | None = None
    agent: str | None = None
    """The kind of subagent that carries it out. None if it is used inline."""
    background: bool = False
    no_commands_because: str | None = None
    """Why its shell insertions are not run."""
    is_repository: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """All that it answers to, in lower case."""
        return tuple(each.lower() for each in (self.name, self.alias, self.name.rpartition(":")[2]) if each)

    @property
    def hook_scope(self) -> str:
        """What its hooks have for their `agent`. No definition can have this name."""
        return f"/{self.name}"


def find_skill(skills: Mapping[str, Skill], name: str) -> Skill | None:
    """By its name in any letter case, or by a shorter one that no other skill has. `skills` has keys in lower case."""
    wanted = name.strip().removeprefix("/").lower()
    if wanted in skills:
        return skills[wanted]
    fitting = [skill for skill in skills.values() if wanted in skill.names]
    return fitting[0] if len(fitting) == 1 else None


def search(skills: Iterable[Skill], query: str) -> list[Skill]:
    """Those that have any of the words, the best first. A rare word counts for more, and so does one in a name."""
    pool = list(skills)
    scores = [0.0] * len(pool)
    for word in set(re.findall(r"\w+", query[:500].lower())):
        hits = {
            index: weight
            for index, skill in enumerate(pool)
            if (weight := 2 * (word in skill.name.lower()) + (word in skill.description.lower()))
        }
        for index, weight in hits.items():
            scores[index] += weight / len(hits)
    return [pool[index] for index in sorted(range(len(pool)), key=lambda index: -scores[index]) if scores[index]]


def listing_of(heading: str, skills: Sequence[Skill], window_tokens: int) -> str:
    """It fits in 1% of the window. Descriptions are shortened first, then left out, and then names are."""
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
