"""Benchmarks against other libraries. Run from the repository root: ``python -m benchmarks.trees``."""
