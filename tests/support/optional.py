"""Packages that GPU images lack. A test is skipped when it first uses one that is absent."""

import pytest


class OptionalModule:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest probes the globals of a test module for these
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)


pl = OptionalModule("polars")
