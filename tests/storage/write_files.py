"""Save a small model of each kind, and its outputs: ``PYTHONPATH=tests python tests/storage/write_files.py``.

It writes the directory of the current format, which must never change once that format is released.
"""

import json
from pathlib import Path

import xptree
from support.mixed import KINDS, fit_kind, make_mixed_table, predict_values
from support.shops import make_shop_frame
from xptree.storage.archive import FORMAT


def write_models(name, models, frame):
    directory = Path(__file__).parent / name
    directory.mkdir(exist_ok=True)
    rows = json.loads(frame.astype(str).where(frame.notna()).to_json(orient="values"))
    outputs = {}
    for model in models:
        model.save(directory / f"{type(model).__name__}.xptree")
        outputs[type(model).__name__] = [model.predict(rows).tolist(), predict_values(model, rows).tolist()]
    (directory / "answers.json").write_text(json.dumps({"rows": rows, "answers": outputs}) + "\n")


if __name__ == "__main__":
    all_kinds = (fit_kind(kind, 60, max_depth=3) for kind in KINDS)
    write_models(f"format_{FORMAT}", all_kinds, make_mixed_table(8, seed=3)[0])
    forest = xptree.RandomForestClassifier(3, max_depth=3, kernels="portable", random_state=0)
    forest.fit(*make_shop_frame(200, "multiclass"), sample_weight=[1, 2] * 100)
    write_models(f"format_{FORMAT}_scores", [forest], make_shop_frame(8, seed=3)[0])
