"""Store pickles, a quantile forest and outputs: ``python tests/storage/write_pickles.py DIRECTORY``.

Run it with `tests` and the source of a release on ``PYTHONPATH``. A committed directory must never change.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import xptree
from support.mixed import compute_outputs, fit_kind, make_mixed_table


def write_models(output_directory):
    X, score = make_mixed_table(60)
    tree = fit_kind("DecisionTreeClassifier", 60, max_depth=3)
    models = {
        "tree.pickle": tree,
        "forest.pickle": fit_kind("RandomForestClassifier", 60, max_depth=3, oob_score=True, n_estimators=12),
        "discretizer.pickle": xptree.TreeDiscretizer(output="woe").fit(X, score > np.median(score)),
        "pipeline.pickle": xptree.to_sklearn(tree),
        "quantiles.xptree": fit_kind("RandomForestRegressor", 60, max_depth=3, quantiles=True),
    }
    for name, model in models.items():
        if name.endswith(".pickle"):
            (output_directory / name).write_bytes(pickle.dumps(model, protocol=5))
        else:
            model.save(output_directory / name)
    frame, _ = make_mixed_table(12, seed=3)
    rows = json.loads(frame.astype(str).where(frame.notna()).to_json(orient="values"))
    outputs = {name: compute_outputs(model, rows) for name, model in models.items()}
    (output_directory / "outputs.json").write_text(json.dumps({"rows": rows, "outputs": outputs}) + "\n")


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
