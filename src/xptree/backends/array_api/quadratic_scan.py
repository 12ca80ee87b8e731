"""Gini and squared error on a grid.

Both criteria maximize ``squares / weight``, added over the two sides, where ``squares`` is a side's squared
target sum, or the sum of its squared class weights. That score takes a few running sums, however many classes
there are. It is estimated in float32, and only the best get exact gains.
"""

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.grid_scan import GridScanner, SideSums

SCORE_MARGIN = 2.0**-19
"""Relative; more than twice the rounding error of a float32 score, in which nothing cancels."""


def create_quadratic_scanner(batch: NodeBatch, candidates: SplitCandidates) -> "QuadraticScanner | None":
    """Return None if its sums would overflow."""
    xp, weight = batch.xp, batch.statistics.weight
    # No running sum of weights or of squared class weights exceeds this.
    max_sum = float(xp.sum(weight * weight))
    if batch.n_weight_channels > 2 and max_sum >= 2.0**61:
        return None
    return QuadraticScanner(batch, candidates, xp.int32 if max_sum < 2.0**30 else xp.int64)


class QuadraticScanner(GridScanner):
    def __init__(self, batch: NodeBatch, candidates: SplitCandidates, dtype: object) -> None:
        super().__init__(batch, candidates, dtype)
        ops, xp, (_, weight, _, weighted_target) = batch.ops, batch.xp, batch.quantize(batch.nodes)
        # The terms are the classes, or else the addends of the targets or of the weights of class 1.
        self._is_multiclass = batch.n_weight_channels > 2
        if self._is_multiclass:
            totals = batch.totals[: batch.n_weight_channels, :]
            self._sums = SideSums(batch, xp.sum(totals * totals, axis=0), dtype)
            segment, totals = batch.local_class * batch.n_nodes + batch.node, ops.flatten(totals)
            self._class_before = ops.take(xp.astype(ops.compute_offsets(totals), dtype), segment)
            self._class_total = ops.take(xp.astype(totals, dtype), segment)
            self._terms = xp.astype(batch.local_class, xp.int32)
            return
        self._terms = weighted_target
        if not batch.is_regression:
            self._terms = xp.astype(batch.local_class, dtype) * (1 if weight is None else self._weight)
        self._sums = SideSums(batch, batch.totals[1, :], self._terms.dtype)

    def _score_grid(
        self, entry: Array, weight: Array | None, weights: tuple[Array, Array], is_valid: Array
    ) -> tuple[Array, Array]:
        ops = self._ops
        terms = ops.gather(self._terms, entry)
        sums = self._sum_squares(entry, terms, weight) if self._is_multiclass else self._sums.sum_sides(terms)
        kept = self._select_best(weights, sums, is_valid)
        column = kept % entry.shape[1]
        sides = (ops.take(ops.flatten(side), kept if side.ndim > 1 else column) for side in weights + sums)
        return kept, self._compute_gain(ops.take(self._batch.node, column), *map(ops.as_int64, sides))

    def _sum_squares(self, entry: Array, local_class: Array, weight: Array | None) -> tuple[Array, Array]:
        """Return each side's sum of squared class weights, of which an element changes one."""
        xp, ops, (width, size) = self._xp, self._ops, entry.shape
        # This order is by class and then by node, as are the flattened totals.
        order = ops.argsort_keys(local_class, (self._batch.n_weight_channels - 1).bit_length())
        order += ops.arange(width)[:, None] * size
        if weight is None:
            running = xp.broadcast_to(
                xp.arange(1, size + 1, dtype=self._dtype, device=ops.device), entry.shape
            )
        else:
            running = xp.cumulative_sum(ops.gather(ops.flatten(weight), order), axis=1, dtype=self._dtype)
        class_left = xp.reshape(ops.scatter(ops.flatten(order), ops.flatten(running)), entry.shape)
        class_left -= ops.gather(self._class_before, entry)
        # A weight w that raises a class's weight to c adds w * (2 * c - w) to its square.
        left_steps = 2 * class_left - (1 if weight is None else weight)
        right_steps = 2 * ops.gather(self._class_total, entry) - left_steps
        if weight is not None:
            left_steps, right_steps = left_steps * weight, right_steps * weight
        return self._sums.sum_left(left_steps), self._sums.sum_sides(right_steps)[1]

    def _select_best(self, weights: tuple[Array, Array], sums: tuple[Array, Array], is_valid: Array) -> Array:
        """Return the flat indices of the valid splits that may tie with their node's best."""
        batch, xp, ops = self._batch, self._xp, self._ops
        left, right, score, right_score = (xp.astype(side, xp.float32) for side in (*weights, *sums))
        if not self._is_multiclass:
            score *= score
            right_score *= right_score
        score /= left
        right_score /= xp.maximum(right, 1.0)
        score += right_score
        # A product is several times faster than `where`.
        score *= xp.astype(is_valid, xp.float32)
        best_score = ops.scatter_max(batch.node, ops.as_float64(xp.max(score, axis=0)), batch.n_nodes)
        min_score = xp.astype(best_score * (1 - SCORE_MARGIN) - batch.tolerance, xp.float32)
        return ops.nonzero(ops.flatten(is_valid & (score >= batch.broadcast_to_entries(min_score))))

    def _compute_gain(
        self, node: Array, left: Array, right: Array, left_sum: Array, right_sum: Array
    ) -> Array:
        """The sums are of targets, of the weights of class 1, or of squared class weights."""
        batch, formulas, as_float64 = self._batch, self._batch.formulas, self._ops.as_float64
        if batch.is_regression:
            return formulas.compute_regression_gain(*map(as_float64, (left, left_sum, right, right_sum)), 0.0)
        left_impurity, right_impurity = (
            formulas.combine_class_terms(as_float64(weight * weight - total), as_float64(weight))
            if self._is_multiclass
            else formulas.compute_binary_impurity(as_float64(weight - total), as_float64(total))
            for weight, total in ((left, left_sum), (right, right_sum))
        )
        return self._ops.take(batch.statistics.impurity, node) - (left_impurity + right_impurity)
