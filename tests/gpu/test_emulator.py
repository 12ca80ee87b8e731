"""The emulator detects the faults that it stands in for a GPU to find, and the tests reach every kernel."""

import re

import numpy as np
import pytest

from support import emulator, mock_gpu
from support.backends import BACKENDS
from support.gpu_cases import assert_matches_numpy, make_clustered_table, make_gpu_table
from xptree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreesClassifier
from xptree.backends.cuda.compiler import launcher


def test_every_kernel_is_launched():
    backend = BACKENDS["emulated"]()
    emulator.launched_kernels.clear()
    assert_matches_numpy(backend, DecisionTreeRegressor(max_depth=2), *make_clustered_table(0))
    X, y = make_gpu_table(2)
    assert_matches_numpy(backend, DecisionTreeClassifier(), X, y)[0].predict_shap(backend.move_input(X[:1]))
    assert_matches_numpy(
        backend, ExtraTreesClassifier(2, bootstrap=True, categorical_features=[5], random_state=0), X, y
    )
    assert emulator.launched_kernels == {kernel.name for kernel in emulator.list_kernels()}


@pytest.mark.parametrize(
    ("kernel_name", "pattern", "replacement"),
    [
        pytest.param("build_large_histograms", r"__syncthreads\(\);", "", id="no block barrier"),
        pytest.param("find_leaves", r"__syncthreads\(\);", "", id="no barrier after staging"),
        pytest.param("search_small_nodes", r"__syncwarp\(\w+\);", "", id="no warp barrier"),
        pytest.param(
            "partition_entries", r"\(destination\)|\[destination\]", "[destination + 1]", id="bad index"
        ),
        pytest.param(
            "sum_node_weights", r"(\w+ = sum_lanes\w+\(\w+\));", r"if (threadIdx.x % 2) \1;", id="divergence"
        ),
    ],
)
def test_emulator_detects_fault(monkeypatch, kernel_name, pattern, replacement):
    case = BACKENDS["emulated"](), DecisionTreeClassifier(max_depth=5), *make_gpu_table(2)
    load_kernel, mutation_counts = emulator.load_emulated_kernel, []

    def load_mutant(source, name):
        if name == kernel_name:
            source, mutation_count = re.subn(pattern, replacement, source)
            mutation_counts.append(mutation_count)
        return load_kernel(source, name)

    monkeypatch.setattr(emulator, "load_emulated_kernel", load_mutant)
    monkeypatch.setattr(launcher, "_compiled_kernels", {})
    with pytest.raises(AssertionError):
        assert_matches_numpy(*case)
    assert all(mutation_counts)
    assert mutation_counts


def test_mock_device_rejects_host_operands():
    with pytest.raises(TypeError, match="host array"):
        mock_gpu.asarray([1]) + np.ones(1)
