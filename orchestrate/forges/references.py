"""Keeps text from mentioning people or closing issues, as a forge would have it do."""

import re

_BREAK = "\u200b"  # A space of no width.
_ACTIVE = re.compile(
    r"""@(?=\S) | [\#!](?=\d) | \bGH-(?=\d) | /(?:issues|pulls?)/(?=\d)
      | <(?=[\w/!?]) | &(?=\#?\w+;) | !(?=\[) | [\#!](?=[\\*_~`]+\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING = re.compile(
    r"\b((?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|reopen(?:s|ed)?)\b[:\s]*)"
    r"(?=(?:[\w.-]+/[\w.-]+)?[#!]\d|GH-\d|https?://\S+/(?:issues|pulls?)/\d)",
    re.IGNORECASE,
)
_MENTION = re.compile(r"(?<![\w`/])@\w(?:[\w./-]*\w)?")


def inert(text: str) -> str:
    """For titles and Markdown. It reads the same, but has no mention, reference, HTML or picture.

    Code is no exception, since a squash merge makes a commit message of it.
    """
    return _ACTIVE.sub(rf"\g<0>{_BREAK}", text)


def inert_message(text: str) -> str:
    """For commit messages, where an invisible character would get in the way of a search."""
    return _MENTION.sub(r"`\g<0>`", _CLOSING.sub(lambda found: f"{found[1].rstrip()} issue ", text))
