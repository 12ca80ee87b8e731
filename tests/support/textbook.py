"""The tables of Quinlan (1986), Zhou (2016) and Cendrowska (1987), and their expected results."""

import json

import pandas as pd

LENS_COLUMNS = ["age", "prescript", "astigmatic", "tearRate", "lenses"]


def read_expected(data_dir):
    return json.loads((data_dir / "textbook" / "expected.json").read_text(encoding="utf-8"))


def read_textbook(data_dir, table):
    """A frame and its labels. Watermelons are indexed by their number."""
    if table == "lenses":
        X = pd.read_csv(data_dir / "textbook" / "lenses.txt", sep="\t", names=LENS_COLUMNS)
    else:
        X = pd.read_csv(data_dir / "textbook" / f"{table}.csv", na_values="?", dtype={"windy": str})
    X = X.set_index("编号") if "编号" in X else X
    return X.iloc[:, :-1], X.iloc[:, -1]
