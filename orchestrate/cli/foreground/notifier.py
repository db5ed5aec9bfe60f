"""Sending to the addresses of `--notify`, through Apprise. They often hold a token, so no message repeats one."""

from collections.abc import Sequence
from functools import partial

import trio

from orchestrate.errors import UsageError
from orchestrate.extras import require_extra

_SEND_SECONDS = 20.0


class Notifier:
    def __init__(self, urls: Sequence[str]) -> None:
        require_extra("notify", ("apprise",), "--notify, or the setting notify,", UsageError)
        import apprise

        self._services = apprise.Apprise()
        for number, url in enumerate(urls, 1):
            if not self._services.add(url):
                raise UsageError(
                    f"Apprise cannot use address {number} of --notify, or of the setting notify. "
                    "One looks like ntfys://HOST/TOPIC, slack://TOKEN/CHANNEL or jsons://HOST/PATH."
                )

    async def send(self, title: str, text: str) -> str | None:
        """Returns a warning if that failed."""
        with trio.move_on_after(_SEND_SECONDS):
            notify = partial(self._services.notify, text, title, body_format="text")
            if await trio.to_thread.run_sync(notify, abandon_on_cancel=True):
                return None
        return "A notification could not be sent. To try its address: apprise -vv -b test URL"
