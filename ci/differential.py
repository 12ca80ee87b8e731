"""Compare backends, oracle and exports on random cases: ``python ci/differential.py --seconds 600``."""

import os
import sys

from environment import ROOT, prepare_environment, run_command

if __name__ == "__main__":
    os.environ["XPTREE_BOUNDS_CHECK"] = "1"
    run_command(prepare_environment("test"), "-m", "support.differential", *sys.argv[1:], cwd=ROOT / "tests")
