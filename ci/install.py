"""Check that a wheel and a git URL each give a package that works outside the checkout."""

import tempfile
from pathlib import Path

from environment import ROOT, make_environment, pip_install, run_command

CHECK_PACKAGE_FILES = """
import importlib.resources, pathlib, sys
package = pathlib.Path(str(importlib.resources.files("xptree"))).resolve()
assert package.is_relative_to(pathlib.Path(sys.prefix).resolve()), package
assert (package / "py.typed").exists()
"""


def check_installation(python, directory):
    run_command(python, "-c", CHECK_PACKAGE_FILES, cwd=directory)
    run_command(python, "-m", "xptree", cwd=directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        python = make_environment(directory / "venv")
        run_command(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", directory, ROOT)
        # No extras, so this also shows that the declared dependencies are enough.
        pip_install(python, *directory.glob("*.whl"))
        check_installation(python, directory)
        pip_install(python, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
        check_installation(python, directory)
