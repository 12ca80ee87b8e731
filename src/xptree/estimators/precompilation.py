"""`precompile`, which fills the cache of compiled CPU kernels ahead of their first use."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np

from xptree.backends.dispatch import get_variant
from xptree.backends.variants import require_cache_directory
from xptree.estimators.criteria import get_impurity_name
from xptree.estimators.multiway import C45Classifier
from xptree.kernels.criteria import CRITERIA

DTYPES = ("float32", "float64")
SPLITTERS = ("best", "hist", "random")


def precompile(
    criteria: str | Iterable[str] = ("gini", "entropy", "squared_error"),
    splitters: str | Iterable[str] = ("best", "random"),
    *,
    sparse: bool = False,
    multi_output: bool = False,
) -> Path:
    """Compile the CPU kernels into the cache, so that no later process waits for them.

    The defaults cover every estimator with its default parameters, on dense tables with one output. The
    kernels for predictions, `explain`, `predict_shap`, Dask and `xptree.ops` on uint8 codes are always
    included. Cached kernels are only loaded.

    Parameters
    ----------
    criteria : str or list of str, default=('gini', 'entropy', 'squared_error')
        Values of the parameter `criterion`. ID3 and C4.5 need 'entropy'.
    splitters : str or list of str, default=('best', 'random')
        Values of the parameter `splitter`. Random forests need 'best', and extra trees 'random'.
    sparse : bool, default=False
        Whether to also compile the kernels for a sparse `X`.
    multi_output : bool, default=False
        Whether to also compile the kernels for a `y` with several outputs.

    Returns
    -------
    pathlib.Path
        The directory to which the kernels are written.

    Raises
    ------
    PermissionError
        If no cache directory is writable.
    RuntimeError
        If Numba is disabled, or fails to load or compile.

    Examples
    --------
    >>> import xptree
    >>> xptree.precompile("gini", "best").is_dir()
    True
    """
    impurities = [get_impurity_name(name) for name in _list_names(criteria)]
    splitters = _list_names(splitters)
    for parameter, names, allowed in ("criteria", impurities, CRITERIA), ("splitters", splitters, SPLITTERS):
        if unknown := [name for name in names if name not in allowed]:
            raise ValueError(f"{parameter} contains {unknown[0]!r}; expected any of {list(allowed)}.")
    directory = require_cache_directory()
    random_flags = {splitter == "random" for splitter in splitters}
    fits = product(impurities, random_flags, {False, bool(multi_output)}, {False, bool(sparse)})
    variants = [
        get_variant("fit", impurity, random=is_random, multi_output=is_multi_output, sparse=is_sparse)
        for impurity, is_random, is_multi_output, is_sparse in fits
    ]
    variants += [get_variant(kind, dtype) for kind in ("prediction", "partition") for dtype in DTYPES]
    variants += [*map(get_variant, ("contributions", "shap", "binning")), get_variant("histogram", "uint8")]
    for variant in *variants, get_variant("prediction", "float32", wide=True):
        if not variant.load():
            raise RuntimeError(f"Cannot compile {variant.name}, because Numba is disabled or has failed.")
    # C4.5's pruning is compiled for the types of its arguments, which only a fit constructs.
    for dtype in DTYPES if "entropy" in impurities else ():
        C45Classifier(kernels="tuned").fit(np.arange(8, dtype=dtype)[:, None], np.arange(8) // 4)
    return directory


def _list_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
