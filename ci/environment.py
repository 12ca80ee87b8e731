"""The checkout's virtual environment, created with the standard library only."""

import hashlib
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MIN_PYTHON_VERSION = (3, 12)


def run_command(*command, cwd=ROOT):
    """Run a command, and exit with its status if it fails."""
    arguments = [str(argument) for argument in command]
    print("$", shlex.join(arguments), file=sys.stderr, flush=True)
    if status := subprocess.run(arguments, cwd=cwd, check=False).returncode:
        sys.exit(status)


def make_environment(directory):
    """Create a virtual environment in `directory` unless it exists, and return its interpreter's path."""
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit("xptree needs Python {}.{} or later".format(*MIN_PYTHON_VERSION))
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    # An interrupted attempt can leave an interpreter that has no pip.
    if not (python.exists() and any(python.parent.glob("pip*"))):
        venv.create(directory, with_pip=True, symlinks=os.name != "nt")
    return python


def pip_install(python, *arguments):
    run_command(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)


def prepare_environment(extra):
    """Install the checkout with `extra` into `.venv`, and return its interpreter's path."""
    directory = ROOT / ".venv"
    python = make_environment(directory)
    # A no-op pip install takes seconds, so skip it if the checkout path and pyproject.toml are unchanged.
    stamp_file = directory / f"installed-{extra}"
    digest = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not stamp_file.exists() or stamp_file.read_text() != digest:
        pip_install(python, "--editable", f".[{extra}]")
        stamp_file.write_text(digest)
    return python
