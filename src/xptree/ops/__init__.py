"""The builder's kernels, as functions of any Array API array. Results are on the device of the input.

Examples
--------
>>> from xptree import ops
>>> ops.find_best_splits([[1], [2], [4]], ["no", "no", "yes"], "gini").threshold.tolist()
[3.0]
"""

from xptree.ops.histograms import BinnedFeatures, bin_features, build_histograms
from xptree.ops.impurities import compute_impurity, compute_statistics
from xptree.ops.splits import BestSplits, GainCurve, compute_gain_curve, find_best_splits

__all__ = [
    "BestSplits",
    "BinnedFeatures",
    "GainCurve",
    "bin_features",
    "build_histograms",
    "compute_gain_curve",
    "compute_impurity",
    "compute_statistics",
    "find_best_splits",
]
