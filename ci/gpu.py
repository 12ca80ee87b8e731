"""Run the stages that need a GPU, each whatever became of the others, and write one report."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570
MAX_LINES = 150

FIND_GPU = "import cupy; cupy.show_config(); assert int(cupy.arange(4).sum()) == 6"
SANITIZED_TESTS = (
    "cupy-tuned and (gini-2-None or gini-5-fractional-best or squared_error-0-None-best or long_live_runs "
    "or more_categories)"
)


class Stage(NamedTuple):
    command: list
    share: int
    """Of the time. What a stage leaves unused goes to the later ones."""
    probe: list | None = None
    """A command that must pass for this stage to mean anything; if not, the stage is skipped."""


def list_stages():
    python, pytest = [sys.executable], [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rfE"]
    workers = ["--numprocesses=auto", "--maxprocesses=16"] if find_spec("xdist") else []
    benchmark = [*python, "-m", "benchmarks.gpu"]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"

    def sanitize(tool):
        # CuPy's own kernels would take all the time.
        excluded = ["--kernel-name-exclude", "regex=cupy|cub|thrust"]
        prefix = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", *excluded]
        tests = [*pytest, "tests/gpu/test_cuda_growth.py", "-k", SANITIZED_TESTS]
        return Stage([*prefix, *tests], 50, [*prefix, *python, "-c", FIND_GPU])

    return {
        "headline": Stage([*benchmark, "speed", "headline"], 90),
        "variants": Stage([*benchmark, "speed", "variants"], 100),
        "shap": Stage([*benchmark, "speed", "shap"], 30),
        "limits": Stage([*benchmark, "limits"], 60),
        "models": Stage([*benchmark, "models"], 70),
        "suite": Stage([*pytest, *workers, "tests", "-k", "cupy"], 150),
        "memcheck": sanitize("memcheck"),
        "racecheck": sanitize("racecheck"),
    }


def execute(command, deadline):
    """The exit status, or None if time ran out, and the output so far."""
    paths = filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")])
    settings = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1", "XPTREE_REQUIRE_GPU": "1"}
    if "memcheck" in command:
        # Each array is then an allocation of its own, whose ends the sanitizer knows.
        settings["XPTREE_NO_GPU_POOL"] = "1"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            child = subprocess.Popen(
                command, cwd=ROOT, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            return 127, str(error)
        try:
            status = child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)  # with its workers
                child.wait()
        log.seek(0)
        return status, log.read()


def run_stage(stage, deadline):
    if stage.probe:
        status, output = execute(stage.probe, deadline)
        if status != 0:
            return "skipped", output
    status, output = execute(stage.command, deadline)
    return {0: "passed", None: "out of time"}.get(status, "failed"), output


def run_stages(stages, report, seconds=TOTAL_SECONDS):
    """Whether none failed. The report is rewritten after each, so an interrupted run leaves one too."""
    end, shares = time.monotonic() + seconds, sum(stage.share for stage in stages.values())
    summary = ["# GPU report", "", "| stage | result | seconds |", "| --- | --- | --- |"]
    details = []
    is_good = True
    report.parent.mkdir(parents=True, exist_ok=True)
    for name, stage in stages.items():
        start = time.monotonic()
        result, output = run_stage(stage, start + (end - start) * stage.share / shares)
        shares -= stage.share
        is_good &= result in ("passed", "skipped")
        summary.append(f"| {name} | {result} | {time.monotonic() - start:.0f} |")
        details += ["", f"## {name}", "", "```", *output.splitlines()[-MAX_LINES:], "```"]
        report.write_text("\n".join([*summary, *details, ""]), encoding="utf-8")
        # A benchmark's figures are printed at once; of a passed test stage, the result is enough.
        is_shown = result != "passed" or "benchmarks.gpu" in stage.command
        print(f"{name}: {result}", *output.splitlines()[-MAX_LINES:] * is_shown, sep="\n", flush=True)
    return is_good


if __name__ == "__main__":
    known = list_stages()
    parser = argparse.ArgumentParser(prog="ci/gpu.sh", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu-report.md")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(known):
        parser.error(f"no stage is called {', '.join(sorted(unknown))}")
    succeeded = run_stages({name: known[name] for name in options.stages or known}, options.report)
    print(f"The report is in {options.report}")
    sys.exit(not succeeded)
