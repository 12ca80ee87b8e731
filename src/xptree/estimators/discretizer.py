"""A transformer that maps each feature to a small number of bins."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from xptree.array_ops import Array
from xptree.estimators.category_scores import fit_scores
from xptree.estimators.criteria import get_impurity_name
from xptree.estimators.discretizer_bins import (
    Bins,
    bin_by_gain,
    bin_by_scores,
    bin_monotonically,
    bin_unsupervised,
)
from xptree.estimators.discretizer_trend import TrendSettings, compute_woe, read_trends
from xptree.estimators.docstrings import DENSE_X, VECTOR, document, document_estimator
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.parameters import DISCRETIZER_PARAMETERS, NONE, Parameter, resolve_sample_count
from xptree.estimators.per_feature import PerFeatureEstimator, SingleFeatureData
from xptree.export.report import Report
from xptree.export.shipping.sql_bins import FittedBins
from xptree.growth import Profile, Sample, TreeConfig, create_full_sample
from xptree.kernels.types import GrowthParameters
from xptree.table import convert_like_input, read_labels, read_table, read_weights, to_host

MIN_GAIN = 1e-12
"""Above the rounding error in the gain of a split between bins with equal class fractions."""


class Tally(NamedTuple):
    """A feature's bins and their training statistics, with the missing bin last."""

    bins: Bins
    weights: NDArray[np.float64]
    """(n_bins + 1, max(n_classes, 1))."""
    evidence: NDArray[np.float64]
    information: NDArray[np.float64]
    """Per bin, the weight of evidence and information value; 0 unless there are two classes."""


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TreeDiscretizer(OneToOneFeatureMixin, TransformerMixin, PerFeatureEstimator):
    """Discretize each feature into ranges of numbers or dates, or into sets of categories.

    Attributes
    ----------
    n_bins_ : ndarray of shape (n_features,)
        Number of non-missing bins, which is also the index of the missing bin.
    bin_edges_ : list of lists
        Each feature's inner edges; a value on an edge is in the lower bin. Empty for unordered categories.
    information_value_ : ndarray of shape (n_features,)
        Each feature's information value, if `y` has two classes.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels, if `y` holds labels.
    n_classes_ : int
        Length of `classes_`.

    Examples
    --------
    >>> from xptree import TreeDiscretizer
    >>> X, y = [[20], [25], [40], [50], [None]], ["bad", "bad", "good", "good", "bad"]
    >>> TreeDiscretizer(output="labels").fit(X, y).transform([[30], [45], [None]]).tolist()
    [['<= 32.5'], ['> 32.5'], ['missing']]
    """

    binning: str = "gain"
    max_bins: int = 5
    min_bin_size: int | float = 0
    criterion: str = "entropy"
    monotonic: Any = None
    category_guard: bool = True
    missing_bin: bool = True
    output: str = "codes"

    _parameter_overrides: ClassVar = DISCRETIZER_PARAMETERS

    @document(
        returns="self",
        X=DENSE_X,
        y=Parameter(VECTOR | NONE, "Required for `'gain'`, `'woe'` and `monotonic`."),
    )
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Choose the bins, and count the training samples in them, by class if `y` holds labels."""
        return super().fit(X, y, sample_weight)

    @document(returns="array of shape (n_samples, n_features)", X=DENSE_X)
    def transform(self, X: Any) -> Array:
        """Replace each value by the index, label or weight of evidence of its bin."""
        values = to_host(self._read_matrix(X))
        outputs = [self._get_outputs(tally) for tally in self._tallies_]
        result = np.empty(values.shape, outputs[0].dtype, order="F")
        for feature, (tally, output) in enumerate(zip(self._tallies_, outputs, strict=True)):
            output.take(tally.bins.find_bins(values[:, feature]), out=result[:, feature], mode="clip")
        return convert_like_input(result, X)

    @document(returns="Report")
    def bin_table(self) -> Report:
        """Return a table with a row per bin, including missing bins, which ``pandas.DataFrame`` accepts.

        Its columns are `feature`, `code`, `bin` (the label), `count` (the training weight) and a count per
        class; for two classes, also `woe` and the bin's contribution to `information_value`.
        """
        check_is_fitted(self)
        all_bins, *statistics = zip(*self._tallies_, strict=True)
        weights, evidence, information = map(np.concatenate, statistics)
        table = Report(
            feature=np.repeat([bins.column.name for bins in all_bins], self.n_bins_ + 1),
            code=np.concatenate([np.arange(bins.n_bins + 1) for bins in all_bins]),
            bin=np.concatenate([bins.format_labels() for bins in all_bins]),
            count=weights.sum(axis=1),
        )
        for code, label in enumerate(getattr(self, "classes_", [])):
            table[f"count_{label}"] = weights[:, code]
        if hasattr(self, "information_value_"):
            table.update(woe=evidence, information_value=information)
        return table

    @property
    def _is_classifier(self) -> bool:  # type: ignore[override]
        return self.criterion != "squared_error"

    @property
    def _needs_target(self) -> bool:
        return self.binning == "gain" or self.output == "woe" or bool(self.monotonic)

    def _read_fit_inputs(self, X: Any, y: Any, sample_weight: Any) -> FitInputs:
        if self._needs_target:
            return super()._read_fit_inputs(X, y, sample_weight)
        table = read_table(X, self.categorical_features)
        n_rows = table.values.shape[0]
        classes, target = None, np.zeros(n_rows, np.int32)
        # A pipeline passes its y to every step, and it may be a regression target.
        if y is not None and self._is_classifier:
            check_consistent_length(target, y)
            with suppress(ValueError):
                classes, target = read_labels(y, n_rows)
        sample = create_full_sample(n_rows, read_weights(sample_weight, n_rows))
        return FitInputs(replace(table, values=to_host(table.values)), target, classes, sample, Profile())

    def _fit(self, inputs: FitInputs) -> dict[str, Any]:
        self._check_output(inputs.n_classes)
        if self.monotonic and inputs.n_classes > 2:
            raise ValueError(
                f"monotonic needs two classes or a numeric target, got {inputs.n_classes} classes."
            )
        inputs, trends = inputs.to_host(), read_trends(self.monotonic, inputs)
        depth = int(self.max_bins).bit_length() if self.binning == "gain" else 0
        tallies = self._map_features(inputs, partial(self._tally_feature, inputs, trends), depth)
        all_bins = [tally.bins for tally in tallies]
        schema = replace(inputs.table.schema, columns=tuple(bins.column for bins in all_bins))
        fitted = inputs.get_attributes(schema)
        if inputs.n_classes == 2:
            fitted["information_value_"] = np.array([tally.information.sum() for tally in tallies])
        return fitted | {
            "_tallies_": tallies,
            "n_bins_": np.array([bins.n_bins for bins in all_bins]),
            "bin_edges_": [bins.get_thresholds() for bins in all_bins],
        }

    def _check_output(self, n_classes: int) -> None:
        if self.output == "woe" and n_classes != 2:
            raise ValueError(f"output='woe' needs a y with two classes, got {n_classes}.")

    def _tally_feature(self, inputs: FitInputs, trends: dict[str, Any], data: SingleFeatureData) -> Tally:
        n_classes, sample = max(inputs.n_classes, 1), inputs.sample

        def sum_weights(rows: Sample, row_bins: Any, bin_count: int) -> NDArray[np.float64]:
            labels = data.target[rows.rows] if inputs.n_classes else np.zeros(rows.size, np.intp)
            sums = np.bincount(
                labels + np.intp(n_classes) * row_bins, rows.row_weights, bin_count * n_classes
            )
            return np.asarray(sums, np.float64).reshape(bin_count, n_classes)

        case_weight = min(sample.total_weight / sample.size, 1.0)
        min_rows = resolve_sample_count(self.min_bin_size, sample.size, 1)
        if len(data.values) and (trend := trends.get(data.column.name)):
            settings = TrendSettings(
                trend, int(self.max_bins), min_rows, sum_weights(sample, 0, 1)[0], case_weight
            )
            initial = None if self.binning == "gain" else self._choose_bins(inputs, data, min_rows)[0]
            bins = bin_monotonically(data, initial, settings)
            row_bins = bins.find_training_bins(data)
        else:
            bins, row_bins = self._choose_bins(inputs, data, min_rows)
        weights = sum_weights(data.non_missing, row_bins, bins.n_bins + 1)
        weights[-1:] += sum_weights(data.missing, 0, 1)
        return Tally(bins, weights, *compute_woe(weights, weights.sum(axis=0), case_weight))

    def _choose_bins(
        self, inputs: FitInputs, data: SingleFeatureData, min_rows: int
    ) -> tuple[Bins, NDArray[Any]]:
        """Return the bins, and the bin of each non-missing row."""
        if not len(data.values):
            return Bins(data.table.place_thresholds([], [], [])[0].columns[0]), np.empty(0, np.intp)
        max_bins = int(self.max_bins)
        if self.binning != "gain":
            bins = bin_unsupervised(data, self.binning, max_bins, min_rows)
        else:
            params = GrowthParameters(
                get_impurity_name(self.criterion),
                inputs.n_classes,
                max_depth=max_bins - 1,
                min_samples_leaf=max(min_rows, 1),
                min_impurity_decrease=MIN_GAIN if inputs.n_classes else 0.0,
            )
            if self.category_guard and data.column.is_unordered:
                encoded = fit_scores(inputs._replace(table=data.table))
                if encoded.table.ignored_features:
                    return bin_by_scores(data, encoded, TreeConfig(params, max_bins))
            bins = bin_by_gain(data, TreeConfig(params, max_bins))
        return bins, bins.find_training_bins(data)

    def __fitted_bins__(self) -> FittedBins:
        check_is_fitted(self)
        conditions = [tally.bins.list_conditions() for tally in self._tallies_]
        return FittedBins(
            self.schema_, conditions, [self._get_outputs(tally).tolist() for tally in self._tallies_]
        )

    def _get_outputs(self, tally: Tally) -> NDArray[Any]:
        """Return the output value of each of a feature's bins."""
        self._check_output(tally.weights.shape[1])
        outputs: NDArray[Any] = tally.evidence if self.output == "woe" else np.arange(len(tally.evidence))
        if self.output == "labels":
            outputs = np.array(tally.bins.format_labels(), object)
        if self.missing_bin:
            return outputs
        return np.append(outputs[:-1], np.array([None if self.output == "labels" else np.nan]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._needs_target
        tags.transformer_tags.preserves_dtype = []
        return tags
