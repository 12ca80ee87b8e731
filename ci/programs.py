"""As root on Debian, install the executables that tests run. A test skips if its executable is missing."""

import os
import shutil
from pathlib import Path

from environment import run_command


def install_programs():
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        return
    installed = {
        "graphviz": shutil.which("dot"),
        "chromium": shutil.which("chromium"),
        "postgresql": any(Path("/usr/lib/postgresql").glob("*/bin/initdb")),
    }
    if missing_packages := [package for package, is_installed in installed.items() if not is_installed]:
        os.environ["DEBIAN_FRONTEND"] = "noninteractive"
        run_command("apt-get", "update", "-qq")
        run_command("apt-get", "install", "-qq", "--yes", "--no-install-recommends", *missing_packages)


if __name__ == "__main__":
    install_programs()
