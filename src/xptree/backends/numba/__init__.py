"""The CPU kernels, compiled by Numba. Importing this package imports Numba, which is slow."""
