"""The search without histograms: every threshold of a numeric feature is scanned in sorted order."""

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.custom_scan import CustomScanner
from xptree.backends.array_api.grid_scan import GridScanner
from xptree.backends.array_api.quadratic_scan import create_quadratic_scanner
from xptree.backends.array_api.refine import SegmentEntries, sort_entries
from xptree.backends.array_api.scan import SplitScanner


def scan_sorted_features(batch: NodeBatch, features: Array, mask: Array, candidates: SplitCandidates) -> None:
    """Scan the numeric `features` under `mask`."""
    ops, missing_code, scanner = batch.ops, batch.codes.missing_code, _create_grid_scanner(batch, candidates)
    for pairs in batch.iterate_pairs(features, mask):
        codes = batch.read_matrix(batch.codes.codes, pairs)
        if scanner is None:
            scan_distinct_codes(batch, pairs, codes, candidates)
            continue
        scanner.scan_grid(pairs, codes, missing_side=0)
        if (
            batch.codes.has_missing
            and (rows := ops.nonzero(batch.xp.any(codes == missing_code, axis=1))).shape[0]
        ):
            codes = ops.take(codes, rows, axis=0)
            missing_first = batch.xp.where(codes == missing_code, 0, codes + 1)
            scanner.scan_grid(batch.select_pairs(pairs, rows), missing_first, missing_side=1)


def _create_grid_scanner(batch: NodeBatch, candidates: SplitCandidates) -> GridScanner | None:
    if not batch.context.supports_grid or candidates.is_per_feature:
        return None
    return (
        create_quadratic_scanner(batch, candidates)
        if batch.params.is_quadratic
        else CustomScanner(batch, candidates)
    )


def scan_distinct_codes(
    batch: NodeBatch, pairs: NodeFeaturePairs, grid: Array, candidates: SplitCandidates
) -> None:
    """Score a split per distinct code of the `grid`, from the sums of all channels."""
    xp, ops, codes, missing = batch.xp, batch.ops, batch.codes, None
    entry = xp.broadcast_to(ops.arange(grid.shape[1]), grid.shape)
    entries = SegmentEntries(*map(ops.flatten, (batch.compute_pair_indices(pairs), grid, entry)))
    if codes.has_missing:
        is_missing = entries.code == codes.missing_code
        pair, _, entry = entries.select(is_missing)
        missing, entries = batch.sum_by_group(pair, entry, pairs.size), entries.select(~is_missing)
    scanner = SplitScanner(batch, pairs, candidates, missing)
    if batch.params.min_branch_weight:
        scanner.apply_min_side_weight()
    if batch.formulas.ABSOLUTE:
        keys = xp.where(grid == codes.missing_code, 2 * codes.missing_code - 1, ops.as_int64(grid))
        scanner.tabulate_absolute_error(keys, codes.bits + 1)
    sums = scanner.non_missing
    for thresholds in sort_entries(batch, pairs, entries, ops.arange(pairs.size), sums * 0, sums):
        scanner.scan_splits(*thresholds)
