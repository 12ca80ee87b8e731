"""Compiled prediction and feature contributions."""
