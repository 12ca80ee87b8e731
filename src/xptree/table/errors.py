"""Errors that name the invalid column or argument.

The command line formats its messages from their fields, which have defaults so that they can be unpickled.
"""


class LocaleError(ValueError):
    """Text that cannot be parsed without a locale. `problem` is the message without the advice."""

    def __init__(self, message: str, problem: str = "") -> None:
        super().__init__(message)
        self.problem = problem


class ColumnError(ValueError):
    """Invalid values in the column `column_name` of X. ``__cause__`` is the error without the prefix."""

    def __init__(self, message: str, column_name: str = "") -> None:
        super().__init__(message)
        self.column_name = column_name


class ErrorContext:
    """Adds `prefix` to a `TypeError` or `ValueError`. A class, since `contextmanager` is slow."""

    def __init__(self, prefix: str, column_name: str | None = None) -> None:
        self.prefix, self.column_name = prefix, column_name

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TypeError):
            raise TypeError(f"{self.prefix}: {error}") from error
        if isinstance(error, ValueError):
            message, name = f"{self.prefix}: {error}", self.column_name
            raise (ValueError(message) if name is None else ColumnError(message, name)) from error


def prefix_column_errors(name: str) -> ErrorContext:
    return ErrorContext(f"Column {name!r} of X", name)
