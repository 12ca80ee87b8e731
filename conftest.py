"""Collection of the doctests in `src` and `docs` where an optional package is absent."""

import doctest
from importlib.util import find_spec

import pytest

collect_ignore = [] if find_spec("cupy") else ["src/xptree/backends/cuda/compiler/transpiler.py"]


def pytest_collection_modifyitems(items):
    """onnxruntime has no build for Python 3.15: skip the examples that use it or its session."""
    if find_spec("onnxruntime"):
        return
    for item in items:
        for example in item.dtest.examples if isinstance(item, pytest.DoctestItem) else ():
            if "onnxruntime" in example.source or "session.run" in example.source:
                example.options[doctest.SKIP] = True
