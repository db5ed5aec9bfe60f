"""Output styles: additions to the system prompt that say how the agent should talk to its user."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrate.errors import UsageError
from orchestrate.extensions.field_values import FieldValues
from orchestrate.extensions.front_matter import parse_page
from orchestrate.extensions.origins import Origin, Walk
from orchestrate.text import packaged_text, printable, well_formed

_BUILT_INS = ("Explanatory", "Learning")
_KEEPS_PROMPT = "keep-coding-instructions"
_KEYS = {key: key for key in ("name", "description", _KEEPS_PROMPT)}


@dataclass(frozen=True)
class Style:
    name: str
    text: str
    warnings: Sequence[str] = ()


def load_styles(origins: Sequence[Origin]) -> tuple[dict[str, Style], list[str]]:
    """By each name that they answer to, in lower case; and what is wrong with the files that cannot be used."""
    styles, problems = dict[str, Style](), list[str]()
    walk = Walk(problems)
    for origin in origins:
        for path in (path for place in origin.places("output-styles") for path in walk.files(place)):
            try:
                style = _read(origin.read(path), printable(str(path)), origin, well_formed(path.stem))
            except UsageError as error:
                problems.append(str(error))
                continue
            for name in (style.name, origin.prefix + path.stem):
                styles.setdefault(name.lower(), style)
    for name in _BUILT_INS:
        styles.setdefault(name.lower(), Style(name, packaged_text(__package__, f"built_in_styles/{name}.md")))
    styles.setdefault("default", Style("default", ""))
    return styles, problems


def _read(text: str, source: str, origin: Origin, stem: str) -> Style:
    page = parse_page(text, source, keys=_KEYS, prose=("description",), optional=True)
    fields = FieldValues(page.fields)
    fields.note_unused(_KEYS)
    try:
        name = fields.text("name") or stem
        if fields.switch(_KEEPS_PROMPT) is False:
            fields.doubts.append(f"{_KEEPS_PROMPT} is always true here. To replace the prompt, use --system-prompt.")
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from error
    body = origin.plugin.filled_in(page.body) if origin.plugin else page.body
    return Style(origin.prefix + name, well_formed(body), [f"{source}: {doubt}" for doubt in fields.doubts])
