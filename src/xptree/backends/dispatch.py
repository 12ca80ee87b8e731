"""The choice of a backend from the device, the `kernels` parameter and the state of the compiled variants.

The choice never changes a result. Only this module imports backends lazily.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
from array_api_compat import is_array_api_obj
from numpy.typing import NDArray
from scipy.sparse import issparse

from xptree.array_ops import Array, ArrayOps, CupyOps, get_array_ops
from xptree.backends.array_api import binning, histogram
from xptree.backends.array_api.backend import ArrayApiKernels
from xptree.backends.array_api.contributions import ArrayApiContributions
from xptree.backends.array_api.partition_kernels import PartitionKernels
from xptree.backends.array_api.predict import ArrayApiPredictor
from xptree.backends.array_api.shap import ArrayApiShap
from xptree.backends.fallback import FallbackKernels, FallbackPredictor, FallbackProxy
from xptree.backends.numba.intrinsics.availability import CompilationError
from xptree.backends.numba_loading import load_numba
from xptree.backends.shap.forest import ShapForest
from xptree.backends.switching import SwitchingKernels, SwitchingProxy
from xptree.backends.variants import Job, Variant, loaded_variants
from xptree.growth.search_backend import GrowthOptions, SearchBackend
from xptree.kernels.interface import Backend, Kernels, Predictor
from xptree.kernels.types import GrowthParameters, TrainingData
from xptree.threads import ThreadPool
from xptree.tree import Tree

PORTABLE_ELEMENTS_PER_SECOND = 50_000_000
"""The typical throughput of the Array API kernels, in the elements of `should_use_compiled`."""
COMPILE_SECONDS = {
    "fit": 9.0,
    "prediction": 3.0,
    "contributions": 0.5,
    "shap": 2.0,
    "partition": 1.5,
    "binning": 2.0,
    "histogram": 0.5,
    "array_function": 2.0,
}
"""The typical time to compile a variant of each kind."""

type UseCompiled = bool | Job
"""Whether to use the Numba or CUDA kernels. A `Job` leaves that to each `Variant` that it needs."""

_self_test_results: dict[tuple[Any, ...], bool] = {}


def should_use_compiled(
    kernels: str, values: Array, n_elements: float, count_threads: Callable[[], int] = lambda: 1
) -> UseCompiled:
    """Apply the parameter `kernels` to a job that visits `n_elements` of `values`."""
    if kernels == "portable":
        return False
    if not (isinstance(values, np.ndarray) or issparse(values)):
        return _is_on_cupy(values)
    return (
        load_numba() if kernels == "tuned" else Job(n_elements / PORTABLE_ELEMENTS_PER_SECOND, count_threads)
    )


def can_predict_compiled(kernels: str, values: NDArray[Any]) -> bool:
    """Return whether even the smallest prediction of `values` uses the Numba kernels."""
    if kernels == "auto":
        return get_prediction_variant(values.dtype).name in loaded_variants
    return kernels == "tuned" and load_numba()


def _compile_variant(kind: str, *arguments: str, **flags: bool) -> None:
    from xptree.backends import numba_variants

    getattr(numba_variants, f"compile_{kind}")(*arguments, **flags)


def get_variant(kind: str, *arguments: str, **flags: bool) -> Variant:
    """Return the variant that ``numba_variants.compile_<kind>(*arguments, **flags)`` compiles."""
    name = "-".join([kind, *arguments, *sorted(flag for flag in flags if flags[flag])])
    return Variant(name, COMPILE_SECONDS[kind], partial(_compile_variant, kind, *arguments, **flags))


@cache
def get_prediction_variant(dtype: np.dtype[Any]) -> Variant:
    return get_variant("prediction", dtype.name)


def _is_on_cupy(values: Array) -> bool:
    return bool(is_array_api_obj(values)) and isinstance(get_array_ops(values), CupyOps)


def _passes_self_test(ops: ArrayOps, variant: tuple[Any, ...], self_test: Callable[[], bool]) -> bool:
    """Run `self_test` once per process, device and `variant` of the CUDA kernels, and warn if it fails."""
    key = str(ops.device), *variant
    if key not in _self_test_results:
        try:
            failure = None if self_test() else "their result differs from NumPy's"
        except MemoryError:
            raise
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        _self_test_results[key] = failure is None
        if failure:
            warnings.warn(
                f"The CUDA kernels failed their self-test ({failure}). Using the Array API kernels, "
                "which give the same results more slowly.",
                RuntimeWarning,
                stacklevel=2,
            )
    return _self_test_results[key]


def create_kernels(
    use_compiled: UseCompiled, thread_pool: ThreadPool, data: TrainingData, params: GrowthParameters
) -> Kernels:
    create_portable = partial(ArrayApiKernels, data, params, thread_pool)
    if params.custom_criterion is not None:
        return create_portable()
    if isinstance(use_compiled, Job):
        flags = {"multi_output": bool(params.n_classes_per_output), "sparse": issparse(data.values)}
        variant = get_variant("fit", params.criterion, random=params.random_splitter, **flags)
        if not variant.is_ready(use_compiled):
            create_compiled = partial(create_kernels, True, data=data, params=params)
            return cast(Kernels, SwitchingKernels(use_compiled, variant, create_portable, create_compiled))
    if use_compiled and not _is_on_cupy(data.values):
        from xptree.backends.numba.backend.kernels import NumbaKernels

        with suppress(CompilationError):
            return cast(Kernels, FallbackKernels(NumbaKernels(data, params, thread_pool)))
    return create_portable()


def create_partition_kernels(values: Array, use_compiled: UseCompiled) -> PartitionKernels:
    if isinstance(use_compiled, Job):
        variant, create = (
            get_variant("partition", values.dtype.name),
            partial(create_partition_kernels, values),
        )
        return cast(PartitionKernels, SwitchingProxy(use_compiled, lambda _: variant, create))
    if not use_compiled or _is_on_cupy(values):
        return PartitionKernels(values)
    from xptree.backends.numba.partition_kernels import NumbaPartitionKernels

    proxy = FallbackProxy(NumbaPartitionKernels(values), partial(PartitionKernels, values))
    return cast(PartitionKernels, proxy)


def _call_variant(
    variant: Variant,
    use_compiled: UseCompiled,
    portable: Callable[..., Any],
    load_compiled: Callable[[], Any],
    *arguments: Any,
) -> Any:
    """Call the function that `load_compiled` returns if `variant` is to be used, and otherwise `portable`."""
    if isinstance(use_compiled, Job) and not variant.is_ready(use_compiled):
        return variant.call_portable(portable, *arguments)
    if use_compiled and load_numba():
        with suppress(CompilationError):
            return load_compiled()(*arguments)
    return portable(*arguments)


def encode_by_edges(use_compiled: UseCompiled, data: TrainingData, *arguments: Any) -> Array:
    def load_compiled() -> Any:
        from xptree.backends.numba import binned_data

        return binned_data.encode_by_edges

    variant = get_variant("binning")
    use_compiled = isinstance(data.values, np.ndarray) and use_compiled
    return _call_variant(variant, use_compiled, binning.encode_by_edges, load_compiled, data, *arguments)


def sum_codes(use_compiled: UseCompiled, codes: Array, *arguments: Any) -> Array:
    def load_compiled() -> Any:
        from xptree.backends.numba import code_histogram

        return code_histogram.sum_codes

    variant = get_variant("histogram", str(codes.dtype))
    use_compiled = isinstance(codes, np.ndarray) and use_compiled
    return _call_variant(variant, use_compiled, histogram.sum_codes, load_compiled, codes, *arguments)


class BackendFactory(NamedTuple):
    """Creates the backends of one job."""

    use_compiled: UseCompiled
    thread_pool: ThreadPool
    requires_self_test: bool = False

    def create_backend(self, data: TrainingData, params: GrowthParameters, options: GrowthOptions) -> Backend:
        ops = get_array_ops(data.values)
        if self.use_compiled and isinstance(ops, CupyOps) and options.feature_selector is None:
            from xptree.backends.cuda.backend import CudaBackend
            from xptree.backends.cuda.limits import supports_fit
            from xptree.backends.cuda.specialization import specialize_fit
            from xptree.backends.cuda_self_test import run_self_test

            if supports_fit(data, params):
                constants, has_categories = specialize_fit(data, params), bool(data.n_categories.any())
                self_test = partial(run_self_test, ops, params, constants, has_categories)
                variant = "growth", has_categories, *constants.items()
                if not self.requires_self_test or _passes_self_test(ops, variant, self_test):
                    return CudaBackend(data, params, self.thread_pool, constants, options.has_int64_features)
        return SearchBackend(create_kernels(self.use_compiled, self.thread_pool, data, params), options)


def call_array_function(
    function: Callable[..., Any], use_compiled: UseCompiled, dtype: np.dtype[Any], *arguments: Any
) -> Any:
    """Call `function`, a loop over NumPy arrays, compiled by Numba or else interpreted.

    `dtype` is the only type that varies among the `arguments` of different calls.
    """

    def compile_function() -> Any:
        from xptree.backends.numba.intrinsics.compiler import compile_array_function

        return compile_array_function(function, arguments)

    variant = Variant(f"{function.__name__}-{dtype}", COMPILE_SECONDS["array_function"], compile_function)
    if isinstance(use_compiled, Job):
        # Without `count_threads`, the job starts no compiler process, which would need the `arguments`.
        use_compiled = Job(use_compiled.expected_seconds)
    return _call_variant(variant, use_compiled, function, compile_function, *arguments)


class PredictorCache:
    """The predictors of `trees`, each created on first use. Pickles store only the trees."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees
        self._array_api = ArrayApiPredictor(trees)
        self._numba: Predictor | None = None
        self._cuda: dict[str, Predictor] = {}
        self._numba_contributions: dict[slice, FallbackProxy] = {}
        self._shap_forest: ShapForest | None = None
        self._shap_kernels: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PredictorCache, (self.trees,)

    def get_predictor(
        self, use_compiled: UseCompiled, values: Array = None, requires_self_test: bool = False
    ) -> Predictor:
        """Return the predictor for the device of `values`, by default the host."""
        if not use_compiled:
            return self._array_api
        if isinstance(use_compiled, Job):
            switching = SwitchingProxy(
                use_compiled, lambda X: get_prediction_variant(X.dtype), self.get_predictor
            )
            return cast(Predictor, switching)
        if type(values) is not np.ndarray and _is_on_cupy(values):
            return self._get_cuda_predictor(get_array_ops(values), requires_self_test)
        if self._numba is None:
            from xptree.backends.numba.predict.predictor import NumbaPredictor

            proxy = FallbackPredictor(NumbaPredictor(self.trees), partial(ArrayApiPredictor, self.trees))
            self._numba = cast(Predictor, proxy)
        return self._numba

    def _get_cuda_predictor(self, ops: ArrayOps, requires_self_test: bool) -> Predictor:
        from xptree.backends.cuda import predict

        if requires_self_test and not _passes_self_test(
            ops, ("prediction",), partial(predict.run_self_test, ops)
        ):
            return self._array_api
        if (device := str(ops.device)) not in self._cuda:
            is_supported = predict.supports_trees(self.trees)
            self._cuda[device] = predict.CudaPredictor(ops, self.trees) if is_supported else self._array_api
        return self._cuda[device]

    def get_contribution_kernel(self, use_compiled: UseCompiled, outputs: slice) -> Any:
        """Return an object with the `accumulate` method of `ArrayApiContributions`."""
        if isinstance(use_compiled, Job):
            create = partial(self.get_contribution_kernel, outputs=outputs)
            return SwitchingProxy(use_compiled, lambda _: get_variant("contributions"), create)
        create_array_api = partial(ArrayApiContributions, self.trees, outputs)
        if not use_compiled:
            return create_array_api()
        if outputs not in self._numba_contributions:
            from xptree.backends.numba.predict.contributions import NumbaContributions

            self._numba_contributions[outputs] = FallbackProxy(
                NumbaContributions(self.trees, outputs), create_array_api
            )
        return self._numba_contributions[outputs]

    def get_shap_forest(self, column_indices: NDArray[np.intp], class_counts: Sequence[int]) -> ShapForest:
        """The arguments describe the trees, so they are the same in every call."""
        if self._shap_forest is None:
            self._shap_forest = ShapForest(self.trees, column_indices, class_counts)
        return self._shap_forest

    def get_shap_kernel(
        self,
        forest: ShapForest,
        use_compiled: UseCompiled,
        values: Array = None,
        requires_self_test: bool = False,
    ) -> Any:
        """Return an object with the methods of `ArrayApiShap`, for the device of `values`."""

        def get_cached(key: str, create_kernel: Callable[[], Any]) -> Any:
            # Of the kernels that concurrent calls create, `setdefault` gives all the same one.
            return self._shap_kernels.get(key) or self._shap_kernels.setdefault(key, create_kernel())

        if isinstance(use_compiled, Job):
            create = partial(self.get_shap_kernel, forest)
            return SwitchingProxy(use_compiled, lambda _: get_variant("shap"), create)
        if use_compiled and _is_on_cupy(values):
            from xptree.backends.cuda import shap

            ops = get_array_ops(values)
            if not requires_self_test or _passes_self_test(ops, ("shap",), partial(shap.run_self_test, ops)):
                return get_cached(str(ops.device), partial(shap.CudaShap, ops, forest))
        elif use_compiled:
            from xptree.backends.numba.predict.shap import NumbaShap

            return get_cached(
                "numba", lambda: FallbackProxy(NumbaShap(forest), partial(ArrayApiShap, forest))
            )
        return get_cached("array_api", partial(ArrayApiShap, forest))
