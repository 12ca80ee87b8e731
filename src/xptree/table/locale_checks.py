"""Rejecting text columns of numbers or dates that cannot be parsed without guessing a locale."""

import re
from collections.abc import Sequence

from xptree.table import text
from xptree.table.column_values import ColumnValues
from xptree.table.errors import LocaleError
from xptree.table.object_arrays import to_object_array

_ADVICE = "convert the column with your frame library, or list it in categorical_features."
_MANY_CATEGORIES = 16
_MAX_OUTLIERS = 8
"""A column with more distinct values that are neither numbers nor dates is categorical."""
_MAX_LENGTH = 1000
"""A longer value makes the column categorical: the patterns could take quadratic time on it."""

_CODE = re.compile(r"(?![A-Za-z][a-z]+[.:]?\s+[\d.]+$)[^\W\d_].*\d|[+-]?0\d+$")
"""V57, PC 17599 and 00501 indicate that the other numbers are codes too. "about 12" does not."""
_DIGIT = re.compile(r"\d")
_UNFORMATTED_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_FORMATTED_NUMBER = re.compile(
    r"""
    [('=]? SIGN \s? (?:CURRENCY)? \s? SIGN
    (?: \d{1,3} ([,.'\u2019\s]) (?:\d\d\1)* \d{3} (?:\1\d{3})* (?:[.,]\d+)?    # 1,234.5 or 1 234,5
      | \d* [.,]? \d+ (?:[eE][+-]?\d+)?                                       # 1,5
    )
    \s? (?:CURRENCY|[%\u2030])? [)-]?
    """.replace("SIGN", r"[+\-\u2212\u2013]?").replace(
        "CURRENCY", r"[A-Z]{0,2}\$|[\xa2-\xa5\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|z\u0142"
    ),
    re.VERBOSE,
)
_LOCAL_DATE_OR_TIME = re.compile(
    r"""
      \d [\W_]* (?:st|nd|rd|th)? [\W_]* MONTH [\W_]* \d\d   # 31-Jan-24
    | \b MONTH \W* \d                                       # January 31, 2024
    | ^ \d\d? \W+ [^\d]{3,16} \W (?:19|20)\d\d $            # 31 de enero de 2024
    | \d:\d\d \s* (?:[ap]\.?m|utc|gmt) \b                   # 1/31/2024 8:00 PM
    | ^ \d\d? :\d\d (?::\d\d)? $                            # 8:00
    """.replace(
        "MONTH",
        "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
        "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)",
    ),
    re.IGNORECASE | re.VERBOSE,
)
_LOCAL_NUMERIC_DATE = re.compile(
    r"""
    (?: \d\d? ([/.-]) \d\d? \1 (?:19|20)\d\d              # 31.01.2024
      | \d\d? / \d\d? / \d\d                               # 1/31/24
      | (?:19|20)\d\d ([/.]) \d\d? \2 \d\d?                # 2024/01/31
    ) (?: $ | ,? \s \d\d?:\d\d )
    """,
    re.VERBOSE,
)


def check_text_format(categories: Sequence[str]) -> None:
    """Raise `LocaleError` if the sorted `categories` are numbers or dates with a local format or typos."""
    has_many_categories = len(categories) > _MANY_CATEGORIES
    numbers, formatted_numbers, iso_dates, local_dates, outliers = (list[str]() for _ in range(5))
    # Letters sort after digits, so a column of codes ends this loop at once.
    for category in reversed(categories):
        if category in text.NA_STRINGS:
            continue
        if len(category) > _MAX_LENGTH:
            return
        if text.ISO_DATE.fullmatch(category):
            iso_dates.append(category)
        elif _LOCAL_NUMERIC_DATE.match(category) or (
            has_many_categories and _LOCAL_DATE_OR_TIME.search(category)
        ):
            local_dates.append(category)
        elif _UNFORMATTED_NUMBER.fullmatch(category) and not _CODE.match(category):
            numbers.append(category)
        elif not category.isdigit() and _FORMATTED_NUMBER.fullmatch(category):
            formatted_numbers.append(category)
        elif _CODE.match(category) or len(outliers) == _MAX_OUTLIERS:
            return
        else:
            outliers.append(category)
    values = numbers + formatted_numbers + iso_dates + local_dates
    if outliers and not _are_typos(outliers, values):
        return
    if local_dates:
        cause = f"it holds dates or times that are not ISO 8601, such as {local_dates[-1]!r}"
    elif formatted_numbers:
        cause = f"it holds formatted numbers, such as {formatted_numbers[-1]!r}"
    elif len(iso_dates) > 2:
        dates = ColumnValues(to_object_array(iso_dates))
        invalid = outliers or numbers or [text.find_first_unparsable(dates, text.parse_dates)]
        cause = f"it holds dates, but {invalid[-1]!r} is not one"
    elif outliers:
        cause = f"it holds numbers, but {outliers[-1]!r} is not one"
    else:
        return
    problem = f"{cause}. No locale is guessed"
    raise LocaleError(f"{problem}: {_ADVICE}", problem)


def _are_typos(outliers: list[str], values: list[str]) -> bool:
    """Return whether the `outliers` are typos among `values`, unlike ``more`` among 2 and 4."""
    if len(values) > _MANY_CATEGORIES:
        return 4 * len(outliers) < len(values)
    if len(values) <= 2 * len(outliers):
        return False
    if all(outlier.startswith("#") for outlier in outliers):
        return True
    return not any(map(_DIGIT.search, outliers)) and not all(value.isdigit() for value in values)
