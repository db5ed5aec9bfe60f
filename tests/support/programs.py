import os
import shutil

import pytest


def needs(program):
    """Skip a test when a program is missing, except in CI, where that is a failure."""
    missing = shutil.which(program) is None and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")
