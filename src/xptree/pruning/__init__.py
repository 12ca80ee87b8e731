"""Pruning methods. Each returns a new `Tree`."""
