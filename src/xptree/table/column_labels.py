"""Matching the column labels of a frame to the fitted columns."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

from xptree.table.text import normalize_label

_MAX_NAMES_SHOWN = 10


def check_unique_names(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        duplicates = [name for name, count in Counter(names).items() if count > 1][:_MAX_NAMES_SHOWN]
        raise ValueError(f"X has duplicate column names: {duplicates}. Rename or drop them.")


def are_default_labels(labels: Sequence[str]) -> bool:
    """Return whether `labels` are 0, 1, 2 and so on, as in a frame that was created from an array."""
    return all(label == str(index) for index, label in enumerate(labels))


def match_column_labels(labels: list[str], fitted_labels: list[str], is_used: list[bool]) -> list[int | None]:
    """Return the index of every fitted label in `labels`, or None for an absent one that is not used."""
    fitted = set(fitted_labels)
    if not fitted <= set(labels):
        # An absent label also matches one that differs only in padding or Unicode form.
        absent = {normalize_label(label): label for label in sorted(fitted.difference(labels))}
        labels = [label if label in fitted else absent.get(normalize_label(label), label) for label in labels]
    indices = {label: index for index, label in enumerate(labels)}
    if any(label not in indices for label in compress(fitted_labels, is_used)):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + _format_names("Feature names unseen at fit time", indices.keys() - fitted)
            + _format_names("Feature names seen at fit time, yet now missing", fitted - indices.keys())
        )
    if len(indices) < len(labels):
        check_unique_names([label for label in labels if label in fitted])
    return [indices.get(label) for label in fitted_labels]


def _format_names(title: str, names: set[str]) -> str:
    shown = sorted(names)[:_MAX_NAMES_SHOWN] + ["..."] * (len(names) > _MAX_NAMES_SHOWN)
    return f"{title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
