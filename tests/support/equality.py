"""Assertions that two fitted models are equal."""

from dataclasses import fields

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.base import clone

from support.validity import get_trees


def assert_same_tree(actual, expected, ignore=()):
    """Every array of two `Tree`s is equal to the last bit, except the fields named in `ignore`."""
    for field in fields(expected):
        if field.name not in ignore:
            pair = getattr(actual, field.name), getattr(expected, field.name)
            assert_array_equal(*pair, err_msg=field.name, strict=True)


def assert_same_model(actual, expected, ignore=()):
    """`assert_same_tree` of two fitted trees, or of all the trees of two forests."""
    for trees in zip(get_trees(actual), get_trees(expected), strict=True):
        assert_same_tree(*trees, ignore)


def assert_same_partition(leaves, other_leaves):
    """Two results of `apply` group the rows alike, however the leaves are numbered."""
    n_pairs = len(np.unique(np.column_stack([leaves, other_leaves]), axis=0))
    assert len(np.unique(leaves)) == n_pairs == len(np.unique(other_leaves))


def assert_tuned_matches_portable(model, X, y, weights=None):
    """The tuned kernels fit the model that the portable ones do."""
    tuned, portable = (
        clone(model).set_params(kernels=kernels, random_state=0) for kernels in ("tuned", "portable")
    )
    assert_same_model(tuned.fit(X, y, weights), portable.fit(X, y, weights))
