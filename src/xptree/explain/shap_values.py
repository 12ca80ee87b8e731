"""The result of `predict_shap`, and its conversions."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.distributed.collections import compute_on_client
from xptree.export.export_model import resolve_column_names
from xptree.export.optional_imports import import_optional
from xptree.table import Schema, is_sparse, to_host
from xptree.table.categories import to_python_values


class ShapValues:
    """The result of ``model.predict_shap(X)``.

    Attributes
    ----------
    values : array of shape (rows, columns) or (rows, columns, outputs)
        Each column's Shapley value, in the array library of `X`. A classifier has an output per class. Only a
        regressor with one output has no third axis.
    base_values : float, or array of shape (outputs,)
        The mean prediction by training weight. ``base_values + values.sum(axis=1)`` equals a regressor's
        ``predict`` or a classifier's ``predict_proba``, up to rounding.
    feature_names : list
    output_names : list, or None for a regressor with one output
        The classes, the indices of a regressor's outputs, or the (output index, class) pairs of a classifier
        with several outputs.
    """

    def __init__(
        self, values: Array, base_values: Array, output_names: list[Any] | None, schema: Schema, X: Any
    ) -> None:
        self.values, self.base_values, self.output_names = values, base_values, output_names
        self._schema, self._X = schema, copy(X)

    @cached_property
    def feature_names(self) -> list[Any]:
        return resolve_column_names(self._schema, None)

    def __repr__(self) -> str:
        outputs = "" if self.output_names is None else f", output_names={self.output_names}"
        return f"ShapValues(shape={tuple(self.values.shape)}{outputs})"

    def to_frame(self, output: Any = None) -> Any:
        """Return the values as a pandas frame, with the index of `X` if it has one. Dask values are computed.

        Parameters
        ----------
        output : element of `output_names`, default=None
            The class or output to select. By default there is a column per (output, feature) pair, so that
            ``frame[output]`` selects one.

        Returns
        -------
        pandas.DataFrame
        """
        pandas = import_optional("pandas", "pandas", "to_frame")
        values, _, X = self._select_output(output)
        columns = self.feature_names
        if values.ndim == 3:
            outputs = [name if isinstance(name, tuple) else (name,) for name in self.output_names or ()]
            columns = pandas.MultiIndex.from_tuples(
                [(*name, column) for name in outputs for column in columns]
            )
            values = values.transpose(0, 2, 1).reshape(len(values), -1)
        return pandas.DataFrame(values, X.index if isinstance(X, pandas.DataFrame) else None, columns)

    def to_explanation(self, output: Any = None) -> Any:
        """Return a ``shap.Explanation`` for the plots of the shap package. Dask values are computed.

        Parameters
        ----------
        output : element of `output_names`, default=None
            The class or output to select, which most plots require. By default all are kept.

        Returns
        -------
        shap.Explanation
            Its ``data`` has the numbers that the trees test, such as category codes, and its ``display_data``
            the values of `X`.
        """
        shap = import_optional("shap", "shap", "to_explanation")
        values, base_values, X = self._select_output(output)
        matrix = self._schema.read_sparse(X).toarray() if is_sparse(X) else to_host(self._schema.read(X))
        matrix = matrix[:, : values.shape[1]].astype(np.float64)
        labels = None if self._schema.is_numeric else _read_labels(self._schema, X, matrix)
        # A column that no split tests has no codes, and plots warn about a column of NaN.
        matrix[:, [not (column.is_used or column.is_numeric) for column in self._schema.columns]] = 0
        return shap.Explanation(
            values,
            base_values=np.broadcast_to(base_values, (len(values), *values.shape[2:])).copy(),
            data=matrix,
            display_data=labels,
            feature_names=list(map(str, self.feature_names)),
            output_names=list(map(str, self.output_names or ())) if values.ndim == 3 else None,
        )

    def _select_output(self, output: Any) -> tuple[NDArray[Any], NDArray[Any], Any]:
        """Return the values, the base values and `X`, on the host."""
        values, base_values = self.values, to_host(self.base_values)
        if output is not None:
            if output not in (names := self.output_names or []):
                raise ValueError(f"output must be None or one of output_names, {names}; got {output!r}.")
            values, base_values = values[:, :, names.index(output)], base_values[names.index(output)]
        (values,), (X,) = compute_on_client(values), compute_on_client(self._X)
        return to_host(values), base_values, X


def _read_labels(schema: Schema, X: Any, matrix: NDArray[Any]) -> NDArray[np.object_]:
    """Return `matrix` with the encoded columns replaced by the text of their values in `X`."""
    encoded = [index for index, column in enumerate(schema.columns) if not column.is_numeric]
    labels = matrix.astype(object)
    for column, data in schema.read_originals(X, encoded).items():
        texts = np.array([*map(str, to_python_values(data)), np.nan], object)
        labels[:, column] = texts[:-1] if data.codes is None else texts[data.codes]
    return labels
