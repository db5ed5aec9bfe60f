"""`make test` runs the heaviest tests at a smaller size, and `make test-full` at their whole."""

import os

import pytest

IS_FULL = "PYTEST_FULL" in os.environ

only_in_full = pytest.mark.skipif(not IS_FULL, reason="run by `make test-full`")


def size(*, quick, full):
    return full if IS_FULL else quick
