"""The array libraries and kernels that the suite runs on, behind one NumPy interface."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from array_api_compat import array_namespace, device

from support import emulator, mock_gpu
from support.validity import check_model
from xptree.estimators.devices import _count_gpus


@dataclass(frozen=True)
class Backend:
    kernels: str
    to_device: Callable = np.asarray
    to_host: Callable = np.asarray
    is_slow: bool = False
    """Whether tests should keep their tables small and their trees shallow."""

    def move_input(self, data):
        """Return a numeric array on the device, and frames, lists and text unchanged."""
        is_numeric = isinstance(data, np.ndarray) and data.dtype.kind in "biuf"
        return self.to_device(data) if is_numeric else data

    def fit(self, model, X, y, sample_weight=None):
        """Fit `model` here, and check that its trees are valid."""
        model.set_params(kernels=self.kernels)
        model.fit(self.move_input(X), self.move_input(y), sample_weight=self.move_input(sample_weight))
        check_model(model)
        return model

    def call(self, method, X):
        """Return `method(X)` in NumPy, after checking that the result was on the device of `X`."""
        device_input = self.move_input(X)
        result = method(device_input)
        if device_input is X:
            assert isinstance(result, np.ndarray)
            return result
        assert array_namespace(result) is array_namespace(device_input)
        assert device(result) == device(device_input)
        return self.to_host(result)


def create_strict_backend():
    xp = pytest.importorskip("array_api_strict")
    return Backend(
        "portable",
        lambda array: xp.asarray(array, device=xp.Device("device1")),
        lambda array: np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE"))),
        is_slow=True,
    )


def create_torch_backend():
    torch = pytest.importorskip("torch")
    return Backend("portable", lambda array: torch.from_numpy(array.copy()), torch.Tensor.numpy)


def create_cupy_backend(kernels):
    if not _count_gpus():
        # `ci/gpu.sh` sets this, so that a machine without a working GPU cannot pass by skipping.
        (pytest.fail if os.environ.get("XPTREE_REQUIRE_GPU") else pytest.skip)("no CuPy, or it finds no GPU")
    import cupy

    if os.environ.get("XPTREE_NO_GPU_POOL"):
        cupy.cuda.set_allocator(None)
    return Backend(kernels, cupy.asarray, cupy.asnumpy)


def create_emulated_backend():
    emulator.install()
    return Backend("tuned", mock_gpu.asarray, mock_gpu.DeviceArray.get, is_slow=True)


PORTABLE = Backend("portable")
"""The definition of the model, which every other backend must reproduce."""

BACKENDS = {
    "portable": lambda: PORTABLE,
    "tuned": lambda: Backend("tuned"),
    "strict": create_strict_backend,
    "torch": create_torch_backend,
    "cupy": lambda: create_cupy_backend("portable"),
    "cupy-tuned": lambda: create_cupy_backend("tuned"),
    "emulated": create_emulated_backend,
}

cpu_backends = pytest.mark.parametrize("backend", ["portable", "tuned"], indirect=True)
"""For tests of frames, which are always computed in NumPy, and of tables too large to repeat everywhere."""
