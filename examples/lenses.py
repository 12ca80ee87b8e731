"""ID3 and C4.5 on a tab-separated file: ``python examples/lenses.py lenses.txt``.

The file is Cendrowska's table of contact lens prescriptions, or any other like it: no header, the four
columns named below, and then the class.
"""

import argparse
from pathlib import Path

from xptree import C45Classifier, ID3Classifier, export_text

FEATURES = ["age", "prescription", "astigmatic", "tear rate"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", type=Path)
lines = parser.parse_args().path.read_text(encoding="utf-8").splitlines()
records = [line.split("\t") for line in lines if line]
rows, lenses = [row[:-1] for row in records], [row[-1] for row in records]

for model in ID3Classifier(), C45Classifier():
    model.fit(rows, lenses)
    print(f"{type(model).__name__}: {model.get_n_leaves()} leaves, accuracy {model.score(rows, lenses):.3f}")
    print(export_text(model, feature_names=FEATURES))
