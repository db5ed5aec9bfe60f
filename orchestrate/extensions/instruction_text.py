"""What is in the text of an instruction file: comments, `@` imports, and a rule's `paths`."""

import re

from orchestrate.errors import UsageError
from orchestrate.extensions.front_matter import parse_page
from orchestrate.formats import as_written

_FENCE_OR_COMMENT = re.compile(r"(^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\2|\Z))|^ {0,3}<!--.*?-->[ \t]*\n?", re.S | re.M)
_IMPORT = re.compile(r"""(?<![^\s(\[*"'])@((?>\\ |[^\s#@])++)""")
_PUNCTUATION = ".,;:!?)]*\"'"
_FRONT_MATTER = re.compile(r"\s*+---+\s*+[\w-]+ *+:")
_PATHS_LINE = re.compile(r"^[ \t]*+(paths|globs)[ \t]*+:", re.I | re.M)
_RULE_LINE = re.compile(r"^[ \t]*+---+[ \t]*+$", re.M)
_GLOB = re.compile(r"(?>\{[^{}\n]*+\}|[^,\n])++")
_KEYS = {"paths": "paths", "globs": "paths", "description": "description"}


def without_comments(text: str) -> str:
    """Drop HTML comments that start a line, except inside fenced code."""
    return _FENCE_OR_COMMENT.sub(lambda match: match[1] or "", text).strip()


def imports_in(text: str) -> list[str]:
    """The words after `@`, outside code. Only the disk can tell a file from a handle or a decorator."""
    if not _IMPORT.search(text):
        return []
    from markdown_it import MarkdownIt

    # With no emphasis, so that `__init__.py` stays in one piece.
    parser = MarkdownIt("zero").enable(["code", "fence", "backticks", "list", "blockquote", "heading"])
    prose = (part.content for block in parser.parse(text) for part in block.children or () if part.type == "text")
    words = (word.rstrip(_PUNCTUATION).replace("\\ ", " ") for each in prose for word in _IMPORT.findall(each))
    return list(dict.fromkeys(filter(None, words)))


def split_rule(text: str, source: str) -> tuple[tuple[str, ...], str]:
    """Its patterns and its body. A rule needs no front matter, and may have `---` lines of its own."""
    above, *below = _RULE_LINE.split(text, 2)
    is_under_title = below and above.strip().count("\n") == 0 and _PATHS_LINE.search(below[0])
    if not (_FRONT_MATTER.match(text) or is_under_title):
        return (), text
    page = parse_page(text, source, keys=_KEYS, prose=["description"])
    value = page.fields.get("paths")
    if isinstance(value, list):
        globs = [as_written(item) for item in value]
    else:
        globs = [None] if (line := "" if value is None else as_written(value)) is None else [*_globs_in(line)]
    if None in globs:
        raise UsageError(f"{source}: paths is not a list of patterns. Write it like 'paths: [\"src/**/*.ts\"]'.")
    return tuple(filter(None, globs)), f"{page.above}\n{page.body}"


def _globs_in(text: str) -> list[str]:
    """Also from a list that YAML refuses, as it does any item that starts with a bare `*`."""
    if (text := text.strip()).startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return [each.strip().removeprefix("- ").strip(" \"'") for each in _GLOB.findall(text)]
