"""An estimator for export tests that wraps a hand-built tree."""

import numpy as np
from sklearn.base import BaseEstimator

from support.random_trees import Node, to_tree
from xptree.table import Schema
from xptree.tree.fitted_model import FittedModel


class MockEstimator(BaseEstimator):
    """It has no attribute of a real estimator, so exports can read only its `FittedModel`."""

    def fit(self, tree, columns, classes=None, named=True, multiway=False):
        trees = [to_tree(tree) if isinstance(tree, Node) else tree]
        classes = None if classes is None else np.asarray(classes)
        self.model_ = FittedModel("Mock", trees, Schema(tuple(columns), named), classes, multiway=multiway)
        return self

    def __fitted_model__(self):
        return self.model_
