"""`python -m orchestrate.testing.relay FOLDER`"""

import argparse
import shlex
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrate.testing.relay.folder import Relay
from orchestrate.testing.server import ScriptedServer

# orchestrate asks again after ten idle timeouts with nothing but pings.
_PATIENCE = {"ORCHESTRATE_IDLE_TIMEOUT": "8640"}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m orchestrate.testing.relay",
        description="Serve the Messages API. Each request is written to a folder, and answered from a reply file.",
    )
    parser.add_argument("folder", type=Path, help="made if it does not exist")
    parser.add_argument("--port", type=int, default=0, help="on loopback; by default a free one")
    arguments, say = parser.parse_args(), partial(print, flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        relay = Relay(arguments.folder, say)
        # The clock stands still, so that a slow player does not lose the prompt cache.
        with ScriptedServer(relay, reviewer=relay, port=arguments.port, clock=lambda: 0) as server:
            variables, file = server.environment | _PATIENCE, arguments.folder.absolute() / "env"
            with suppress(KeyboardInterrupt):
                file.write_text("".join(f"export {name}={value}\n" for name, value in variables.items()))
                say(f"Listening on {server.url}. In the client's shell, type: . {shlex.quote(str(file))}")
                while True:
                    time.sleep(1)
            replies = sum(bool(each.usage) for each in server.requests + server.reviews)
            say(f"Replies: {replies}. Cost: ${server.bill:.4f}.")
    except (OSError, OverflowError) as error:
        parser.error(f"{error}. Choose another folder or port.")


if __name__ == "__main__":
    main()
