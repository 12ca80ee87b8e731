"""Every specialization of every kernel compiles to a GPU's machine code, with the types that it declares."""

import re
from importlib.util import find_spec

import pytest

from support import emulator, nvrtc
from xptree.backends.cuda.compiler.launcher import Kernel
from xptree.backends.cuda.compiler.types import Int32Array, Int64

each_kernel = pytest.mark.parametrize("kernel", emulator.list_kernels(), ids=lambda kernel: kernel.name)


@pytest.fixture(autouse=True)
def require_cupy():
    emulator.require(find_spec("cupy"), "CuPy")


@pytest.fixture
def reject_narrowing(monkeypatch):
    """Make the transpiler raise where an assignment would silently narrow a value."""
    from cupyx.jit import _compile

    emit_assignment = _compile._emit_assign_stmt

    def emit_checked_assignment(target, value, environment):
        if hasattr(target.ctype, "dtype") and value.ctype.dtype.itemsize > target.ctype.dtype.itemsize:
            raise TypeError(f"{target.code} narrows {value.ctype} to {target.ctype}")
        return emit_assignment(target, value, environment)

    monkeypatch.setattr(_compile, "_emit_assign_stmt", emit_checked_assignment)


@each_kernel
@pytest.mark.parametrize("architecture", [80, 90])
def test_kernel_compiles_without_spills(kernel, architecture):
    sources = nvrtc.list_sources(kernel)
    assert sources
    for source in sources:
        report = nvrtc.compile_source(source, architecture)
        assert kernel.name.encode() in report.cubin
        assert report.spilled_bytes == 0


@each_kernel
def test_kernel_neither_narrows_nor_uses_float32(kernel, reject_narrowing, monkeypatch):
    monkeypatch.setattr(kernel, "_sources", [])
    for source in nvrtc.list_sources(kernel):
        assert not re.search(r"\bfloat\b|\d\.\d+f\b", source)


def store_wide_value(output: Int32Array, value: Int64) -> None:
    output[0] = value


def test_narrowing_is_detected(reject_narrowing):
    with pytest.raises(TypeError, match="narrows long long to int"):
        Kernel(store_wide_value, 32, 0).get_source({})
