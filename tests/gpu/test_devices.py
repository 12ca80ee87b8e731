"""The `device` parameter, uploads, tensors and a full GPU."""

import pickle
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import mock_gpu
from support.backends import BACKENDS
from support.equality import assert_same_model
from xptree import DecisionTreeClassifier
from xptree.backends.array_api.backend import ArrayApiKernels
from xptree.estimators import devices

X = np.asfortranarray(np.random.default_rng(0).normal(size=(100, 3)))
y = (X[:, 0] * X[:, 1] > 0).astype(int)


@pytest.fixture
def mock_cupy(monkeypatch):
    """As much of CuPy as an upload needs, with one GPU."""
    cupy = SimpleNamespace(
        __spec__=ModuleSpec("cupy", None),
        cuda=SimpleNamespace(Device=lambda _: mock_gpu.DEVICE),
        empty=mock_gpu.xp.empty,
        ndarray=type("Absent", (), {}),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(devices, "_count_gpus", lambda: 1)


@pytest.mark.parametrize(("installed", "cause"), [(True, "finds 0 GPU"), (False, "not installed.*cuda12")])
def test_cuda_raises_and_auto_uses_cpu_without_gpu(monkeypatch, installed, cause):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 0)
    monkeypatch.setattr(devices, "find_spec", lambda _: installed)
    with pytest.raises(RuntimeError, match=cause):
        DecisionTreeClassifier(device="cuda").fit(X, y)
    assert DecisionTreeClassifier(device="auto", kernels="portable").fit(X, y).device_ == "cpu"


def test_gpu_model_predicts_without_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 0)
    model = DecisionTreeClassifier(kernels="portable").fit(X, y)
    expected = model.predict(X).tolist()
    assert model.set_params(device="cuda").predict(X).tolist() == expected


def test_invalid_device_index_raises(mock_cupy):
    with pytest.raises(RuntimeError, match=r"'cuda:1'.*finds 1 GPU"):
        DecisionTreeClassifier(device="cuda:1").fit(X, y)


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_host_data_is_uploaded_in_chunks(mock_cupy, monkeypatch, device):
    chunks, upload = [], mock_gpu.DeviceArray.set
    monkeypatch.setattr(devices, "UPLOAD_BYTES", 40 * 3 * 8)
    monkeypatch.setattr(
        mock_gpu.DeviceArray, "set", lambda to, rows: (chunks.append(len(rows)), upload(to, rows))
    )
    model = DecisionTreeClassifier(device=device, kernels="portable").fit(X, y)
    assert (model.device_, chunks) == ("cuda:0", [40, 40, 20])
    assert_same_model(model, DecisionTreeClassifier(kernels="portable").fit(X, y))
    assert_array_equal(model.predict_proba(X), np.eye(2)[y], strict=True)


def test_device_data_can_be_fitted_on_the_cpu():
    model = DecisionTreeClassifier(device="cpu", kernels="portable").fit(mock_gpu.asarray(X), y)
    assert model.device_ == "cpu"
    assert_array_equal(model.predict(mock_gpu.asarray(X)).get(), y)


def test_pickle_holds_no_device_arrays():
    model = DecisionTreeClassifier(kernels="portable").fit(mock_gpu.asarray(X), y)
    model.predict(mock_gpu.asarray(X))
    assert b"mock_gpu" not in pickle.dumps(model)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), y)


@pytest.mark.parametrize(
    "error",
    [
        type("OutOfMemoryError", (MemoryError,), {})("allocating 8 bytes"),
        type("OutOfMemoryError", (RuntimeError,), {})("CUDA out of memory"),
        RuntimeError("cudaErrorMemoryAllocation: out of memory"),
    ],
    ids=["pool", "torch", "runtime"],
)
def test_out_of_memory_leaves_estimator_unchanged(monkeypatch, error):
    def fail(*_):
        raise error

    model = DecisionTreeClassifier(kernels="portable").fit(mock_gpu.asarray(X), y)
    before = dict(vars(model))
    monkeypatch.setattr(ArrayApiKernels, "find_splits", fail)
    with pytest.raises(MemoryError, match="GPU ran out of memory"):
        model.fit(mock_gpu.asarray(X), 1 - y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_cupy_pool_that_is_full():
    to_device = BACKENDS["cupy"]().move_input
    import cupy

    pool, model = cupy.cuda.MemoryPool(), DecisionTreeClassifier()
    pool.set_limit(size=1024)
    values = to_device(X)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="GPU ran out of memory"):
        model.fit(values, y)
    assert not hasattr(model, "tree_")


def test_cupy_takes_host_arrays():
    BACKENDS["cupy"]()
    model = DecisionTreeClassifier(device="cuda").fit(X, y)
    assert model.device_ == "cuda:0"
    assert_array_equal(model.predict_proba(X), np.eye(2)[y], strict=True)


def test_cupy_shares_a_cuda_tensor():
    BACKENDS["cupy"]()
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch finds no GPU")
    tensor = torch.asarray(X, device="cuda")
    assert devices.move_to_device(tensor, None).data.ptr == tensor.data_ptr()
    probabilities = DecisionTreeClassifier().fit(tensor, y).predict_proba(tensor)
    assert probabilities.device == tensor.device
    assert_array_equal(probabilities.cpu().numpy(), np.eye(2)[y])
