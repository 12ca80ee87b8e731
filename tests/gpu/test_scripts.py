"""The logic of `ci/gpu.sh` and of the GPU benchmark, as far as it needs no GPU."""

import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import emulator, mock_gpu

ROOT = Path(__file__).resolve().parents[2]
script = SimpleNamespace(**runpy.run_path(str(ROOT / "ci" / "gpu.py")))
posix = pytest.mark.skipif(sys.platform == "win32", reason="the script stops process groups")


def python(code):
    return [sys.executable, "-c", code]


@posix
def test_every_stage_runs_and_is_reported(tmp_path):
    stages = {
        "bad": script.Stage(python("raise SystemExit('broken')"), 1),
        "absent": script.Stage(python("print('unreached')"), 1, [str(tmp_path / "no such tool")]),
        "good": script.Stage(python("print('fine')"), 1, python("")),
    }
    assert not script.run_stages(stages, tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    for expected in "| bad | failed |", "broken", "| absent | skipped |", "| good | passed |", "fine":
        assert expected in report
    assert "unreached" not in report
    del stages["bad"]
    assert script.run_stages(stages, tmp_path / "report.md")


@posix
def test_a_stage_that_hangs_is_stopped(tmp_path):
    stages = {"slow": script.Stage(python("import time; time.sleep(600)"), 1)}
    assert not script.run_stages(stages, tmp_path / "report.md", seconds=0.1)
    assert "| slow | out of time |" in (tmp_path / "report.md").read_text()


@pytest.fixture
def benchmarks(monkeypatch):
    pytest.importorskip("pandas")
    emulator.install()
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.gpu import counts, models

    return SimpleNamespace(counts=counts, models=models)


def test_model_comparison_passes_and_can_fail(benchmarks, capsys):
    comparisons = benchmarks.models.list_comparisons(400)
    with ThreadPoolExecutor(1) as executor:
        assert benchmarks.models.compare_models(comparisons, mock_gpu.asarray, executor) == []
        assert capsys.readouterr().out.count("| same | same |") == len(comparisons)
        failures = benchmarks.models.compare_models(
            {"forest": comparisons["forest"]},
            lambda array: mock_gpu.asarray(array + (array.ndim - 1)),
            executor,
        )
    assert [str(error) for error in failures] == ["differs in threshold"] * 2


def test_counts_are_printed_as_json(benchmarks, capsys):
    benchmarks.counts.run_benchmark(SimpleNamespace(rows=2000, trees=2, depth=6))
    counts = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert counts["levels"] == 7
    assert 10 < counts["launches"] / counts["levels"] <= 50
    assert 1 < counts["synchronizations"] / counts["levels"] <= 4
    assert counts["transferred_bytes"] > 0 < counts["host_seconds"]
