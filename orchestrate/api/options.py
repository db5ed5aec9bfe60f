"""The keyword options of `open_agent` and `open_run`, which follow from `config/options.py`."""

import os
from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar

import msgspec

from orchestrate.config.options import Chosen, Options, taken_by
from orchestrate.errors import UsageError
from orchestrate.text import did_you_mean

_P = ParamSpec("_P")
_R = TypeVar("_R")


def typed_like(_: Callable[_P, object]) -> Callable[[Callable[..., _R]], Callable[_P, _R]]:
    """Have type checkers check a function's arguments against a class's fields. It changes nothing at run time."""
    return lambda function: function


def chosen_from(function: str, given: Mapping[str, object]) -> Chosen:
    """Each value is read back as the run's record will be, so what passes can be stored. None means not given."""
    known = {option.keyword or name: name for name, option in taken_by(function).items()}
    chosen = {}
    for name, value in given.items():
        if name not in known:
            hint = did_you_mean(name, known) or f" The options are: {', '.join(sorted(known))}."
            raise UsageError(f"{function} has no option {name!r}.{hint}")
        if value is None:
            continue
        field = known[name]
        try:
            chosen[field] = getattr(
                msgspec.json.decode(msgspec.json.encode({field: value}, enc_hook=os.fspath), type=Options), field
            )
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            raise UsageError(f"{name}={value!r} is not valid: {str(error).partition(' - at ')[0]}.") from error
    return chosen
