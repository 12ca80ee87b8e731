"""Under ``kernels="auto"``, the Array API kernels replace CUDA kernels that fail, with one warning."""

import warnings
from functools import partial

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from support import emulator, mock_gpu
from support.equality import assert_same_model
from support.gpu_cases import make_gpu_table, record_cuda_fits
from xptree import RandomForestClassifier
from xptree.backends import dispatch
from xptree.backends.cuda.compiler import launcher

X, y = make_gpu_table(2, 400)
EXPECTED = RandomForestClassifier(2, max_depth=4, random_state=0, kernels="portable")


@pytest.fixture(autouse=True)
def reset_process_state(monkeypatch):
    emulator.install()
    monkeypatch.setattr(dispatch, "_self_test_results", {})
    monkeypatch.setattr(launcher, "_compiled_kernels", {})


def fail_to_compile(source):
    raise RuntimeError("NVRTC_ERROR_COMPILATION")


def corrupt_results(source):
    for assignment in "output.weight[index] = ", "means[index] = ", "frame[reach_index] = ":
        source = source.replace(assignment, f"{assignment}1 + ")
    return source


def test_default_fit_runs_one_self_test_and_then_the_cuda_kernels():
    model = clone(EXPECTED).set_params(kernels="auto")
    with record_cuda_fits() as fits, warnings.catch_warnings(action="error"):
        model.fit(mock_gpu.asarray(X), y).fit(mock_gpu.asarray(X), y)
    assert len(fits) == 3


@pytest.mark.parametrize(
    ("mutate", "cause"), [(fail_to_compile, "NVRTC_ERROR"), (corrupt_results, "differs")]
)
def test_failed_self_test_falls_back_and_warns_once(monkeypatch, mutate, cause):
    load_kernel, expected = emulator.load_emulated_kernel, clone(EXPECTED).fit(X, y)
    monkeypatch.setattr(
        emulator, "load_emulated_kernel", lambda source, name: load_kernel(mutate(source), name)
    )
    model, device_table = clone(EXPECTED).set_params(kernels="auto"), mock_gpu.asarray(X)
    for call in partial(model.fit, y=y), model.predict, model.predict_shap:
        with pytest.warns(RuntimeWarning, match=f"self-test.*{cause}"):
            call(device_table)
    with warnings.catch_warnings(action="error"):
        assert_same_model(model.fit(device_table, y), expected)
        assert_array_equal(model.predict_proba(device_table).get(), expected.predict_proba(X))
        assert_array_equal(model.predict_shap(device_table).values.get(), expected.predict_shap(X).values)


def test_tuned_kernels_raise_compilation_errors(monkeypatch):
    monkeypatch.setattr(emulator, "load_emulated_kernel", lambda source, _: fail_to_compile(source))
    with pytest.raises(RuntimeError, match="NVRTC_ERROR"):
        clone(EXPECTED).set_params(kernels="tuned").fit(mock_gpu.asarray(X), y)
