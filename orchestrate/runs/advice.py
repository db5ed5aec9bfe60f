"""Commands that the user is advised to type. They repeat the `--store` that this command was given."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from orchestrate.errors import OrchestrateError
from orchestrate.store.location import without_password

_ADVISED_COMMAND = re.compile(
    r"\borchestrate (?:resume|status|watch|logs|report|review|diff|apply|clean|approve|deny|stop(?: --run)?|runs --all"
    r"|(?:chat|exec) --resume)(?: [0-9a-f]{4,})?(?![\w-])"
)


_given: ContextVar[str | None] = ContextVar("store_flag", default=None)


@contextmanager
def advising_store(url: str | None) -> Iterator[None]:
    """Within it, `with_store_flag` adds this store. So do errors that leave it."""
    token = _given.set(None if url is None else without_password(url))
    try:
        yield
    except OrchestrateError as error:
        if url is not None:
            error.args = (with_store_flag(str(error)),)
        raise
    finally:
        _given.reset(token)


def with_store_flag(advice: str) -> str:
    """The commands in `advice` get the `--store` that this one was given. A run never stores it."""
    if (url := _given.get()) is None:
        return advice
    return _ADVISED_COMMAND.sub(lambda command: f"{command[0]} --store {shlex.quote(url)}", advice)
