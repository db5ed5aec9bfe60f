"""What the user can be asked to choose between. `AgentsQuestion` is also the schema of `AskUserQuestion`."""

from typing import Annotated

import msgspec
from msgspec import Meta


class Option(msgspec.Struct, frozen=True):
    label: Annotated[str, Meta(pattern=r"\S", max_length=100, description="A few words")]
    description: Annotated[str, Meta(max_length=1000, description="What choosing it leads to")] = ""


class Question(msgspec.Struct, frozen=True, rename="camel"):
    question: Annotated[str, Meta(pattern=r"\S", max_length=2000)]
    header: Annotated[str, Meta(max_length=40, description="The topic, in a word or two")]
    options: tuple[Option, ...]
    """With none, the user can only answer in their own words."""
    multi_select: Annotated[bool, Meta(description="Whether several options may be chosen")] = False


class AgentsQuestion(Question, frozen=True):
    options: Annotated[tuple[Option, ...], Meta(min_length=2, max_length=4)]
