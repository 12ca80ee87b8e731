"""Weka's J48, timed from inside a warm JVM so that start-up and file reading are excluded."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import encodings
from benchmarks.timing import MAX_RUNS, Result

WEKA_JAR = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))
"""The default is the path in Debian's weka package."""


def is_installed():
    return WEKA_JAR.exists() and shutil.which("javac") is not None


def write_arff(path, table, categories):
    """Categories are written as codes, which need no quoting. Unknown ones become missing."""
    frame = pd.DataFrame(table.X).copy()
    for name, known in categories.items():
        codes = known.get_indexer(frame[name])
        frame[name] = pd.arrays.IntegerArray(codes, codes < 0)
    sizes = [len(categories.get(name, ())) for name in frame] + [table.n_classes]
    with path.open("w") as file:
        print("@relation table", file=file)
        for position, size in enumerate(sizes):
            kind = "{" + ",".join(map(str, range(size))) + "}" if size else "numeric"
            print(f"@attribute x{position} {kind}", file=file)
        print("@data", file=file)
        frame.assign(label=table.y).to_csv(file, header=False, index=False, na_rep="?", lineterminator="\n")


def measure_j48(train, test, budget):
    """The `Result` of J48 at its defaults, scored by accuracy, and its number of leaves."""
    text = [train.X.iloc[:, position] for position in encodings.find_text_columns(train.X)]
    categories = {column.name: pd.Index(np.sort(column.dropna().unique())) for column in text}
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "train.arff"), Path(directory, "test.arff")
        for path, table in zip(paths, (train, test), strict=True):
            write_arff(path, table, categories)
        driver = Path(__file__).with_name("J48Timer.java")
        # J48 recurses over depth, and its sort over rows.
        java = ["java", "-Xss512m", "-XX:MaxRAMPercentage=50", "-cp", WEKA_JAR, driver]
        output = subprocess.check_output([*java, *paths, str(budget), str(MAX_RUNS)], text=True)
    seconds, accuracy, n_leaves = map(float, output.split())
    return Result(seconds, seconds, accuracy), int(n_leaves)
