"""CART: classification and regression trees with binary splits."""

from dataclasses import dataclass
from typing import Any, ClassVar

from xptree.criterion import Criterion
from xptree.estimators.base_tree import BaseCart
from xptree.estimators.docstrings import document_estimator
from xptree.estimators.parameters import CLASSIFIER_PARAMETERS, REGRESSOR_PARAMETERS
from xptree.estimators.prediction_mixins import Classifier, Regressor
from xptree.estimators.single_tree import SingleTree


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeClassifier(Classifier, SingleTree, BaseCart):
    """A CART classification tree. By default, every numeric split is the exact optimum.

    Examples
    --------
    >>> from xptree import DecisionTreeClassifier
    >>> X = [["red", 1.0], ["red", None], ["blue", 3.0], ["green", 2.0]]
    >>> DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"]).predict([["blue", 0.5]]).tolist()
    ['yes']
    """

    criterion: str | Criterion = "gini"
    max_purity: float = 1.0
    class_weight: Any = None
    scoring: Any = None

    _parameter_overrides: ClassVar = CLASSIFIER_PARAMETERS


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeRegressor(Regressor, SingleTree, BaseCart):
    """A CART regression tree. By default, every numeric split is the exact optimum.

    Examples
    --------
    >>> from xptree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor(max_depth=1).fit([[1], [2], [3], [4]], [10, 12, 30, 32])
    >>> model.predict([[2.4], [2.6]]).tolist()
    [11.0, 31.0]
    """

    criterion: str | Criterion = "squared_error"
    scoring: Any = None

    _parameter_overrides: ClassVar = REGRESSOR_PARAMETERS


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A CART classification tree with random thresholds.

    Examples
    --------
    >>> from xptree import ExtraTreeClassifier
    >>> ExtraTreeClassifier(random_state=0).fit([[0], [1], [8]], list("aab")).predict([[8]]).tolist()
    ['b']
    """

    splitter: str = "random"
    max_features: int | float | str | None = "sqrt"


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A CART regression tree with random thresholds.

    Examples
    --------
    >>> from xptree import ExtraTreeRegressor
    >>> ExtraTreeRegressor(random_state=0).fit([[0], [1], [2]], [5, 7, 9]).predict([[1]]).tolist()
    [7.0]
    """

    splitter: str = "random"
    max_features: int | float | str | None = 1.0
