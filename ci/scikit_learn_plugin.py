"""A pytest plugin that replaces scikit-learn's estimators and exports with xptree's.

`ci/scikit_learn_tests.py` loads it. Every test must pass unless `DIFFERENCES` lists it.
"""

import pytest
import sklearn.ensemble
import sklearn.tree

import xptree
from scikit_learn_differences import DIFFERENCES


def pytest_configure():
    for module in sklearn.tree, sklearn.ensemble:
        for name in set(xptree.__all__) & set(module.__all__):
            setattr(module, name, getattr(xptree, name))


def pytest_collection_modifyitems(items):
    reasons = {name: reason for reason, names in DIFFERENCES.items() for name in names}
    for item in items:
        if reason := reasons.get(item.originalname):
            # Some parameters of a listed test may pass.
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))
