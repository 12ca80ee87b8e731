"""Run the tests on the oldest or the newest dependencies that pyproject.toml allows.

``python3.12 ci/versions.py oldest [pytest's arguments]``, ``python3.14 ci/versions.py newest [...]``.
Each mode creates a separate virtual environment next to `.venv`, with the interpreter that runs this script.
"""

import argparse
import re
import sys
import tomllib

from environment import ROOT, make_environment, pip_install, run_command


def pin_lower_bounds():
    """Return the package and test requirements, each pinned to the release series of its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["test"]
    return [re.sub(r">=([\d.]+)", r"==\1.*", requirement) for requirement in requirements]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("age", choices=["oldest", "newest"])
    options, pytest_arguments = parser.parse_known_args()
    python = make_environment(ROOT / ".venv-{}-{}.{}".format(options.age, *sys.version_info))
    requirements = (
        pin_lower_bounds() if options.age == "oldest" else ["--upgrade", "--upgrade-strategy=eager"]
    )
    pip_install(python, "--no-compile", "--editable", ".[test]", *requirements)
    run_command(python, "-m", "pytest", *pytest_arguments)
