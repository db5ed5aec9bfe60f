"""What the two halves of the chat tell each other: frames go to the prompt, and actions come back."""

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Option:
    label: str
    hint: str = ""


@dataclass(frozen=True, eq=False)
class Menu:
    """It takes the place of the input box until it is answered. Two menus are never equal."""

    title: str
    options: tuple[Option, ...]
    own_words: str | None = None
    """The invitation to type an answer instead. Without one, typing narrows the options."""
    takes_several: bool = False
    is_unbidden: bool = False
    """The user did not open it, so keys that are on their way are not meant for it."""
    selected: int = 0


@dataclass(frozen=True)
class Frame:
    """Everything below the scrollback. `unfinished` and `status` are drawn already, with colours as escape codes."""

    unfinished: tuple[str, ...] = ()
    status: str = ""
    menu: Menu | None = None
    is_busy: bool = False


@dataclass(frozen=True)
class Entered:
    text: str


@dataclass(frozen=True)
class Chose:
    """With neither options nor words, the user backed out."""

    menu: Menu
    options: tuple[int, ...] = ()
    words: str = ""


@dataclass(frozen=True)
class Left:
    exit_code: int = 0


@dataclass(frozen=True)
class Broke:
    """The prompt's thread met a bug."""

    error: BaseException


class Key(Enum):
    INTERRUPT = auto()
    TO_BACKGROUND = auto()
    NEXT_MODE = auto()
    SHOW_MORE = auto()
    RESIZED = auto()


Action = Entered | Chose | Left | Broke | Key
