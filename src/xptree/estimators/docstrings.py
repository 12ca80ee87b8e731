"""Decorators that complete numpydoc docstrings at import. They do nothing under ``python -OO``."""

import re
from collections.abc import Callable
from functools import cache
from inspect import cleandoc, signature
from textwrap import fill, indent
from typing import Any

from xptree.estimators.parameters import NONE, PARAMETERS, Constraint, Parameter

X_TEXT = "Shape (n_samples, n_features). Numbers, text, categories, booleans, dates and missing values."
VECTOR = Constraint("array-like of shape (n_samples,)")
ARGUMENTS = {
    "X": Parameter(Constraint("array, data frame, sparse matrix or list of rows"), X_TEXT),
    "y": Parameter(VECTOR, "Labels or targets. CART trees and forests also accept (n_samples, n_outputs)."),
    "sample_weight": Parameter(
        VECTOR | NONE,
        "Non-negative weights. Integers act as repeated samples, except in bootstraps and size limits.",
    ),
    "check_input": Parameter(Constraint("bool"), "Ignored; accepted for compatibility with scikit-learn."),
}
DENSE_X = Parameter(Constraint("array, data frame or list of rows"), X_TEXT)


def document[Function](returns: str, **overrides: Parameter) -> Callable[[Function], Function]:
    """Add the sections Parameters, for the signature, and Returns, with the type `returns`."""

    def decorate(function: Any) -> Any:
        if function.__doc__:
            _add_sections(function, Parameters=_format_parameters(function, overrides), Returns=returns)
        return function

    return decorate


def document_estimator[Class: type[Any]](estimator_class: Class) -> Class:
    """Add the sections Parameters, for the constructor, and Attributes.

    Attributes come from the Attributes sections of the class and its bases, and from their fitted
    properties, whose docstrings have the form ``type: description``.
    """
    if not estimator_class.__doc__:
        return estimator_class
    attributes: dict[str, str] = {}
    for base in reversed(estimator_class.__mro__):
        if base.__module__.startswith("xptree."):
            attributes |= parse_entries(base.__doc__, "Attributes")
            for name, member in vars(base).items():
                if isinstance(member, property) and name[0] != "_" and name[-1] == "_":
                    type_name, _, description = cleandoc(member.__doc__ or "").partition(": ")
                    attributes[name] = f"{name} : {type_name}\n{indent(description, '    ')}"
    parameters = _format_parameters(estimator_class, estimator_class._parameter_overrides)
    _add_sections(estimator_class, Parameters=parameters, Attributes="\n".join(attributes.values()))
    return estimator_class


def parse_sections(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Return the text before the first section, and the body of each section by title."""
    summary, *rest = re.split(r"\n\n([\w ]+)\n-{3,}\n", cleandoc(docstring or ""))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def parse_entries(docstring: str | None, title: str) -> dict[str, str]:
    """Return the text of each ``name : type`` entry of the section `title`, by name."""
    entries = re.split(r"\n(?=\S)", parse_sections(docstring)[1].get(title, ""))
    return {entry.partition(" :")[0]: entry for entry in entries if entry}


def _add_sections(target: Any, **added: str) -> None:
    summary, sections = parse_sections(target.__doc__)
    sections = added | {title: body for title, body in sections.items() if title not in added}
    formatted = (f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items() if body)
    target.__doc__ = "\n\n".join([summary, *formatted])


def _format_parameters(target: Any, overrides: dict[str, Parameter]) -> str:
    table, entries = ARGUMENTS | PARAMETERS | overrides, []
    for name, argument in signature(target).parameters.items():
        if name != "self":
            default = "" if argument.default is argument.empty else f", default={argument.default!r}"
            constraint, description = table[name]
            entries.append(f"{name} : {constraint.description}{default}\n{_wrap_text(description)}")
    return "\n".join(entries)


@cache
def _wrap_text(description: str) -> str:
    return indent(fill(description, 96, break_on_hyphens=False), "    ")
