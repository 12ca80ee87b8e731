"""Markdown output, flushed row by row so that an interrupted run keeps its results."""

import importlib.metadata
import os
import platform
import re
import sys
from pathlib import Path

import joblib

ABSENT = "-"
LIBRARIES = (
    *("xptree", "numpy", "numba", "scikit-learn", "scikit-learn-intelex"),
    *("lightgbm", "xgboost", "ydf", "dask"),
)


def find_versions():
    packages = {
        package.name.lower().removesuffix("-cpu"): package for package in importlib.metadata.distributions()
    }
    return {name: packages[name].version for name in LIBRARIES if name in packages}


def describe_machine():
    """Hardware and versions, as the columns of a CSV."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = {"cores": joblib.cpu_count(), "processor": model[1] if model else platform.machine()}
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        hardware | {"memory_gb": round(memory / 1e9), "python": platform.python_version()} | find_versions()
    )


def print_machine():
    versions = ", ".join(f"{name} {version}" for name, version in find_versions().items())
    print(
        f"{joblib.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}."
    )


def print_row(*fields):
    print("|", " | ".join(map(str, fields)), "|", flush=True)


def print_skipped(name, missing_file):
    print(f"Skipping {name}: cannot find {missing_file.filename or missing_file}", file=sys.stderr)


def start_table(title, note, *headings):
    print(f"\n## {title}\n\n{note}\n")
    print_row(*headings)
    print_row(*["---"] * len(headings))


def format_seconds(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def format_depth(depth):
    return depth or "full"


def format_result(result):
    """As ``seconds [without the encoding, where that differs] (score)``."""
    if result is None:
        return ABSENT
    if result.timed_out:
        return f"> {format_seconds(result.seconds)}"
    text = format_seconds(result.seconds)
    if result.model_seconds < 0.98 * result.seconds:
        text += f" [{format_seconds(result.model_seconds)}]"
    return text if result.score is None else f"{text} ({result.score:.3f})"


def find_fastest(results):
    return min(results, key=lambda result: (result.timed_out, result.seconds), default=None)


def format_speedup(result, results):
    """Format as ``speedup over the fastest of results [the same without encoding]``."""
    results = [baseline for baseline in results if baseline]
    if result is None or not results:
        return ABSENT
    fastest = find_fastest(results)
    model_seconds = min(baseline.model_seconds for baseline in results)
    text = f"{'> ' if fastest.timed_out else ''}**{fastest.seconds / result.seconds:.1f}x**"
    return (
        f"{text} [{model_seconds / result.seconds:.1f}x]" if model_seconds < 0.98 * fastest.seconds else text
    )


FIT_NOTE = (
    "Time from the raw table in a warm process, binning included, with the held-out AUC or R² in round "
    "brackets. Square brackets exclude a baseline's encoding. A baseline marked > was stopped once it "
    "could not be the fastest, or when a tenth of the rows took a seventh of that time. With more than two "
    "classes LightGBM and XGBoost grow a tree per class."
)
