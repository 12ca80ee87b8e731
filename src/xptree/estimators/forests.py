"""Random forests and extra trees."""

from dataclasses import dataclass
from typing import Any, ClassVar

from xptree.criterion import Criterion
from xptree.estimators import cart
from xptree.estimators.base_forest import Forest
from xptree.estimators.docstrings import document_estimator
from xptree.estimators.parameters import CLASSIFIER_PARAMETERS, FOREST_PARAMETERS, REGRESSOR_PARAMETERS
from xptree.estimators.prediction_mixins import Classifier, Regressor
from xptree.estimators.quantiles import QuantileForest


@dataclass(kw_only=True, eq=False, repr=False)
class ForestClassifier(Classifier, Forest):
    """The base class of classification forests.

    Attributes
    ----------
    oob_decision_function_ : ndarray of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)
        With `oob_score`, the out-of-bag probabilities; NaN for a sample that every tree drew.
    """

    criterion: str | Criterion = "gini"
    max_features: int | float | str | None = "sqrt"
    max_purity: float = 1.0
    class_weight: Any = None

    _tree_class: ClassVar[type] = cart.DecisionTreeClassifier
    _parameter_overrides: ClassVar = CLASSIFIER_PARAMETERS | FOREST_PARAMETERS


@dataclass(kw_only=True, eq=False, repr=False)
class ForestRegressor(Regressor, QuantileForest):
    """The base class of regression forests.

    Attributes
    ----------
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With `oob_score`, the out-of-bag predictions; NaN for a sample that every tree drew.
    """

    criterion: str | Criterion = "squared_error"
    max_features: int | float | str | None = 1.0

    _tree_class: ClassVar[type] = cart.DecisionTreeRegressor
    _parameter_overrides: ClassVar = REGRESSOR_PARAMETERS | FOREST_PARAMETERS


@document_estimator
class RandomForestClassifier(ForestClassifier):
    """An average of exact CART classification trees, each grown on a bootstrap sample.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from xptree import RandomForestClassifier
    >>> forest = RandomForestClassifier(30, oob_score=True, random_state=0).fit(*load_wine(return_X_y=True))
    >>> forest.oob_score_ > 0.9
    True
    """


@document_estimator
class RandomForestRegressor(ForestRegressor):
    """An average of exact CART regression trees, each grown on a bootstrap sample.

    Examples
    --------
    >>> from xptree import RandomForestRegressor
    >>> X, y = [[x] for x in range(40)], [10.0 * (x >= 20) for x in range(40)]
    >>> RandomForestRegressor(10, random_state=0).fit(X, y).predict([[3], [35]]).tolist()
    [0.0, 10.0]
    """


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class ExtraTreesClassifier(ForestClassifier):
    """An average of classification trees that try one random threshold or category subset per feature.

    Examples
    --------
    >>> from xptree import ExtraTreesClassifier
    >>> forest = ExtraTreesClassifier(10, random_state=0).fit([[0], [1], [8], [9]], list("aabb"))
    >>> forest.predict([[9]]).tolist()
    ['b']
    """

    splitter: str = "random"
    bootstrap: bool = False

    _tree_class: ClassVar[type] = cart.ExtraTreeClassifier


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class ExtraTreesRegressor(ForestRegressor):
    """An average of regression trees that try one random threshold or category subset per feature.

    Examples
    --------
    >>> from xptree import ExtraTreesRegressor
    >>> ExtraTreesRegressor(10, random_state=0).fit([[0], [1], [2]], [5, 7, 9]).predict([[1]]).tolist()
    [7.0]
    """

    splitter: str = "random"
    bootstrap: bool = False

    _tree_class: ClassVar[type] = cart.ExtraTreeRegressor
