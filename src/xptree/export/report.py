"""Result tables: one that needs no data frame library, and frames of any library."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from xptree.export.formatting import format_name


class Report(Bunch):  # type: ignore[misc]
    """A dict of equal-length arrays. It prints as a table, and ``pandas.DataFrame(report)`` converts it."""

    def __repr__(self) -> str:
        columns = [_format_column(name, values) for name, values in self.items() if values.dtype != object]
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def create_frame(columns: dict[str, Any], library: Any) -> Any:
    """Return the lists or arrays in `columns` as a frame of `library`: pandas, polars or pyarrow."""
    import narwhals as nw

    return nw.from_dict(columns, backend=library).to_native()


def _format_column(name: str, values: Any) -> list[str]:
    if values.dtype.kind == "U":
        texts, justify = [name, *map(format_name, values.tolist())], str.ljust
    else:
        decimals = 0 if (values == np.rint(values)).all() else 4
        texts, justify = [name, *(f"{value:.{decimals}f}" for value in values.tolist())], str.rjust
    width = max(map(len, texts))
    return [justify(text, width) for text in texts]
