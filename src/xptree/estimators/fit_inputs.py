"""Conversion of the arguments of `fit` to arrays on the training device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps
from xptree.estimators.devices import get_device_name, move_to_device, use_device
from xptree.growth import Profile, Sample, create_full_sample
from xptree.growth.training_data import get_table_ops
from xptree.table import Schema, Table, is_sparse, read_sparse_table, read_table, split_outputs, to_host
from xptree.table.capacity import check_classes, check_count, check_table
from xptree.table.device_targets import read_device_labels, read_device_targets, read_device_weights
from xptree.table.threads import ThreadCounter, get_serial_thread_count
from xptree.tree.outputs import ClassCounts


class FitInputs(NamedTuple):
    table: Table
    target: Array
    """(n_rows,) or (n_rows, n_outputs). Like `sample`, it is on the device of the table."""
    classes: Any
    """The sorted labels, a list of them per output, or None in a regression."""
    sample: Sample
    profile: Profile

    @property
    def is_multi_output(self) -> bool:
        return bool(self.target.ndim > 1)

    @property
    def n_classes_per_output(self) -> ClassCounts:
        """Empty for one output; zeros in a multi-output regression."""
        if not self.is_multi_output:
            return ()
        return (0,) * self.target.shape[1] if self.classes is None else tuple(map(len, self.classes))

    @property
    def n_classes(self) -> int:
        """The maximum over the outputs; 0 in a regression."""
        return 0 if self.classes is None else max(self.n_classes_per_output or [len(self.classes)])

    def to_host(self) -> Self:
        """Return a copy with `target` and `sample`, but not `table`, on the host."""
        return self._replace(target=to_host(self.target), sample=self.sample.to_host())

    def get_matrix(self, schema: Schema) -> Any:
        """Return the table on the host, encoded to be comparable with the thresholds of `schema`."""
        return self.table.encode_for_schema(schema)

    def map_matrix(self, function: Callable[..., Array], *row_vectors: Array) -> Any:
        """Return ``function(table.values, *row_vectors)``. `function` must treat each row separately."""
        return function(self.table.values, *row_vectors)

    def get_attributes(self, schema: Schema) -> dict[str, Any]:
        """Return the fitted attributes that describe the data."""
        values, counts = self.table.values, self.n_classes_per_output
        device = "cpu" if is_sparse(values) else get_device_name(values)
        fitted = {"schema_": schema, "n_features_in_": len(schema.columns), "n_outputs_": len(counts) or 1}
        fitted.update(device_=device, fit_profile_=self.profile)
        if schema.named:
            fitted["feature_names_in_"] = np.array([column.name for column in schema.columns], object)
        if self.classes is not None:
            fitted.update(classes_=self.classes, n_classes_=list(counts) or len(self.classes))
        return fitted


def read_fit_inputs(
    X: Any,
    y: Any,
    sample_weight: Any,
    categorical_features: Any,
    device: str | None,
    is_classifier: bool,
    multi_output: bool = False,
    count_threads: ThreadCounter = get_serial_thread_count,
    allow_sparse: bool = False,
) -> FitInputs:
    if is_sparse(X):
        check_sparse_device(device)
        table = read_sparse_table(X, categorical_features)
    else:
        table = read_table(X, categorical_features, count_threads, allow_sparse)
        if not is_sparse(table.values):
            table = replace(table, values=move_to_device(table.values, device))
    with use_device(table.values):
        return build_fit_inputs(table, y, sample_weight, is_classifier, multi_output)


def read_target_inputs(y: Any, sample_weight: Any, is_classifier: bool) -> FitInputs:
    """Return the inputs of a fit on the host whose table is one constant column."""
    shape = getattr(y, "shape", None) or ((len(y),) if isinstance(y, list | tuple | range) else np.shape(y))
    if not shape or not shape[0]:
        raise ValueError(f"y must be a sequence of at least one target. Got {y!r}.")
    return read_fit_inputs(np.zeros((shape[0], 1), np.float32), y, sample_weight, None, None, is_classifier)


def build_fit_inputs(
    table: Table, y: Any, sample_weight: Any, is_classifier: bool, multi_output: bool
) -> FitInputs:
    # The size of a partitioned table is not known before this point.
    check_table(table.values.shape)
    outputs = split_outputs(y) if multi_output else [y]
    check_count(len(outputs), "outputs", "y")
    n_rows, ops = table.values.shape[0], get_table_ops(table)
    classes, targets = zip(*(_read_output(y, n_rows, is_classifier, ops) for y in outputs), strict=True)
    labels = list(classes) if is_classifier and len(outputs) > 1 else classes[0]
    sample = create_full_sample(n_rows, read_device_weights(sample_weight, n_rows, ops), ops)
    target = ops.xp.stack(targets, axis=1) if len(targets) > 1 else targets[0]
    return FitInputs(table, target, labels, sample, Profile())


def _read_output(y: Any, n_rows: int, is_classifier: bool, ops: ArrayOps) -> tuple[Any, Array]:
    if not is_classifier:
        return None, read_device_targets(y, n_rows, ops)
    classes, target = read_device_labels(y, n_rows, ops)
    check_classes(len(classes), n_rows)
    return classes, target


def join_outputs(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return the only column, or all stacked. Labels of incompatible dtypes become objects."""
    if len(columns) == 1:
        return columns[0]
    kinds = {column.dtype.kind for column in columns}
    is_uniform = len(kinds) == 1 or kinds <= set("biuf")
    return np.stack(columns if is_uniform else [column.astype(object) for column in columns], axis=1)


def check_sparse_device(device: str | None) -> None:
    if device not in (None, "auto", "cpu"):
        raise ValueError(f"X is sparse, but device={device!r} takes only dense tables. Use device='cpu'.")


def check_poisson_targets(inputs: FitInputs) -> None:
    xp = inputs.sample.ops.xp
    if float(xp.min(inputs.target)) < 0:
        raise ValueError("Some value(s) of y are negative, which is not allowed for Poisson regression.")
    if not bool(xp.all(xp.any(inputs.sample.take_rows(inputs.target) > 0, axis=0))):
        raise ValueError("Sum of y must be positive for Poisson regression in each output.")
