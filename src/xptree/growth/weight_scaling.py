"""Rescales weights whose `weight_scale` would be subnormal. Scaling by a power of two is exact."""

from dataclasses import replace

from xptree.growth.sample import Sample
from xptree.tree import Tree

MIN_WEIGHT = 2.0**-900
SCALE = 2.0**180
"""Scales the smallest float to above `MIN_WEIGHT`."""


def scale_tiny_weights(sample: Sample) -> tuple[Sample, float]:
    """Return the sample to grow on, and the factor by which its weights were multiplied."""
    weights, xp = sample.weights, sample.ops.xp
    max_weight = 1 / MIN_WEIGHT / SCALE
    if weights is None or float(xp.min(weights)) >= MIN_WEIGHT or float(xp.max(weights)) > max_weight:
        return sample, 1.0
    return sample._replace(weights=weights * SCALE), SCALE


def restore_weights(tree: Tree, scale: float) -> Tree:
    return tree if scale == 1 else replace(tree, weight=tree.weight / scale)
