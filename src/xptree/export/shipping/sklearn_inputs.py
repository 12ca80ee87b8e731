"""Encoding of a raw table for scikit-learn's trees. Pickles store this module path and these names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from xptree.table import Schema, to_host


class Input(NamedTuple):
    """One column of the converted trees."""

    name: str
    feature: int
    levels: tuple[int, ...] | None = None
    """The category codes of a 0/1 indicator. None copies the feature's values."""


@dataclass(eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """The first step of the pipelines of `to_sklearn`. It needs no fit."""

    schema: Schema
    inputs: Sequence[Input]
    blended: Sequence[int]
    """The features whose missing values the model routes fractionally."""

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> NDArray[np.float64]:
        values = to_host(self.schema.read(X))
        if names := [self.schema.features[i].name for i in self.blended if np.isnan(values[:, i]).any()]:
            raise ValueError(
                f"X has missing values or unseen categories in {names}. The model routes those fractionally, "
                "which scikit-learn's trees do not support."
            )
        encoded = np.empty((len(values), len(self.inputs)), order="F")
        for (_, feature, codes), out in zip(self.inputs, encoded.T, strict=True):
            out[:] = values[:, feature] if codes is None else np.isin(values[:, feature], codes)
        return encoded

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        return np.array([column.name for column in self.inputs], object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        return f"TableEncoder({len(self.schema.columns)} columns to {len(self.inputs)})"
