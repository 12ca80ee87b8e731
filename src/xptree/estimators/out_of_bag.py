"""Out-of-bag scores and permutation importances of a forest."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.estimators import dask
from xptree.estimators.base import Estimator, warn_caller
from xptree.estimators.category_scores import list_tree_groups
from xptree.estimators.docstrings import document
from xptree.estimators.execution import TRAVERSAL_COST
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.prediction_mixins import decode_classes, select_classes
from xptree.estimators.scores import compute_accuracy, compute_r2
from xptree.forest.bagging import Bagging
from xptree.forest.out_of_bag import OobRowsFunction, compute_permutation_importances, sum_oob_predictions
from xptree.forest.verification import OobPredictFunction, check_training_rows
from xptree.growth import Profile, create_full_sample
from xptree.table import Schema, Table, to_host
from xptree.tree import Tree
from xptree.tree.outputs import select_prediction, stack_probabilities


class OutOfBagMixin(Estimator):
    """Evaluates each tree on the samples that it did not draw.

    Attributes
    ----------
    oob_score_ : float
        With `oob_score`, the score over the samples that are out of bag for at least one tree.
    """

    def _compute_oob_scores(
        self, inputs: FitInputs, schema: Schema, trees: list[Tree], baggings: list[Bagging], is_warm: bool
    ) -> dict[str, Any]:
        ops, sample, counts = inputs.sample.ops, inputs.sample, inputs.n_classes_per_output
        _check_baggings(baggings, len(trees), inputs.target.shape[0])
        sums: Array = 0.0
        for encoded, group, group_baggings in _iterate_groups(inputs, schema, trees, baggings):
            predict = self._create_oob_predictor(encoded, schema)
            if is_warm:
                check_training_rows(group, group_baggings, inputs.target, predict)
            sums = sums + predict(group, _create_oob_lookup(group_baggings, ops))
        means = sums[:, :-1] / ops.xp.where(sums[:, -1:] > 0, sums[:, -1:], np.nan)
        rows = ops.as_int64(sample.rows)
        rows = rows[~ops.xp.isnan(ops.xp.take(means[:, 0], rows))]
        if rows.shape[0] < sample.size:
            warn_caller("Some rows are in every bootstrap sample, so oob_score_ omits them. Use more trees.")
        score = self._score_rows(inputs, ops.xp.take(means, rows, axis=0), rows) if rows.shape[0] else np.nan
        means = ops.to_host(means)
        if not self._is_classifier:
            return {"oob_score_": score, "oob_prediction_": select_prediction(means, False)}
        proba = stack_probabilities(means, counts).swapaxes(1, 2) if counts else means
        return {"oob_score_": score, "oob_decision_function_": proba}

    @dask.dispatch(dask.create_oob_predictor)
    def _create_oob_predictor(self, inputs: FitInputs, schema: Schema) -> OobPredictFunction:
        table, ops = inputs.table, inputs.sample.ops
        values = ops.to_device(inputs.get_matrix(schema)) if table.int64_encodings else table.values
        return partial(self._sum_trees, values)

    def _sum_trees(self, values: Array, trees: Sequence[Tree], get_oob_rows: OobRowsFunction) -> Array:
        cost = values.shape[0] * len(trees) * TRAVERSAL_COST
        with self._open_thread_pool(values, cost) as (use_compiled, pool):
            return sum_oob_predictions(
                trees, get_oob_rows, values, use_compiled, pool, self.kernels == "auto"
            )

    def _score_rows(self, inputs: FitInputs, means: Array, rows: Array) -> Any:
        """Score the out-of-bag `means` of `rows`. Only a callable `oob_score` runs on the host."""
        y_true = inputs.sample.ops.xp.take(inputs.target, rows, axis=0)
        if not self._is_classifier:
            y_pred = select_prediction(means, False)
            if callable(self.oob_score):
                return self.oob_score(to_host(y_true), to_host(y_pred))
            return compute_r2(y_true, y_pred)
        y_pred = select_classes(means, inputs.n_classes_per_output)
        if callable(self.oob_score):
            return self.oob_score(*(decode_classes(inputs.classes, to_host(y)) for y in (y_true, y_pred)))
        return compute_accuracy(y_true, y_pred)

    @document(returns="ndarray of shape (n_features,)")
    def oob_permutation_importance(self, X: Any, y: Any) -> NDArray[np.float64]:
        """Return the decrease in the trees' out-of-bag accuracy or R² when each feature is shuffled.

        Unlike ``feature_importances_``, this does not favor high-cardinality features. `X` and `y` must be
        the training data, in the same order. Samples of weight 0 are omitted; the others count equally.
        """
        schema, values, trees = self._get_schema(), self._read_on_host(X), self._predictors_.trees
        row_count, per_tree = values.shape[0], []
        _check_baggings(self._baggings_, len(trees), row_count)
        target, mask = self._encode_targets(y, row_count), np.zeros(row_count, bool)
        for bagging in self._baggings_:
            mask[slice(None) if bagging.candidates is None else bagging.candidates] = True
        table = Table(schema, values[:, : len(schema.columns)] if schema.scores else values)
        inputs = FitInputs(
            table, target, vars(self).get("classes_"), create_full_sample(row_count, None), Profile()
        )
        for encoded, group, baggings in _iterate_groups(inputs, schema, trees, self._baggings_):
            values = encoded.table.values
            check_training_rows(group, baggings, target, partial(self._sum_trees, values))
            data = mask, values, schema.column_indices, target, self._n_classes_per_output
            with (
                np.errstate(under="ignore"),
                self._open_thread_pool(values, values.size * len(group) * TRAVERSAL_COST) as job,
            ):
                per_tree.append(
                    compute_permutation_importances(group, _create_oob_lookup(baggings), *data, *job)
                )
        if np.isnan(importances := np.concatenate(per_tree)).all():
            raise ValueError("Every tree drew every row, so none is out of bag. Increase n_estimators.")
        return np.asarray(np.nanmean(importances, axis=0))

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        """list of ndarrays: The sample indices that each tree drew, with repeats. Recomputed on access."""
        check_is_fitted(self)
        _check_tree_count(self._baggings_, len(self))
        return [bagging.draw_rows(index) for bagging, index in _list_draws(self._baggings_)]


def _list_draws(baggings: list[Bagging]) -> list[tuple[Bagging, int]]:
    return [(bagging, index) for bagging in baggings for index in range(len(bagging.keys))]


def _check_tree_count(baggings: list[Bagging], n_trees: int) -> None:
    if sum(len(bagging.keys) for bagging in baggings) != n_trees:
        raise ValueError("The trees' bootstrap samples are unknown, because estimators_ was assigned.")


def _check_baggings(baggings: list[Bagging], n_trees: int, n_rows: int) -> None:
    if any(bagging.n_draws is None for bagging in baggings):
        raise ValueError("Out-of-bag estimates need a forest that was fitted with bootstrap=True.")
    if sizes := {bagging.n_rows for bagging in baggings} - {n_rows}:
        raise ValueError(
            f"Out-of-bag estimates need the training table of {sizes.pop()} rows; X has {n_rows}."
        )
    _check_tree_count(baggings, n_trees)


def _create_oob_lookup(baggings: list[Bagging], ops: ArrayOps = HOST_OPS) -> OobRowsFunction:
    draws = _list_draws(baggings)
    return lambda index: Bagging.draw_oob_rows(*draws[index], ops)


def _iterate_groups(
    inputs: FitInputs, schema: Schema, trees: Sequence[Tree], baggings: list[Bagging]
) -> Iterator[tuple[FitInputs, Sequence[Tree], list[Bagging]]]:
    """Yield each matrix that trees were grown on, with those trees and their bootstrap state."""
    if not schema.scores:
        yield inputs, trees, baggings
        return
    first_tree = 0
    for bagging in baggings:
        sample = create_full_sample(bagging.n_rows, bagging.weights, inputs.sample.ops)
        weighted = inputs._replace(sample=sample)
        for group, create_table in list_tree_groups(weighted, schema, bagging.keys):
            encoded = weighted._replace(table=create_table())
            group_trees = [trees[first_tree + index] for index in group]
            yield encoded, group_trees, [bagging._replace(keys=bagging.keys[group])]
        first_tree += len(bagging.keys)
