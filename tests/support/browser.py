"""Headless Chromium, on a file, with none of its own background requests."""

import os
import subprocess
import tempfile

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


def chromium(page, *flags):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # It refuses to start otherwise.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = ["chromium", *_FLAGS, *as_root, f"--user-data-dir={profile}", *flags, page.as_uri()]
        environment = {"PATH": os.environ["PATH"], "HOME": profile}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=120).stdout
