"""Reading a CSV file for the command line, with errors that name the relevant option."""

import warnings
from argparse import Namespace
from typing import Any

from xptree.table.read import read_table
from xptree.table.text import SPREADSHEET_ERRORS, normalize_label

SEPARATORS = {";": "';'", "\t": r"'\t'", "|": "'|'", ",": "','"}
"""Common separators, and their shell-quoted forms."""
LAYOUT_ADVICE = "Pass --skip-rows if there are lines above the header, or --sep for another separator."


def read_csv_table(path: str, target: str | None, options: Namespace) -> tuple[Any, Any]:
    """Return a pandas frame of the features, and a series of the targets, which may have missing values."""
    frame = _read_frame(path, options)
    if options.no_header:
        frame = frame.add_prefix("x")
    frame = frame.rename(columns=normalize_label).dropna(how="all")
    labels, target = list(frame.columns), target and normalize_label(target)
    if target and target not in labels:
        target = next((label for label in labels if label.casefold() == target.casefold()), target)
    if target not in labels:
        problem = "name the target column" if target is None else f"there is no column {target!r}"
        raise ValueError(f"{problem}; {path} has {labels}.{_suggest_layout(labels, options)}")
    if labels.count(target) > 1 or f"{target}.1" in labels:
        raise ValueError(f"the header of {path} repeats {target!r}. Rename or remove one of those columns.")
    if len(frame) < 2:
        raise ValueError(f"{path} has {len(frame)} row(s) of data, and a fit with a held-out score needs 2.")
    y = frame.pop(target)
    if options.date_format:
        frame = frame.apply(_parse_dates, date_format=options.date_format)
    return frame, y.astype("string").str.strip() if target in options.categorical else _parse_target(y)


def _read_frame(path: str, options: Namespace) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError("reading a CSV file needs pandas: install the extra xptree[pandas]") from error

    reads_exact_floats = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
    try:
        # pandas only warns when it drops the extra fields of a row that is longer than the header.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                path,
                sep=options.sep,
                header=None if options.no_header else 0,
                skiprows=options.skip_rows,
                decimal=options.decimal,
                thousands=options.thousands,
                encoding=options.encoding,
                na_values=SPREADSHEET_ERRORS,
                skipinitialspace=True,
                index_col=False,
                # Low-memory mode infers a dtype per chunk, so a column could mix numbers and text.
                low_memory=False,
                **({} if reads_exact_floats else {"float_precision": "round_trip"}),
            )
    except pd.errors.EmptyDataError as error:
        raise ValueError(f"{path} is empty.") from error
    except UnicodeError as error:
        raise ValueError(f"{path} is not {options.encoding} text ({error}). Pass --encoding.") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        detail = str(error).strip().rstrip(".")
        raise ValueError(f"the rows of {path} do not match its header ({detail}). {LAYOUT_ADVICE}") from error


def _suggest_layout(labels: list[str], options: Namespace) -> str:
    for separator, argument in SEPARATORS.items():
        if separator != options.sep and len(labels) == 1 and separator in labels[0]:
            return f" Its header holds {separator!r}: pass --sep {argument}."
    is_header_malformed = len(labels) == 1 or any(label.startswith("Unnamed: ") for label in labels[1:])
    return f" {LAYOUT_ADVICE}" if is_header_malformed else " If that is a row of data, pass --no-header."


def _parse_dates(column: Any, date_format: str) -> Any:
    """Return `column` as dates if most of its text has `date_format`. Other text is then an error."""
    import pandas as pd

    if column.dtype.kind != "O":
        return column
    texts = column.astype("string").str.strip()
    dates = pd.to_datetime(texts, format=date_format, errors="coerce")
    if 2 * dates.count() <= texts.count():
        return column
    if invalid := texts[dates.isna()].dropna().tolist():
        raise ValueError(f"column {column.name!r} holds {invalid[0]!r}, which does not match --date-format.")
    return dates


def _parse_target(y: Any) -> Any:
    """Return text targets as numbers if `read_table` infers numbers, and otherwise as stripped text."""
    if y.dtype.kind != "O":
        return y
    table = read_table(y.to_frame())
    if table.schema.columns[0].kind == "number":
        return type(y)(table.values[:, 0], y.index)
    return y.map(lambda label: (label.strip() or None) if isinstance(label, str) else label)
