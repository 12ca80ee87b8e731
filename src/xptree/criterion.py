"""The base class of split criteria that are written in Python."""

from dataclasses import dataclass
from typing import Any

from xptree.array_ops import Array


class Criterion:
    """Base class of a user-defined impurity, for the parameter `criterion` of CART, ID3 and forests.

    A subclass defines `compute_impurity`, and for a regression also `compute_statistics`. Both must be pure
    functions, which several threads may call at once. Leaves still predict class fractions or the mean.

    Attributes
    ----------
    is_concave : bool
        Whether a classification impurity is concave in the class fractions. If so, histograms and bounds
        exclude most thresholds; otherwise every threshold is scored. Splits are exact either way.

    Examples
    --------
    >>> import xptree
    >>> class Tsallis(xptree.Criterion):
    ...     is_concave = True
    ...     def compute_impurity(self, sums, weight, xp):
    ...         return 2 * (1 - xp.sum((sums / weight[..., None]) ** 1.5, axis=-1))
    >>> model = xptree.DecisionTreeClassifier(criterion=Tsallis()).fit([[1], [2], [3], [4]], [0, 0, 1, 1])
    >>> model.tree_.impurity.round(3).tolist()
    [0.586, 0.0, 0.0]
    """

    is_concave: bool = False

    def compute_impurity(self, sums: Array, weight: Array, xp: Any) -> Array:
        """Return the impurity per unit of weight of each set of samples, with the shape of `weight`.

        `sums` is (..., k): the weight of each of ``classes_``, or the weighted sums of `compute_statistics`.
        `weight` is (...), and positive. Both are float64 arrays of the Array API namespace `xp`.
        """
        raise NotImplementedError("a subclass of Criterion must define compute_impurity")

    def compute_statistics(self, y: Array, xp: Any) -> Array:
        """Return (rows, k) values of the float64 regression targets `y`, which the library weights and sums.

        It receives all training targets at once, on the host, so that every device sums the same values.
        """
        raise NotImplementedError("a regression criterion must define compute_statistics")

    def __repr__(self) -> str:
        attributes = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(attributes)})"


@dataclass(frozen=True)
class SavedCriterion:
    """The parameter `criterion` of a loaded model. A file holds only the name of a `Criterion`."""

    name: str


def is_regression_criterion(criterion: Criterion) -> bool:
    return type(criterion).compute_statistics is not Criterion.compute_statistics
