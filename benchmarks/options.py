"""The command line that the benchmarks share."""

import argparse
import warnings

from benchmarks import report, tables

BASELINE_NAMES = ["lightgbm", "onedal", "xgboost", "ydf", "scikit-learn", "j48"]


def parse_depth(text):
    return None if text == "full" else int(text)


FLAGS = {
    "parts": {"nargs": "+", "help": "the parts of this benchmark to run"},
    "tables": {
        "nargs": "+",
        "choices": list(tables.TASKS),
        "metavar": "TABLE",
        "help": "from: %(choices)s",
    },
    "shapes": {"nargs": "+", "metavar": "SHAPE", "help": "from: %(choices)s"},
    "models": {"nargs": "+"},
    "interfaces": {"nargs": "+", "choices": ["array", "list", "pandas", "polars", "arrow", "sparse"]},
    "tasks": {"nargs": "+", "choices": [tables.CLASSES, tables.REGRESSION]},
    "rows": {"type": int, "help": "maximum training rows"},
    "depths": {"nargs": "+", "type": parse_depth, "help": "numbers, or full"},
    "peers": {
        "nargs": "*",
        "type": str.lower,
        "choices": BASELINE_NAMES,
        "help": "baselines; pass no names to time only xptree",
    },
    "seeds": {"nargs": 2, "type": int, "metavar": ("FIRST", "STOP"), "help": "of the random tables"},
    "trees": {"type": int, "help": "trees per forest"},
    "folds": {"type": int, "help": "cross-validation folds"},
    "budget": {"type": float, "help": "seconds within which a run is repeated"},
    "cap": {"type": float, "help": "timeout in seconds for a baseline that is not the fastest"},
}


def parse(description, **defaults):
    """Parse the flags named in `defaults`. The defaults of parts, shapes and models are also the choices."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        choices = {"choices": default} if name in ("parts", "shapes", "models") else {}
        parser.add_argument(f"--{name}", default=default, **FLAGS[name], **choices)
    options = parser.parse_args()
    # Real tables have integer-coded columns, which are correctly read as categorical.
    warnings.filterwarnings("ignore", "Column .* is read as a category")
    report.print_machine()
    return options


def load_selected(options, default_rows, load=tables.load_split):
    """Yield the selected tables. `default_rows` maps the default ones to their row count, or None for all."""
    for name in options.tables or default_rows:
        if getattr(options, "tasks", None) and tables.TASKS[name] not in options.tasks:
            continue
        try:
            loaded = load(name, options.rows or default_rows.get(name))
        except FileNotFoundError as error:
            report.print_skipped(name, error)
        else:
            yield loaded


def choose_depths(options, table):
    """Default to depth 10 and unlimited depth, which on a weak signal would only fit noise."""
    return options.depths or ([10] if table.name in tables.WEAK_SIGNAL else [10, None])
