"""Forests: bootstrap samples, batched growth and out-of-bag estimates."""
