"""The entry point. It imports the rest late, so that even an early Ctrl-C gives no traceback."""

import atexit
import gc
import os
import sys


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed, as by `<&-`. Opening in this order takes its descriptor.
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    # Importing the SDK makes very many objects that never become garbage. Looking through them would take a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        from orchestrate.cli.arguments.store_flag import take_password_off_command_line

        take_password_off_command_line()
        from orchestrate.cli import app
        from orchestrate.models.providers import lean_sdk

        lean_sdk.turn_on()
        app.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
