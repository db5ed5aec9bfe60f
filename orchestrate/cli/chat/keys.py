"""What each key does. prompt_toolkit's own Emacs keys, with Ctrl-R, come on top of these."""

import os
import signal
from collections.abc import Callable

from prompt_toolkit.filters import Condition, Filter, has_focus
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from orchestrate.cli.chat.frame import Chose, Key, Left
from orchestrate.cli.chat.prompt import Prompt
from orchestrate.text import well_formed

_LEAVE_HINT = "Press Ctrl-C again to leave"

Handler = Callable[[KeyPressEvent], object]


def key_bindings(prompt: Prompt) -> KeyBindings:
    keys = KeyBindings()
    typing, choosing = has_focus(prompt.draft), has_focus(prompt.field)
    completing = typing & Condition(lambda: bool(prompt.completions))
    ticking = choosing & Condition(lambda: bool(prompt.menu and prompt.menu.menu.takes_several))
    has_no_words = Condition(lambda: not prompt.field.text)
    table: list[tuple[str, Filter, Handler]] = [
        ("enter", typing, lambda _: _enter(prompt)),
        ("escape enter", typing, lambda _: prompt.draft.insert_text("\n")),
        ("c-j", typing, lambda _: prompt.draft.insert_text("\n")),
        ("escape", typing, lambda _: prompt.act(Key.INTERRUPT)),
        ("c-c", typing, lambda _: _control_c(prompt)),
        ("c-d", typing & Condition(lambda: not prompt.draft.text), lambda _: prompt.act(Left())),
        ("c-b", typing & Condition(lambda: prompt.frame.is_busy), lambda _: prompt.act(Key.TO_BACKGROUND)),
        ("s-tab", typing, lambda _: prompt.act(Key.NEXT_MODE)),
        ("c-o", typing, lambda _: prompt.act(Key.SHOW_MORE)),
        ("c-g", typing, lambda _: prompt.draft.open_in_editor()),
        ("tab", typing, lambda _: prompt.draft.start_completion()),
        ("tab", completing, lambda _: _complete(prompt)),
        ("backspace", completing, lambda _: _rub_out(prompt)),
        ("up", completing, lambda _: _move_in_completions(prompt, -1)),
        ("down", completing, lambda _: _move_in_completions(prompt, 1)),
        ("escape", completing, lambda _: prompt.draft.cancel_completion()),
        ("enter", choosing, lambda _: _confirm(prompt)),
        ("up", choosing, lambda _: prompt.menu.move(-1) if prompt.menu else None),
        ("down", choosing, lambda _: prompt.menu.move(1) if prompt.menu else None),
        ("space", ticking & has_no_words, lambda _: prompt.menu.tick() if prompt.menu else None),
        ("escape", choosing, lambda _: _back_out(prompt)),
        ("c-c", choosing, lambda _: _back_out(prompt)),
        ("c-d", choosing & has_no_words, lambda _: prompt.act(Left())),
        ("c-z", typing | choosing, lambda _: os.kill(0, signal.SIGTSTP)),
    ]
    for sequence, when, handler in table:  # Of two that fit, the later one counts.
        keys.add(*sequence.split(), filter=when)(handler)
    return keys


def _enter(prompt: Prompt) -> None:
    draft = prompt.draft
    if prompt.completions:
        is_command = draft.text.startswith("/") and " " not in draft.text
        chosen = prompt.completions[prompt.highlighted_completion]
        is_typed_out = draft.document.text_before_cursor.endswith(chosen.text.rstrip())
        _complete(prompt)
        if not (is_command or is_typed_out):
            return
    if draft.document.text_before_cursor.endswith("\\"):
        draft.delete_before_cursor()
        draft.insert_text("\n")
    elif text := draft.text.strip():
        draft.text = text
        draft.reset(append_to_history=True)
        prompt.submit(well_formed(text))


def _control_c(prompt: Prompt) -> None:
    """It stops the nearest thing: the turn, or else the draft, or else the chat."""
    if prompt.current_hint == _LEAVE_HINT and not prompt.draft.text:
        prompt.act(Left())
        return
    if prompt.frame.is_busy:
        prompt.act(Key.INTERRUPT)
    elif prompt.draft.text:
        prompt.draft.reset(append_to_history=True)
        prompt.hint("Cleared. ↑ brings it back")
        return
    prompt.hint(_LEAVE_HINT)


def _complete(prompt: Prompt) -> None:
    prompt.draft.apply_completion(prompt.completions[prompt.highlighted_completion])


def _rub_out(prompt: Prompt) -> None:
    prompt.draft.delete_before_cursor()
    prompt.draft.start_completion()


def _move_in_completions(prompt: Prompt, step: int) -> None:
    prompt.highlighted_completion = (prompt.highlighted_completion + step) % len(prompt.completions)


def _confirm(prompt: Prompt) -> None:
    if prompt.menu and (choice := prompt.menu.answer()):
        prompt.answer(choice)


def _back_out(prompt: Prompt) -> None:
    if prompt.menu:
        prompt.answer(Chose(prompt.menu.menu))
