"""The Numba extension in which the kernels are written, and the only importer of Numba and llvmlite."""
