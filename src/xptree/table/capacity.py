"""Size limits on training tables and targets. docs/guide.md lists them."""

LIMITS = {
    # Row and sparse entry indices are int32, with a margin for a batch that extends past the end.
    "rows": 2**31 - 2**16,
    "stored values": 2**31 - 2**16,
    # Every column has a `Column` record, even in a sparse table: several gigabytes at this limit.
    "columns": 2**25,
    # The compiled kernels store a class index in 16 bits.
    "classes": 2**16 - 1,
    # Every node stores a value per output, and a y with more outputs is probably transposed.
    "outputs": 2**16 - 1,
}
_MANY_CLASSES = 5_000
"""A full tree has at least 2 x classes nodes with a probability per class: 400 MB at this count."""


def check_count(count: int, noun: str, argument: str, advice: str = "") -> None:
    if count > LIMITS[noun]:
        raise ValueError(f"{argument} has {count:,} {noun}; the limit is {LIMITS[noun]:,}. {advice}".strip())


def check_table(shape: tuple[int, ...]) -> None:
    check_count(shape[0], "rows", "X")
    check_count(shape[1], "columns", "X")


def check_classes(n_classes: int, n_rows: int) -> None:
    advice = "Use a regressor for a continuous target."
    if n_classes > _MANY_CLASSES and 2 * n_classes > n_rows:
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, so it looks like a continuous target or an ID, "
            f"and every node would store a probability per class. {advice}"
        )
    check_count(n_classes, "classes", "y", advice)
