"""Conversion of a tree or forest to a scikit-learn estimator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.conditions import Conditions
from xptree.export.export_model import ExportModel, create_export_model
from xptree.export.formatting import format_categories, format_name
from xptree.export.shipping.float32 import round_thresholds
from xptree.export.shipping.sklearn_inputs import Input, TableEncoder
from xptree.kernels.criteria import CRITERIA
from xptree.kernels.statistics import compute_class_impurity
from xptree.ranges import compute_offsets
from xptree.tree import ALL_BRANCHES, LEAF, Tree

NO_CHILD = -1
UNDEFINED = -2
"""The feature and threshold of scikit-learn's leaves."""
EMPTY_LEAF_FRACTION = 2.0**-60
"""An empty leaf's weight relative to its parent's: shap rejects 0, and this changes no sum."""


def to_sklearn(model: Any, *, strict: bool = True) -> Any:
    """Convert a fitted tree or forest to scikit-learn's classes, which shap and dtreeviz read.

    scikit-learn rounds its input to float32, so the thresholds are rounded to match.

    Parameters
    ----------
    model : estimator
        A fitted tree or forest.
    strict : bool, default=True
        Reject a model that separates training values which are equal in float32. If False, such rows take
        the same branch.

    Returns
    -------
    estimator or Pipeline
        CART and forests on numbers and booleans give an estimator. Other models give a pipeline of an
        encoder and an estimator. The encoder parses numeric strings, adds a 0/1 column per tested category
        set, ranks ordered categories and times, and looks up category scores. It rejects missing values
        that ID3 or C4.5 would route fractionally.

    Raises
    ------
    ValueError
        If `strict` is set and float32 cannot express a split.

    Examples
    --------
    >>> from xptree import DecisionTreeClassifier, to_sklearn
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [3.0]], ["low", "low", "high"])
    >>> to_sklearn(model).tree_.threshold[0].item()
    2.5
    >>> pipeline = to_sklearn(model.fit([["red"], ["blue"], ["red"]], ["stop", "go", "stop"]))
    >>> pipeline[0].get_feature_names_out().tolist(), pipeline.predict([["blue"]]).tolist()
    (['feature_0 = blue'], ['go'])
    """
    from sklearn.pipeline import Pipeline

    fitted = create_export_model(model, allow_forest=True)
    schema, registry = fitted.schema, _InputRegistry(fitted)
    trees = (round_thresholds(tree, fitted, strict, "scikit-learn") for tree in fitted.trees)
    states = [_convert_tree(tree, registry) for tree in trees]
    inputs = list(registry.indices) or [Input(str(fitted.feature_names[0]), 0)]
    estimator = _build_estimator(fitted, states, len(inputs))
    fractional = np.unique(fitted.tree.feature[fitted.tree.missing_branch == ALL_BRANCHES]).tolist()
    if fractional or not all(column.is_numeric and not column.is_parsed for column in schema.columns):
        return Pipeline([("encoder", TableEncoder(schema, inputs, fractional)), ("model", estimator)])
    if schema.named:
        estimator.feature_names_in_ = np.array(fitted.feature_names, object)
    return estimator


class _InputRegistry:
    """Indexes the converted columns: thresholded features first, then category sets in order of use."""

    def __init__(self, model: ExportModel) -> None:
        self.model = model
        self.indices: dict[Input, int] = {}
        self.feature_indices = np.zeros(len(model.feature_names), np.int64)
        for feature, column in enumerate(model.schema.features):
            if column.kind != "category" or (column.ordered and not model.multiway):
                key = Input(str(model.feature_names[feature]), feature)
                self.feature_indices[feature] = self.indices[key] = len(self.indices)

    def add_indicator(self, feature: int, categories: tuple[Any, ...]) -> int:
        index = self.model.schema.features[feature].category_index
        codes = tuple(index.codes_by_value[category] for category in categories)
        test = f"= {format_name(categories[0])}" if len(codes) == 1 else f"in {format_categories(categories)}"
        key = Input(f"{self.model.feature_names[feature]} {test}", feature, codes)
        return self.indices.setdefault(key, len(self.indices))


