"""Run scikit-learn's installed tests on xptree: ``python ci/scikit_learn_tests.py [pytest's arguments]``."""

import os
import sys
import tempfile

from environment import ROOT, prepare_environment, run_command

MODULES = [
    "sklearn.tree.tests.test_tree",
    "sklearn.tree.tests.test_monotonic_tree",
    "sklearn.tree.tests.test_export",
    "sklearn.ensemble.tests.test_forest",
]

if __name__ == "__main__":
    python = prepare_environment("test")
    os.environ["PYTHONPATH"] = str(ROOT / "ci")
    options = ["-q", "-p", "scikit_learn_plugin", "-p", "no:cacheprovider", "--pyargs"]
    # Outside the checkout, the project's pytest settings do not apply.
    with tempfile.TemporaryDirectory() as directory:
        run_command(python, "-m", "pytest", *options, *MODULES, *sys.argv[1:], cwd=directory)
