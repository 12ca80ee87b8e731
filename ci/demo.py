"""Set up `.venv`, then fit, score and print a tree: ``python ci/demo.py [table.csv target]``."""

import sys
from pathlib import Path

from environment import prepare_environment, run_command

if __name__ == "__main__":
    run_command(prepare_environment("pandas"), "-m", "xptree", *sys.argv[1:], cwd=Path.cwd())