def _convert_tree(tree: Tree, registry: _InputRegistry) -> dict[str, Any]:
    """Return the state of scikit-learn's `Tree`. A multiway split becomes a chain of binary splits."""
    from sklearn.tree._tree import NODE_DTYPE

    offsets = compute_offsets(np.maximum(tree.n_children - 1, 1))
    source = np.repeat(np.arange(tree.node_count), np.diff(offsets))
    nodes, value = np.zeros(len(source), NODE_DTYPE), tree.value[source]
    is_leaf = tree.feature[source] == LEAF
    first = np.where(is_leaf, 0, tree.first_child[source])
    nodes["left_child"], nodes["right_child"] = np.where(is_leaf, NO_CHILD, offsets[[first, first + 1]])
    nodes["feature"] = np.where(is_leaf, UNDEFINED, registry.feature_indices[tree.feature[source]])
    nodes["threshold"] = np.where(is_leaf, UNDEFINED, tree.threshold[source])
    if "split_kind" in NODE_DTYPE.names:  # Since scikit-learn 1.10.
        nodes["split_kind"] = np.where(is_leaf, -1, 0)
    nodes["missing_go_to_left"] = ~is_leaf & (tree.missing_branch[source] == 0)
    nodes["impurity"], nodes["n_node_samples"] = tree.impurity[source], tree.n_rows[source]
    weight = np.where(tree.weight > 0, tree.weight, tree.weight[tree.parent] * EMPTY_LEAF_FRACTION)
    nodes["weighted_n_node_samples"] = weight[source]
    conditions = Conditions(tree, registry.model.schema)
    for node in np.flatnonzero(tree.n_levels).tolist():
        # The missing branch is last, untested. An empty branch is first, so that no chain node has weight 0.
        branches = conditions.get_branches(node, max_empty=0)
        branches.sort(key=lambda branch: (branch.takes_missing, tree.weight[branch.child] > 0))
        span, children = slice(offsets[node], offsets[node + 1]), [branch.child for branch in branches]
        chain = nodes[span]
        chain["feature"] = [registry.add_indicator(test.feature, test.operand) for test in branches[:-1]]
        chain["threshold"], chain["missing_go_to_left"], chain["right_child"] = 0.5, 1, offsets[children[:-1]]
        chain["left_child"] = [*range(span.start + 1, span.stop), offsets[children[-1]]]
        if len(chain) > 1:
            _set_chain_statistics(tree, children[1:], registry.model.criterion, chain[1:], value[span][1:])
    return dict(max_depth=_compute_depth(nodes), node_count=len(nodes), nodes=nodes, values=value[:, None])


def _set_chain_statistics(tree: Tree, children: list[int], criterion: str, chain: Any, value: Any) -> None:
    """Give each chain node the totals of the `children` below it. Only classifiers have chains."""

    def sum_suffixes(array: NDArray[Any]) -> NDArray[Any]:
        return np.cumsum(array[::-1], axis=0)[:0:-1]

    chain["n_node_samples"] = sum_suffixes(tree.n_rows[children])
    chain["weighted_n_node_samples"] = weight = sum_suffixes(tree.weight[children])
    value[:] = sum_suffixes(tree.value[children] * tree.weight[children, None]) / weight[:, None]
    if criterion in CRITERIA:
        chain["impurity"] = compute_class_impurity(value, criterion)
    else:
        # A custom criterion's code may be absent. This credits the whole gain to the chain's first node.
        chain["impurity"] = sum_suffixes(tree.impurity[children] * tree.weight[children]) / weight


def _compute_depth(nodes: NDArray[Any]) -> int:
    left, right, frontier, depth = nodes["left_child"], nodes["right_child"], np.zeros(1, np.intp), 0
    while len(frontier := frontier[left[frontier] >= 0]):
        frontier, depth = np.concatenate([left[frontier], right[frontier]]), depth + 1
    return depth


def _build_estimator(model: ExportModel, states: list[dict[str, Any]], n_features: int) -> Any:
    from sklearn import ensemble, tree
    from sklearn.tree._tree import Tree as SklearnTree
    from sklearn.utils import get_tags

    task, width = "Regressor" if model.classes is None else "Classifier", model.tree.value.shape[1]
    attributes: dict[str, Any] = {"n_features_in_": n_features, "n_outputs_": 1}
    if model.classes is not None:
        attributes |= {"classes_": model.classes.copy(), "n_classes_": width}
    tree_class = getattr(tree, ("ExtraTree" if model.random_splitter else "DecisionTree") + task)
    parameters = {"criterion": model.criterion}
    # scikit-learn 1.7 predicts missing values only under some criteria. A custom one has no name there.
    if model.criterion not in CRITERIA or not get_tags(tree_class(**parameters)).input_tags.allow_nan:
        parameters.clear()
    arguments, estimators = [n_features, np.array([width], np.intp), 1], []
    if "categorical_features" in tree_class().get_params():
        # Since 1.10, scikit-learn's trees must be told that no feature is categorical.
        arguments.append(np.full(n_features, -1, np.intp))
        attributes["is_categorical_"] = None
    for state in states:
        native, estimator = SklearnTree(*arguments), tree_class(**parameters)
        native.__setstate__(state)
        vars(estimator).update(attributes, tree_=native, max_features_=min(model.max_features, n_features))
        estimators.append(estimator)
    if not model.is_forest:
        return estimators[0]
    forest_class = getattr(ensemble, ("ExtraTrees" if model.random_splitter else "RandomForest") + task)
    forest = forest_class(len(estimators), bootstrap=model.bootstrap, **parameters)
    vars(forest).update(attributes, estimators_=estimators, estimator_=tree_class())
    return forest
