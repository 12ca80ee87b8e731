"""Set up `.venv`, then run the tests: ``python ci/test.py [pytest's arguments]``."""

import os
import sys

from environment import prepare_environment, run_command

if __name__ == "__main__":
    if sys.platform == "linux":
        # Make the CUDA compilation and emulation tests fail, instead of skipping, without CuPy or g++.
        os.environ.setdefault("XPTREE_REQUIRE_CUDA_TOOLS", "1")
    # On a first run every worker compiles the kernels, so more than 4 workers give no speedup.
    run_command(
        prepare_environment("test,test-cuda"),
        "-m",
        "pytest",
        "--numprocesses=auto",
        "--maxprocesses=4",
        *sys.argv[1:],
    )
