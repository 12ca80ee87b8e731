"""A view of a fitted tree as scikit-learn's ``tree_``."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn import get_config

from xptree.backends.dispatch import PredictorCache, should_use_compiled
from xptree.estimators.docstrings import document
from xptree.estimators.parameters import BOOL, Parameter
from xptree.export.shipping.scikit_learn import NO_CHILD, UNDEFINED
from xptree.table import Schema, is_sparse, to_host
from xptree.threads import ThreadPool
from xptree.tree import LEAF, Tree
from xptree.tree.outputs import ClassCounts, stack_probabilities
from xptree.tree.paths import compute_depths, compute_fractional_paths, compute_leaf_paths


class TreeView:
    """The read-only arrays of scikit-learn's ``tree_``, with an element per node.

    Nodes are numbered breadth-first from the root, 0, as `apply` and `decision_path` number them. A row goes
    to `children_left` if ``row[feature] <= threshold``. A categorical split has no threshold, and a multiway
    split no left and right child: see `native` for those.

    Attributes
    ----------
    native : xptree.tree.Tree
        xptree's representation, which includes categorical and multiway splits.
    n_features : int

    Examples
    --------
    >>> from xptree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier().fit([[1], [2], [4]], ["a", "a", "b"]).tree_
    >>> tree.children_left.tolist(), tree.feature.tolist(), tree.threshold.tolist()
    ([1, -1, -1], [0, -2, -2], [3.0, -2.0, -2.0])
    """

    native: Tree
    n_features: int
    _schema: Schema
    _is_classifier: bool
    _n_classes_per_output: ClassCounts

    def __init__(self, native: Tree, schema: Schema, is_classifier: bool, n_classes: ClassCounts) -> None:
        vars(self).update(native=native, n_features=len(schema.columns))
        vars(self).update(_schema=schema, _is_classifier=is_classifier, _n_classes_per_output=n_classes)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"tree_ is read-only, so {name} cannot be set.")

    def __reduce__(self) -> tuple[Any, ...]:
        return TreeView, (self.native, self._schema, self._is_classifier, self._n_classes_per_output)

    @property
    def node_count(self) -> int:
        return self.native.node_count

    capacity = node_count

    @cached_property
    def max_depth(self) -> int:
        return self.native.max_depth

    @cached_property
    def n_leaves(self) -> int:
        """The number of leaves. The empty branches of a multiway split count as one."""
        return int(np.count_nonzero(self.native.feature == LEAF))

    @property
    def n_outputs(self) -> int:
        return int(self.value.shape[1])

    @property
    def max_n_classes(self) -> int:
        return int(self.value.shape[2])

    @property
    def n_classes(self) -> NDArray[np.intp]:
        """Per output; ones in a regression."""
        return _freeze_array(self._n_classes_per_output or [self.max_n_classes] * self.n_outputs, np.intp)

    @cached_property
    def children_left(self) -> NDArray[np.intp]:
        """-1 at leaves."""
        return self._get_children(0)

    @cached_property
    def children_right(self) -> NDArray[np.intp]:
        """-1 at leaves."""
        return self._get_children(1)

    @cached_property
    def feature(self) -> NDArray[np.intp]:
        """The split feature; -2 at leaves."""
        features = self.native.feature
        columns = self._schema.column_indices[features] if self._schema.scores else features
        return _freeze_array(np.where(features == LEAF, UNDEFINED, columns), np.intp)

    @cached_property
    def threshold(self) -> NDArray[np.float64]:
        """-2 at leaves, NaN at categorical splits, and infinite where only missing values go right.

        For an ordered categorical feature, it lies between two category codes. For a time or a large
        integer, it is the nearest float; times are in the unit of the column's ``cuts``.
        """
        tree = self.native
        threshold = np.where(tree.feature == LEAF, UNDEFINED, tree.threshold)
        threshold[tree.feature >= self.n_features] = np.nan
        for feature in np.unique(tree.feature[np.isfinite(threshold) & (tree.feature != LEAF)]).tolist():
            if (cuts := self._schema.columns[feature].cuts) is not None:
                splits = (tree.feature == feature) & np.isfinite(threshold)
                threshold[splits] = cuts[threshold[splits].astype(np.intp)].astype(np.float64)
        return _freeze_array(threshold)

    @cached_property
    def missing_go_to_left(self) -> NDArray[np.uint8]:
        """1 where missing values go left; 0 where they go right or, in ID3 and C4.5, to all branches."""
        return _freeze_array((self.native.missing_branch == 0) & (self.native.feature != LEAF), np.uint8)

    @cached_property
    def value(self) -> NDArray[np.float64]:
        """(n_nodes, n_outputs, n_classes) class fractions, or (n_nodes, n_outputs, 1) predictions."""
        value, counts = self.native.value, self._n_classes_per_output
        return _freeze_array(stack_probabilities(value, counts) if self._is_classifier else value[:, :, None])

    @property
    def impurity(self) -> NDArray[np.float64]:
        return self.native.impurity

    @cached_property
    def n_node_samples(self) -> NDArray[np.intp]:
        """The number of distinct training samples in the node."""
        return _freeze_array(self.native.n_rows, np.intp)

    @property
    def weighted_n_node_samples(self) -> NDArray[np.float64]:
        return self.native.weight

    @cached_property
    def split_kind(self) -> NDArray[np.int8]:
        """-1 at leaves, 0 at threshold splits and 1 at categorical splits."""
        is_categorical = (self.native.n_levels > 0) | (self.native.feature >= self.n_features)
        return _freeze_array(np.where(self.native.feature == LEAF, -1, is_categorical), np.int8)

    @document(returns="ndarray of shape (n_samples,)")
    def apply(self, X: Any) -> NDArray[np.intp]:
        """Return the node index of each sample's leaf."""
        values = self._read_matrix(X)
        use_compiled = should_use_compiled("auto", values, values.shape[0] * self.max_depth)
        predictor = self._predictors.get_predictor(use_compiled)
        return np.asarray(predictor.find_leaves(values, ThreadPool(1))[:, 0], np.intp)

    @document(returns="ndarray of shape (n_samples, n_classes) or (n_samples, n_outputs, n_classes)")
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the `value` of each sample's leaf."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    @document(returns="sparse matrix of shape (n_samples, n_nodes)")
    def decision_path(self, X: Any) -> Any:
        """Return the indicator of the nodes that each sample visits."""
        if self.native.has_fractional_routing:
            return convert_sparse_interface(compute_fractional_paths(self.native, self._read_matrix(X)))
        return convert_sparse_interface(compute_leaf_paths([self.native], self.apply(X)[:, None]))

    @document(returns="ndarray of shape (n_nodes,)")
    def compute_node_depths(self) -> NDArray[np.int64]:
        """Return each node's depth, counting the root as 1."""
        return compute_depths(self.native) + 1

    @document(
        returns="ndarray of shape (n_features,)",
        normalize=Parameter(BOOL, "Whether to scale the sum to 1, instead of dividing by the root's weight."),
    )
    def compute_feature_importances(self, normalize: bool = True) -> NDArray[np.float64]:
        """Return each feature's total impurity decrease."""
        fractions = self._schema.sum_by_column(self.native.compute_importances(len(self._schema.features)))
        return fractions if normalize else fractions * float(self.native.gains.sum())

    @cached_property
    def _predictors(self) -> PredictorCache:
        return PredictorCache([self.native])

    def _read_matrix(self, X: Any) -> Any:
        return self._schema.read_sparse(X) if is_sparse(X) else to_host(self._schema.read(X))

    def _get_children(self, branch: int) -> NDArray[np.intp]:
        tree = self.native
        if (n_branches := tree.n_children.max()) > 2:
            raise AttributeError(
                f"This tree has a split of {n_branches} branches, so children_left and children_right cannot "
                "describe it. Use first_child and n_children of tree_.native."
            )
        return _freeze_array(np.where(tree.feature == LEAF, NO_CHILD, tree.first_child + branch), np.intp)


def convert_sparse_interface(paths: Any) -> Any:
    """Return the sparse array `paths` as the type that scikit-learn's configuration selects."""
    return paths if get_config().get("sparse_interface") == "sparray" else csr_matrix(paths)


def _freeze_array(values: Any, dtype: Any = None) -> NDArray[Any]:
    array = np.asarray(values, dtype)
    array.flags.writeable = False
    return array
