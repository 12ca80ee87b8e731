"""The kernels of each `Variant`. A kernel that is missing here compiles on first use, whatever that costs."""

from xptree.backends.numba import binning, code_histogram, partition_kernels
from xptree.backends.numba.backend.workspace import compile_task_kernel
from xptree.backends.numba.bootstrap import count_draws
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.predict.contributions import accumulate_contributions
from xptree.backends.numba.predict.packing import measure_forest, write_forest
from xptree.backends.numba.predict.shap import accumulate_shap
from xptree.backends.numba.predict.traversal import traverse
from xptree.backends.numba.tree_arrays.build import compile_numbering_kernel


def compile_fit(criterion: str, *, random: bool, multi_output: bool, sparse: bool) -> None:
    compile_task_kernel(criterion, random, multi_output, sparse)
    compile_numbering_kernel(criterion, multi_output)
    compile_kernel(count_draws)
    if not sparse:
        compile_kernel(binning.bin_features, RANDOM=random)
        compile_kernel(binning.transpose_codes)


def compile_prediction(dtype: str, *, wide: bool = False) -> None:
    """`wide` selects the nodes that float32 needs only for a model that overflows the narrow ones."""
    is_wide = wide or dtype == "float64"
    compile_kernel(traverse, dtype, IS_WIDE=is_wide)
    compile_kernel(write_forest, IS_WIDE=is_wide)
    compile_kernel(measure_forest)


def compile_contributions() -> None:
    compile_kernel(accumulate_contributions)


def compile_binning() -> None:
    compile_kernel(binning.bin_features, RANDOM=False)


def compile_histogram(dtype: str) -> None:
    code_histogram.compile_kernels(dtype)


def compile_shap() -> None:
    compile_kernel(accumulate_shap)


def compile_partition(dtype: str) -> None:
    compile_kernel(partition_kernels.add_to_bins, dtype)
    compile_kernel(partition_kernels.select_entries, dtype)
    compile_kernel(partition_kernels.read_values, dtype)
