"""The fitted model: frozen parallel arrays on the host."""

from xptree.tree.model import LEAF, Tree
from xptree.tree.routing import ALL_BRANCHES

__all__ = ["ALL_BRANCHES", "LEAF", "Tree"]
