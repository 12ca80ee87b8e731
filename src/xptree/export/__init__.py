"""Exports of fitted trees, in the original column names and values."""
