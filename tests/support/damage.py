"""A file fuzzer: corrupt model files, keep their checksums valid, load them, and use those that load.

``python -m support.damage FIRST STOP`` runs those seeds under a memory limit. A crash ends the process,
so the tests run it as a child.
"""

import copy
import faulthandler
import resource
import sys
import tempfile
import traceback
import warnings
import zlib
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import xptree
from support.mixed import KINDS, get_fitted_model, make_mixed_table
from support.shops import make_shop_frame
from xptree.storage.archive import CHECKSUM, read_archive, write_archive

EXTRA_MEMORY_BYTES = 1 << 30
EDGE_NUMBERS = [0, 1, -1, 2, 3, 127, -128, 2**15, 2**31 - 1, -(2**31), 2**40]
EDGE_VALUES = [*EDGE_NUMBERS, 2**70, 0.5, None, True, "", "category", "number", [], [0], {}, {"array": 0}]
EDGE_VALUES += [{"float": "nan"}, {"range": [0, 2**40, 1]}, {"tuple": {"range": [0, 2**40, 1]}}]
DTYPES = ["?", "i1", "u1", "i4", "u4", "i8", "f2", "f4", "f8", "M8[s]", "S1", "U1"]


@cache
def list_models():
    """Return (model, rows to predict) pairs."""
    frame, score = make_mixed_table(100)
    numbers = np.random.default_rng(0).normal(size=(100, 3))
    outputs = np.column_stack([score > 6, numbers[:, 0] > 0])
    array_models = [(xptree.DecisionTreeRegressor(), score), (xptree.RandomForestClassifier(2), outputs)]
    array_models.append((xptree.RandomForestRegressor(2, quantiles=True, max_depth=3), score))
    models = [(get_fitted_model(kind), frame) for kind in KINDS]
    for model, y in array_models:
        models.append((model.set_params(kernels="portable", random_state=0).fit(numbers, y), numbers))
    shops, labels = make_shop_frame(200, "multiclass")
    scored = xptree.DecisionTreeClassifier(max_depth=3, kernels="portable").fit(shops, labels)
    return [*models, (scored, shops)]


def choose_item(rng, options):
    return options[rng.integers(len(options))]


def corrupt_header(rng, state, arrays):
    locations, stack = [], [state]
    while stack:
        container = stack.pop()
        keys = list(container) if isinstance(container, dict) else range(len(container))
        locations += [(container, key) for key in keys]
        stack += [container[key] for key in keys if isinstance(container[key], dict | list)]
    (container, key), (other, other_key) = choose_item(rng, locations), choose_item(rng, locations)
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = copy.deepcopy(
            choose_item(rng, EDGE_VALUES) if rng.random() < 0.7 else other[other_key]
        )


def corrupt_element(rng, state, arrays):
    index = rng.integers(len(arrays))
    is_integer = arrays[index].dtype.kind == "i"
    array = arrays[index] = arrays[index].astype(np.int32 if is_integer else arrays[index].dtype)
    if array.size:
        edge_value = np.array(
            choose_item(rng, EDGE_NUMBERS if is_integer else [*EDGE_NUMBERS, np.nan, np.inf, -np.inf, 1e300])
        )
        array.flat[rng.integers(array.size)] = edge_value.astype(array.dtype)


def corrupt_array(rng, state, arrays):
    index = rng.integers(len(arrays))
    array, dtype = np.atleast_1d(arrays[index]), choose_item(rng, DTYPES)
    variants = [
        array[1:],
        array[:0],
        array[::-1],
        array[:, None],
        array.ravel(),
        array.T,
        np.zeros((), dtype),
    ]
    variants += [np.zeros(array.shape, dtype), rng.permutation(array), np.concatenate([array, array])]
    arrays[index] = choose_item(rng, variants)


def corrupt_bytes(rng, path):
    content = np.fromfile(path, np.uint8)[: -CHECKSUM.size]
    content[rng.integers(len(content), size=2)] ^= np.uint8(1 << rng.integers(8))
    path.write_bytes(content.tobytes() + CHECKSUM.pack(zlib.crc32(content)))


def run_seed(seed, path):
    rng = np.random.default_rng(seed)
    model, X = choose_item(rng, list_models())
    model.save(path)
    if corrupt := choose_item(rng, [corrupt_header, corrupt_header, corrupt_element, corrupt_array, None]):
        state, arrays = read_archive(path, lambda *content: content)
        corrupt(rng, state, arrays)
        write_archive(path, state, arrays)
    else:
        corrupt_bytes(rng, path)
    try:
        loaded = xptree.load(path)
    except ValueError:
        return "rejected"
    loaded.kernels = "tuned"
    try:
        assert len(loaded.predict(X)) == len(X)
        loaded.apply(X)
        inspect_model(loaded, X)
    except ValueError:
        # A column may have another name or kind now, so that `X` does not match the model.
        assert loaded.schema_ != model.schema_
        return "changed"
    return "used"


def inspect_model(model, X):
    assert len(model.feature_importances_) == model.n_features_in_
    if "_leaf_rows_" in vars(model):
        # The error is that of a leaf without rows, which a warm start can leave too.
        with suppress(ValueError):
            model.predict_quantiles(X, 0.5)
    if model.n_outputs_ == 1:
        assert repr(model.explain(X[:2])) and model.describe(max_nodes=50).html
        tree = model.estimators_[0] if hasattr(model, "estimators_") else model
        assert xptree.export_text(tree) and xptree.export_rules(tree)


def limit_memory():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + EXTRA_MEMORY_BYTES,) * 2)


def main(first, stop):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    # The compiler must not count against the memory limit.
    for model, X in list_models():
        (tuned := copy.copy(model).set_params(kernels="tuned")).predict(X)
        inspect_model(tuned, X)
    limit_memory()
    counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(first, stop):
            try:
                counts[run_seed(seed, Path(directory, "model.xptree"))] += 1
            except Exception:
                counts["failed"] += 1
                print(f"Seed {seed}: {traceback.format_exc(-2)}", flush=True)
    print(dict(counts))
    sys.exit(counts["failed"] > 0 or not counts["rejected"] or not counts["used"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
