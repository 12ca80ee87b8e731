"""What must hold of any fitted tree, binary or multiway, pruned or not."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

LEAF = ALL_BRANCHES = -1
INTEGER_FIELDS = ("feature", "n_children", "first_child", "missing_branch", "n_levels", "n_rows")
FLOAT_FIELDS = ("threshold", "weight", "value", "impurity")


def get_trees(model):
    return list(model._predictors_.trees)


def check_model(model):
    """Check every tree of a fitted tree or forest, and that it fits the model's columns and classes."""
    widths = np.atleast_1d(getattr(model, "n_classes_", [1] * model.n_outputs_))
    is_median = getattr(model, "criterion", None) == "absolute_error"
    is_custom = not isinstance(getattr(model, "criterion", ""), str)
    for tree in get_trees(model):
        check_tree(tree, not is_median and getattr(model, "monotonic_cst", None) is None, is_custom)
        assert tree.feature.max() < len(model.schema_.features)
        assert tree.value.shape[1] == widths.sum()
        if hasattr(model, "classes_"):
            assert (tree.value >= 0).all()
            assert_allclose(np.add.reduceat(tree.value, widths.cumsum() - widths, axis=1), 1, rtol=1e-9)


def check_tree(tree, holds_means=True, has_signed_impurity=False):
    check_arrays(tree)
    check_shape(tree)
    check_categories(tree)
    check_statistics(tree, holds_means)
    assert has_signed_impurity or (tree.impurity >= 0).all()


def check_arrays(tree):
    for names, dtype in (INTEGER_FIELDS, np.int32), (FLOAT_FIELDS, np.float64):
        for name in names:
            array = getattr(tree, name)
            assert isinstance(array, np.ndarray), name
            assert array.dtype == dtype, name
            assert array.ndim == (2 if name == "value" else 1), name
            assert len(array) == len(tree.feature), name


def check_shape(tree):
    nodes, leaf = np.arange(len(tree.feature)), tree.feature == LEAF
    assert (tree.feature >= LEAF).all()
    assert (tree.n_children[leaf] == 0).all()
    assert (tree.n_children[~leaf] >= 2).all()
    assert tree.n_children.sum() == len(nodes) - 1
    assert_array_equal(tree.first_child, 1 + np.cumsum(tree.n_children) - tree.n_children)
    assert (tree.first_child > nodes).all()
    numeric = ~leaf & (tree.n_levels == 0)
    assert_array_equal(np.isnan(tree.threshold), ~numeric)
    assert (tree.n_children[numeric] == 2).all()
    assert (tree.missing_branch[leaf] == 0).all()
    assert ((tree.missing_branch >= ALL_BRANCHES) & (tree.missing_branch < tree.n_children))[~leaf].all()


def check_categories(tree):
    assert (tree.n_levels[tree.feature == LEAF] == 0).all()
    assert len(tree.levels) == len(tree.level_branch) == tree.n_levels.sum()
    node_index = np.repeat(np.arange(len(tree.feature)), tree.n_levels)
    assert (tree.levels >= 0).all()
    assert (np.diff(tree.levels)[np.diff(node_index) == 0] > 0).all()
    assert ((tree.level_branch >= 0) & (tree.level_branch < tree.n_children[node_index])).all()


def check_statistics(tree, holds_means):
    inner = np.flatnonzero(tree.feature != LEAF)
    assert np.isfinite(tree.value).all()
    assert (tree.weight >= 0).all()
    assert (tree.weight[inner] > 0).all()
    assert_array_equal(tree.weight > 0, tree.n_rows > 0)
    if not len(inner):
        return

    def sum_children(values):
        return np.add.reduceat(values, tree.first_child[inner])

    assert_allclose(sum_children(tree.weight), tree.weight[inner], rtol=1e-8)
    # A fractionally routed row reaches several children.
    extra_rows = sum_children(tree.n_rows.astype(np.int64)) - tree.n_rows[inner]
    assert (extra_rows >= 0).all()
    assert (extra_rows[tree.missing_branch[inner] != ALL_BRANCHES] == 0).all()
    if not holds_means:
        return
    sums = tree.value * tree.weight[:, None]
    scale = sum_children(np.abs(sums)).sum(axis=1, keepdims=True)
    assert (np.abs(sum_children(sums) - sums[inner]) <= 1e-8 * scale).all()
