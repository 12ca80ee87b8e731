"""Compiling a kernel to a GPU's machine code without a GPU, and listing every specialization."""

import re
from itertools import product
from typing import NamedTuple

from xptree.backends.cuda import predict, shap
from xptree.backends.cuda.backend import select_kernels
from xptree.backends.cuda.compiler.driver import COMPILE_OPTIONS
from xptree.backends.cuda.limits import CRITERIA
from xptree.backends.cuda.specialization import choose_constants


class CompileReport(NamedTuple):
    cubin: bytes
    register_count: int
    spilled_bytes: int


def list_specializations():
    """Return the compile-time constants of every fit that the CUDA backend accepts."""
    specializations = []
    for criterion, *flags in product(sorted(CRITERIA), *[(False, True)] * 4):
        constants = choose_constants(criterion, *flags)
        if not (constants["REGRESSION"] and constants["MULTICLASS"]):
            specializations.append(constants)
    return specializations


def list_sources(kernel):
    """Return the distinct sources of `kernel`."""
    if kernel in (*predict.KERNELS, shap.accumulate_shap):
        return [kernel.get_source({})]
    applicable = [
        constants for constants in list_specializations() if kernel in select_kernels(constants, True)
    ]
    return list(dict.fromkeys(map(kernel.get_source, applicable)))


def compile_source(source, architecture):
    """Compile with the options that a launch would use. CuPy adds the last two of them."""
    from cupy.cuda import nvrtc

    options = (
        *COMPILE_OPTIONS,
        *(f"-arch=sm_{architecture}", "--ptxas-options=-v"),
        *("-ftz=true", "--device-as-default-execution-space"),
    )
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError as error:
            raise AssertionError(nvrtc.getProgramLog(program)) from error
        log = nvrtc.getProgramLog(program)
        spilled_bytes = sum(map(int, re.findall(r"(\d+) bytes spill", log)))
        return CompileReport(
            nvrtc.getCUBIN(program), int(re.search(r"Used (\d+) registers", log)[1]), spilled_bytes
        )
    finally:
        nvrtc.destroyProgram(program)
