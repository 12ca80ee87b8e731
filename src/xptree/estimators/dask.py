"""Execution on Dask, and `dispatch`, the only choice between it and local execution.

The table stays on the workers; the client holds the targets and weights.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from inspect import unwrap
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from xptree.array_ops import Array
from xptree.backends.dispatch import should_use_compiled
from xptree.distributed import (
    ClusterGrower,
    DistributedMatrix,
    UnsupportedDistributedFitError,
    is_dask,
    open_session,
    read_distributed,
)
from xptree.distributed.collections import compute_on_client, identity, map_rows
from xptree.distributed.entries import PackedSample, pack_target, unpack_target
from xptree.distributed.matrix import DistributedRows, join_partitions
from xptree.distributed.spill import load_if_spilled
from xptree.estimators.devices import get_device_name, move_to_device
from xptree.estimators.execution import TRAVERSAL_COST
from xptree.estimators.fit_inputs import FitInputs, build_fit_inputs
from xptree.estimators.parameters import resolve_seed
from xptree.forest.out_of_bag import OobRowsFunction, sum_oob_predictions
from xptree.growth import Profile, Sample, TreeConfig
from xptree.growth.memory_check import check_largest_tree
from xptree.growth.schemas import merge_schemas
from xptree.growth.training_data import get_table_ops
from xptree.table import Schema, Table
from xptree.threads import ThreadPool
from xptree.tree import Tree

type Method = Callable[..., Any]

MIN_PARALLEL_ELEMENTS = 1 << 21
"""Up to this number of matrix elements, one worker grows a tree faster than several."""

materialize = compute_on_client
"""Other estimator modules reach `xptree.distributed` only through this one."""


class DistributedInputs(FitInputs):
    """Fit inputs whose ``table.values`` is a `DistributedMatrix`."""

    def get_matrix(self, schema: Schema) -> DistributedRows:
        return DistributedRows(self.table, schema)

    def map_matrix(self, function: Callable[..., Array], *row_vectors: Array) -> Any:
        return self.table.values.map(function, *row_vectors)


def is_distributed(data: Any) -> bool:
    return type(data) is DistributedInputs or is_dask(data)


def dispatch[Decorated](dask_variant: Method) -> Callable[[Decorated], Decorated]:
    """Redirect an estimator's method to `dask_variant` when its first argument is distributed.

    `dask_variant` receives the decorated method, then the estimator and the arguments of the call. Without
    the estimator's `_supports_dask`, a collection reaches the table reader, which rejects it.
    """

    def decorate(method: Any) -> Any:
        @wraps(method)
        def call(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
            if type(X) is np.ndarray or not (self._supports_dask and is_distributed(X)):
                return method(self, X, *args, **kwargs)
            return dask_variant(call, self, X, *args, **kwargs)

        return call

    return decorate


def predict_lazily(method: Method, estimator: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
    """Return a lazy Dask array of `method` applied to each partition of `X`."""
    check_is_fitted(estimator)
    # The copy is unaffected by a later fit, and omits the attributes with an element per training row.
    model = copy(estimator)
    model.__dict__ = {
        name: value
        for name, value in vars(estimator).items()
        if not (name.startswith(("oob_", "_baggings_")) and name.endswith("_"))
    }
    model.device, model.n_jobs, model.verbose = None, estimator.n_jobs or 1, 0
    # NaN is valid in every column, so a row of NaN gives the shape and dtype of the result.
    example = method(model, np.full((1, model.n_features_in_), np.nan), *args, **kwargs)
    model.device = estimator.device
    return map_rows(partial(_predict_partition, method, model, args, kwargs), X, example[:0])


def _predict_partition(method: Method, model: Any, args: Any, kwargs: Any, partition: Any) -> Any:
    return method(model, partition, *args, **kwargs)


def predict_matrices_lazily(method: Method, estimator: Any, X: Any) -> Any:
    """Like `predict_lazily`, for a `method` that returns a (columns, outputs) matrix per row."""
    flat = predict_lazily(partial(_flatten_rows, method), estimator, X)
    shape = estimator.n_features_in_, flat.shape[1] // estimator.n_features_in_
    chunks, meta = (flat.chunks[0], *((size,) for size in shape)), _reshape_rows(flat._meta[:0], (1, 1))
    return flat.map_blocks(_reshape_rows, shape, chunks=chunks, new_axis=2, meta=meta)


def _flatten_rows(method: Method, estimator: Any, X: Any) -> Any:
    return _reshape_rows(method(estimator, X), (-1,))


def _reshape_rows(array: Any, row_shape: tuple[int, ...]) -> Any:
    return array_namespace(array).reshape(array, (array.shape[0], *row_shape))


def read_and_fit(_: Method, estimator: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    with open_session(estimator._count_threads()) as session:
        move = partial(move_to_device, device=estimator.device)
        table, (y, sample_weight) = read_distributed(
            session, X, (y, sample_weight), estimator.categorical_features, move, get_device_name
        )
        options = estimator._is_classifier, estimator._multi_output
        inputs = DistributedInputs._make(build_fit_inputs(table, y, sample_weight, *options))
        del y, sample_weight
        return estimator._fit(inputs) if hasattr(estimator, "n_estimators") else _fit_tree(estimator, inputs)


def _fit_tree(estimator: Any, inputs: FitInputs) -> Any:
    """Fit across the workers if that is necessary or faster, else on one of them."""
    matrix: DistributedMatrix = inputs.table.values
    model = copy(estimator)
    config: TreeConfig = model._create_config(inputs)
    if config.params.sample_features:
        model.random_state = resolve_seed(model.random_state)
    # Several workers are faster only if they can grow subtrees independently.
    is_sequential = config.max_leaf_nodes or config.directions is not None or model.ccp_alpha == "cv"
    is_large = matrix.shape[0] * matrix.shape[1] > MIN_PARALLEL_ELEMENTS
    if not matrix.fits_one_worker or (is_large and len(matrix.session.workers) > 1 and not is_sequential):
        try:
            return model._fit(inputs)
        except UnsupportedDistributedFitError:
            if not matrix.fits_one_worker:
                raise
    ((fitted, _),) = _run_on_replicas(model, inputs, [type(model)._fit])
    return fitted


def open_growers(
    _: Method, estimator: Any, inputs: FitInputs, sample: Sample, config: TreeConfig, n_trees: int
) -> Any:
    check_largest_tree(config.params, config.max_leaf_nodes, sample.size)
    arguments = inputs.target, sample, config, estimator.kernels, inputs.profile
    return nullcontext(lambda table: ClusterGrower(table, *arguments))


def grow_trees(method: Method, forest: Any, inputs: FitInputs, config: TreeConfig, seeds: Array) -> Any:
    """If the table fits on one worker, replicate it and divide the trees among the workers."""
    matrix: DistributedMatrix = inputs.table.values
    if not matrix.fits_one_worker:
        return unwrap(method)(forest, inputs, config, seeds)
    thread_offsets = np.cumsum([worker.n_threads for worker in matrix.session.workers])
    chunks = np.split(seeds, -(-len(seeds) * thread_offsets[:-1] // thread_offsets[-1]))
    tasks = [partial(method, config=config, seeds=chunk) for chunk in chunks if len(chunk)]
    unfitted = type(forest)(**forest.get_params(deep=False) | {"oob_score": False, "verbose": 0})
    results, profiles = zip(*_run_on_replicas(unfitted, inputs, tasks), strict=True)
    for profile in profiles:
        inputs.profile.merge(profile)
    baggings, grown = zip(*results, strict=True)
    return baggings[0]._replace(keys=seeds), merge_schemas(list(grown))


def _run_on_replicas(model: Any, inputs: FitInputs, tasks: Sequence[Method]) -> list[tuple[Any, Profile]]:
    """Run each ``task(model, inputs)`` on a separate worker, which receives the full table."""
    matrix: DistributedMatrix = inputs.table.values
    session, sample = matrix.session, PackedSample(inputs.sample, 0, matrix.shape[0])
    table, target = replace(inputs.table, values=None), pack_target(inputs.target)
    run_task = partial(_run_task, model, table, target, inputs.classes, sample)
    futures = [
        session.submit(partial(run_task, task), matrix.partitions, preferred_worker=worker.address)
        for task, worker in zip(tasks, session.workers, strict=False)
    ]
    return session.fetch(futures)


def _run_task(
    model: Any, table: Table, target: Array, classes: Any, sample: PackedSample, task: Method, partitions: Any
) -> tuple[Any, Profile]:
    from dask.distributed import get_worker

    model = copy(model)
    model.n_jobs = model.n_jobs or get_worker().state.nthreads
    table = replace(table, values=join_partitions(list(map(load_if_spilled, partitions))))
    ops = get_table_ops(table)
    target = ops.to_device(unpack_target(target, model._is_classifier))
    inputs = FitInputs(table, target, classes, sample.unpack().to_device(ops), Profile())
    return task(model, inputs), inputs.profile


def create_oob_predictor(_: Method, forest: Any, inputs: FitInputs, schema: Schema) -> Method:
    """Return an `OobPredictFunction` that runs per partition, and sends each one a bit per row and tree."""
    matrix: DistributedMatrix = inputs.table.values
    table, shards, kernels = replace(inputs.table, values=None), matrix.shards, forest.kernels

    def sum_trees(trees: Sequence[Tree], get_oob_rows: OobRowsFunction) -> Any:
        tree_masks = []
        for index in range(len(trees)):
            is_oob = np.zeros(matrix.shape[0], bool)
            is_oob[get_oob_rows(index)] = True
            tree_masks.append([np.packbits(chunk) for chunk in np.split(is_oob, matrix.offsets[1:-1])])
        masks = shards.group_by_shard([np.stack(chunks) for chunks in zip(*tree_masks, strict=True)])
        # As a separate task, the forest is sent to each worker once.
        future = matrix.session.submit(identity, partial(_sum_partition, trees, table, schema, kernels))
        functions = shards.group_by_shard([future] * len(matrix.partitions))
        return np.concatenate(shards.fetch(operator.call, functions, matrix.values, masks))

    return sum_trees


def _sum_partition(
    trees: Sequence[Tree], table: Table, schema: Schema, kernels: str, values: Array, masks: NDArray[np.uint8]
) -> Any:
    values = replace(table, values=values).encode_for_schema(schema)
    use_compiled = should_use_compiled(kernels, values, len(values) * len(trees) * TRAVERSAL_COST)
    return sum_oob_predictions(
        trees, lambda index: np.flatnonzero(np.unpackbits(masks[index])), values, use_compiled, ThreadPool(1)
    )
