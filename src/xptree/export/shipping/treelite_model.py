"""A tree or forest as a Treelite model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xptree.export.export_model import ExportModel, create_export_model
from xptree.export.optional_imports import import_optional
from xptree.export.shipping.float32 import round_thresholds
from xptree.export.shipping.treelite_inputs import encode_categorical_info, format_attributes
from xptree.export.shipping.treelite_trees import convert_tree
from xptree.table.arrays import FLOAT32_INTEGER_LIMIT, FLOAT_DTYPES
from xptree.tree import LEAF, Tree
from xptree.tree.outputs import stack_probabilities


def to_treelite(
    model: Any,
    *,
    feature_names: Iterable[Any] | None = None,
    dtype: DTypeLike = "float64",
    strict: bool = True,
) -> Any:
    """Convert a fitted tree or forest to Treelite, which the extra ``xptree[treelite]`` installs.

    The result's input is the matrix ``model.schema_.read(X)``: numbers as they are, categories as codes,
    times and 64-bit integers as ranks, and then the scores of high-cardinality columns. Missing values and
    unseen categories are NaN. Its `attributes` hold that encoding and the class labels as JSON, so a
    checkpoint can be served without xptree.

    Parameters
    ----------
    model : estimator
        A fitted tree or forest, with any number of outputs.
    feature_names : list, default=None
        As in `export_text`.
    dtype : {"float64", "float32"}, default="float64"
        The type of thresholds, leaf values and inputs. Pass ``"float32"`` if the server computes in single
        precision: the thresholds are then rounded as in `to_sklearn`.
    strict : bool, default=True
        Reject ID3 and C4.5 trees that route missing values fractionally, and float32 splits between values
        that are equal in float32. If False, such a missing value takes the branch of the most training
        weight, and such equal values take the same branch.

    Returns
    -------
    treelite.Model
        It predicts an array of shape (rows, outputs, classes), or (rows, outputs, 1) for a regressor.

    Raises
    ------
    ValueError
        If Treelite cannot express the model.

    Examples
    --------
    >>> import treelite
    >>> from xptree import DecisionTreeClassifier, to_treelite
    >>> model = DecisionTreeClassifier().fit([["red"], ["blue"], ["red"]], ["stop", "go", "stop"])
    >>> converted = to_treelite(model)
    >>> converted.attributes["features"][0]["categories"], converted.attributes["classes"]
    (['blue', 'red'], [['go', 'stop']])
    >>> treelite.gtil.predict(converted, model.schema_.read([["blue"], ["red"]])).tolist()
    [[[1.0, 0.0]], [[0.0, 1.0]]]
    """
    if not any(dtype in (valid, valid.name, valid.type) for valid in FLOAT_DTYPES):
        raise ValueError(f"dtype must be 'float64' or 'float32', got {dtype!r}.")
    dtype = np.dtype(dtype)
    fitted = create_export_model(model, feature_names, allow_forest=True, allow_multi_output=True)
    if strict and fitted.tree.has_fractional_routing:
        raise ValueError(
            f"This {fitted.estimator_name} routes missing values and unseen categories fractionally, but a "
            "Treelite split sends them down one branch. Pass strict=False to send them down the branch of "
            "the most training weight; the predictions for other rows are exact."
        )
    trees = _round_trees(fitted, strict) if dtype == np.float32 else fitted.trees
    labels = fitted.classes if fitted.n_outputs > 1 else [fitted.classes]
    class_counts = (1,) * fitted.n_outputs if fitted.classes is None else tuple(map(len, labels))
    converted = _build_empty_model(fitted, class_counts, dtype.name)
    header = converted.get_header_accessor()
    header.set_field("attributes", format_attributes(fitted))
    if hasattr(type(converted), "categorical_info"):  # Since Treelite 5, whose checkpoints 4.x cannot load.
        for name, array in encode_categorical_info(fitted).items():
            header.set_field(name, array)
    for index, tree in enumerate(trees):
        values = tree.value.compress(tree.feature == LEAF, axis=0)
        if len(set(class_counts)) > 1:
            values = stack_probabilities(values, class_counts).reshape(len(values), -1)
        accessor = converted.get_tree_accessor(index)
        for name, array in convert_tree(tree, values.astype(dtype, copy=False)).items():
            accessor.set_field(name, np.ascontiguousarray(array))
    return converted


def _build_empty_model(model: ExportModel, class_counts: tuple[int, ...], type_name: str) -> Any:
    """Return the Treelite model with a single leaf per tree.

    The builder takes several Python calls per node, so `to_treelite` assigns the nodes as whole arrays.
    """
    api = import_optional("treelite.model_builder", "treelite", "to_treelite")
    tree_count, is_classifier = len(model.trees), model.classes is not None
    output_count, class_count = leaf_shape = len(class_counts), max(class_counts)
    zeros = [0.0] * (output_count * class_count)
    builder = api.ModelBuilder(
        threshold_type=type_name,
        leaf_output_type=type_name,
        metadata=api.Metadata(
            num_feature=len(model.schema.features),
            task_type="kMultiClf" if is_classifier else "kRegressor",
            average_tree_output=True,
            num_target=output_count,
            num_class=list(class_counts),
            leaf_vector_shape=leaf_shape,
        ),
        # -1 means that a tree predicts all outputs, or all classes.
        tree_annotation=api.TreeAnnotation(
            num_tree=tree_count,
            target_id=[-1 if output_count > 1 else 0] * tree_count,
            class_id=[-1 if class_count > 1 else 0] * tree_count,
        ),
        postprocessor=api.PostProcessorFunc("identity_multiclass" if is_classifier else "identity"),
        base_scores=zeros,
    )
    for _ in range(tree_count):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(zeros)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _round_trees(model: ExportModel, strict: bool) -> list[Tree]:
    """Return the trees with thresholds that are float32 values. Raise if other data exceeds float32."""
    max_sum = sum(float(np.abs(tree.value).max()) for tree in model.trees)
    if max_sum > float(np.finfo(np.float32).max):
        raise ValueError(f"The leaf values sum to {max_sum:.3g}, beyond float32. Pass dtype='float64'.")
    for column in model.schema.columns:
        if len(column.levels if column.cuts is None else column.cuts) > FLOAT32_INTEGER_LIMIT:
            raise ValueError(f"The codes of column {column.name!r} exceed float32. Pass dtype='float64'.")
    trees = []
    for tree in model.trees:
        thresholds = round_thresholds(tree, model, strict, "Treelite with dtype='float32'").threshold
        # Rounding down keeps the branch of every float32 input.
        with np.errstate(over="ignore", under="ignore"):
            nearest = thresholds.astype(np.float32)
            rounded = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
        trees.append(replace(tree, threshold=rounded.astype(np.float64)))
    return trees
