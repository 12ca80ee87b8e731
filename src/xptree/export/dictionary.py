"""A tree as nested dictionaries."""

from collections.abc import Iterable
from typing import Any

from xptree.export.conditions import Conditions
from xptree.export.export_model import create_export_model
from xptree.export.formatting import format_split
from xptree.tree import LEAF


def export_dict(
    model: Any, *, feature_names: Iterable[Any] | None = None, class_names: Iterable[Any] | None = None
) -> Any:
    """Return a fitted tree as nested dictionaries of built-in Python values.

    Parameters
    ----------
    model : estimator
        A fitted decision tree.
    feature_names : list, default=None
        As in `export_text`.
    class_names : list, default=None
        As in `export_text`.

    Returns
    -------
    dict, label or float
        A split is ``{feature: {branch: subtree, ...}}``, and a leaf is its prediction.

        CART's keys mark the branch of missing values, also on columns that had none in training:
        ``"<= 2.5 (or missing)"``, ``"in {blue, red}"``, ``"is missing"``. The keys of ID3 and C4.5 are
        categories, or strings such as ``"> 2.5"``. Missing values take all their branches, unless ID3 saw
        some at that node in training: it then adds the key None after the categories, or marks one side of
        the threshold as CART does.

    Examples
    --------
    >>> from xptree import ID3Classifier, export_dict
    >>> X, y = [[1, 1], [1, 1], [1, 0], [0, 1], [0, 1]], ["yes", "yes", "no", "no", "no"]
    >>> model = ID3Classifier(categorical_features="all").fit(X, y)
    >>> export_dict(model, feature_names=["no surfacing", "flippers"])
    {'no surfacing': {0: 'no', 1: {'flippers': {0: 'no', 1: 'yes'}}}}
    """
    fitted = create_export_model(model, feature_names, class_names)
    conditions, subtrees = Conditions(fitted.tree, fitted.schema), fitted.predict_nodes()
    # Reverse order builds children before their parent.
    for node, feature in reversed(list(enumerate(conditions.features))):
        if feature == LEAF:
            continue
        branches = conditions.get_branches(node)
        keys: list[Any]
        is_multiway = fitted.multiway and fitted.tree.n_levels[node]
        if is_multiway or (conditions.is_fractional(node) and branches[0].relation == "in"):
            keys = [branch.operand[0] if branch.operand else None for branch in branches]
        else:
            keys = format_split(branches, fitted.schema.features[feature])
        children = {key: subtrees[branch.child] for key, branch in zip(keys, branches, strict=True)}
        subtrees[node] = {fitted.feature_names[feature]: children}
    return subtrees[0]
