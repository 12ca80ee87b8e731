"""External programs that tests run. A test skips without its program; ci/programs.py installs them."""

import os
import shutil
from pathlib import Path

import pytest

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def find_program(name):
    # Debian keeps PostgreSQL's server off the PATH.
    directories = [os.environ.get("PATH", ""), *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if (path := shutil.which(name, path=os.pathsep.join(directories))) is None:
        pytest.skip(f"{name} is not installed")
    return path
