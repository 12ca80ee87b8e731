"""The directories that store compiled kernels. This module does not import Numba.

Numba's own cache is keyed by the installation path, in older releases also by modification times, and is read
only where it is writable. This one is keyed by content, so it survives a reinstall and can be read-only.
"""

import hashlib
import os
import shutil
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

PACKAGE_DIRECTORY = Path(__file__).parents[3]
COMPILED_SOURCES = (
    "kernels/*.py",
    "backends/numba/**/*.py",
    "backends/shap/schedule.py",
    "pruning/c45/*.py",
    "table/midpoint.py",
    "tree/model.py",
    "tree/routing.py",
)
"""The files whose functions or constants are compiled into kernels."""
KEPT_VERSIONS = 3
"""Environments that share a cache may have different sources, and must not evict each other's kernels."""
KERNEL_SUFFIX = ".kernel"


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


@cache
def hash_kernel_sources() -> str:
    """Return an empty string if there are no source files, as in a frozen application."""
    paths = sorted(path for pattern in COMPILED_SOURCES for path in PACKAGE_DIRECTORY.glob(pattern))
    return hash_bytes(b"".join(path.read_bytes() for path in paths)) if paths else ""


def list_directories() -> list[Path]:
    """Return the directories for this version of the sources, in order of preference. They may not exist."""
    if not hash_kernel_sources():
        return []
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        roots = [Path(configured)]
    else:
        roots = [PACKAGE_DIRECTORY / "__pycache__"]
        with suppress(RuntimeError):  # The user has no home directory.
            roots.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"))
    return [root / "xptree-kernels" / hash_kernel_sources() for root in roots]


def find_files(pattern: str) -> list[Path]:
    paths: list[Path] = []
    for directory in list_directories():
        with suppress(OSError):
            paths += directory.glob(pattern)
    return paths


def create_directory() -> Path | None:
    """Return the first writable directory, or None. Creating one deletes the oldest of other versions."""
    for directory in list_directories():
        with suppress(OSError):
            if not directory.is_dir():
                directory.mkdir(parents=True, exist_ok=True)
                _delete_old_versions(directory)
            TemporaryFile(dir=directory).close()
            return directory
    return None


def _delete_old_versions(directory: Path) -> None:
    with suppress(OSError):  # Another process is deleting them.
        others = sorted(set(directory.parent.iterdir()) - {directory}, key=os.path.getmtime, reverse=True)
        for path in others[KEPT_VERSIONS - 1 :]:
            shutil.rmtree(path, ignore_errors=True)


def write_file(name: str, data: bytes) -> None:
    """Write atomically, or not at all if no directory is writable or the disk is full."""
    if directory := create_directory():
        temporary_path = directory / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            try:
                temporary_path.write_bytes(data)
                temporary_path.replace(directory / name)
            finally:
                temporary_path.unlink(missing_ok=True)
