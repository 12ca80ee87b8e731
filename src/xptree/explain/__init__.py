"""Rules, decision paths and feature contributions."""

from xptree.explain.rules import export_rules

__all__ = ["export_rules"]
