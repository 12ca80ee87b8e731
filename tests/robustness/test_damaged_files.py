"""A damaged file gives a ValueError or a model that works, even on the kernels that check no index."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_corrupt_file_with_valid_checksum_is_rejected_or_usable():
    command = [sys.executable, "-m", "support.damage", "0", "1500"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
