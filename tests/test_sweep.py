"""The scaling sweep, from its command line."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sweep reads memory from /proc")


def run_sweep(output_directory, *options):
    arguments = ["--axes", "depth", "--rows", "3000", "--budget", "0", "--peers", "--out", output_directory]
    command = [sys.executable, "-m", "benchmarks.sweep", *arguments, *options]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_an_interrupted_sweep_resumes(tmp_path):
    results = tmp_path / "sweep.csv"
    assert run_sweep(tmp_path).returncode == 0
    lines = results.read_text().splitlines(keepends=True)
    results.write_text("".join(lines[:3]) + lines[3][:20])

    output = run_sweep(tmp_path).stdout.splitlines()
    assert [line.split()[4] for line in output if line.startswith("depth xptree")] == ["8", "12"]
    resumed = results.read_text().splitlines(keepends=True)
    assert resumed[:3] == lines[:3]
    before, after = (list(csv.DictReader(csv_lines)) for csv_lines in (lines, resumed))
    assert [row["depth"] for row in after] == ["2", "4", "8", "12"]
    assert [row["auc"] for row in after] == [row["auc"] for row in before]
    assert {path.name for path in tmp_path.iterdir()} >= {
        "time.png",
        "memory.png",
        "accuracy.png",
        "model.md",
    }

    results.write_text(results.read_text().replace(after[0]["processor"], "another processor"))
    assert "measured with another processor" in run_sweep(tmp_path).stderr


def test_a_sweep_of_a_criterion_from_a_file(tmp_path):
    criterion = f"{Path(__file__).parents[1] / 'benchmarks' / 'research.py'}:Variance"
    assert run_sweep(tmp_path, "--criterion", criterion, "--device", "cpu").returncode == 0
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [(row["criterion"], row["device"], row["classes"]) for row in rows] == [
        ("Variance()", "cpu", "0")
    ] * 4
    assert "measured with another criterion" in run_sweep(tmp_path).stderr
