"""Benchmarks of the CUDA kernels: ``python -m benchmarks.gpu --help``."""
