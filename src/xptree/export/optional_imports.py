"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any


def import_optional(module: str, extra: str, caller: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{caller} requires {package}: install xptree[{extra}].") from error
