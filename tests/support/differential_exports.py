"""The differential checks of the exports, on the raw training rows and on the test rows."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

import xptree
from support.mixed import predict_values
from support.validity import get_trees
from xptree.tree.outputs import stack_probabilities

MAX_TRAINING_ROWS = 1000


def to_dense(X):
    return X.toarray() if issparse(X) else X


def get_export_rows(case):
    training_rows, test_rows = to_dense(case.X[:MAX_TRAINING_ROWS]), to_dense(case.test_rows)
    return (pd.concat if isinstance(test_rows, pd.DataFrame) else np.concatenate)([training_rows, test_rows])


def to_frame(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(to_dense(X), dtype=float).add_prefix("feature_")


def assert_close(actual, expected):
    """Trees and fractionally routed leaves may be added in another order."""
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-12 * max(np.abs(expected).max(), 1))


def compare_sql(case, model):
    X = get_export_rows(case)
    expected, options = predict_values(model, X), {}
    if is_classifier(model):
        expected, options = expected[:, -1], {"probability_of": model.classes_[-1]}
    try:
        expression = xptree.export_sql(model, "sqlite", **options)
    except ValueError as error:
        assert "nests its SQL too deeply" in str(error)
        return
    with closing(sqlite3.connect(":memory:")) as database:
        to_frame(X).to_sql("test_rows", database, index=False)
        assert_close(np.ravel(database.execute(f"SELECT {expression} FROM test_rows").fetchall()), expected)


def compare_onnx(case, model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(xptree.to_onnx(model).SerializeToString(), options)
    frame = to_frame(X := get_export_rows(case))
    inputs = {
        graph_input.name: np.column_stack([to_tensor(frame[name], "double") for name in frame])
        if graph_input.name == "X"
        else to_tensor(frame[graph_input.name], graph_input.type)
        for graph_input in session.get_inputs()
    }
    assert_close(session.run(None, inputs)[-1], predict_values(model, X))


def to_tensor(column, tensor_type):
    if "string" in tensor_type:
        return column.astype(object).fillna("").str.strip().to_numpy(object)
    if pd.api.types.is_string_dtype(column.dtype):
        # The graph takes numbers and times in their own types. Text of another kind is in an unused column.
        if "int64" in tensor_type:
            column = pd.to_datetime(column, format="ISO8601").dt.tz_localize(None).dt.as_unit("us")
        else:
            column = pd.to_numeric(column, errors="coerce")
    if "int64" not in tensor_type:
        # A column that the fit saw only missing is never tested, whatever it holds now.
        is_number = column.dtype.kind in "biuf"
        return column.to_numpy(float, na_value=np.nan) if is_number else np.full(len(column), np.nan)
    if column.dtype.kind == "M":
        return column.to_numpy().view(np.int64)
    return column.to_numpy(np.int64, na_value=-(2**63))


def compare_sklearn(case, model):
    """scikit-learn needs finite float32 and no fractional routing; 1.7 rejects NaN under absolute error."""
    values = model.schema_.read(to_dense(case.X))
    with np.errstate(over="ignore"):
        has_merged_values = any(
            len(np.unique(column.astype(np.float32))) < len(np.unique(column)) for column in values.T
        )
    try:
        converted = xptree.to_sklearn(model)
    except ValueError as error:
        assert "float32" in str(error)
        assert has_merged_values or (np.abs(values) > np.finfo(np.float32).max).any()
        return
    # A row that a tree did not see may lie closer to a threshold than float32 resolves.
    saw_all_rows = not getattr(model, "bootstrap", False) and case.weights is None
    if has_merged_values and not (saw_all_rows and getattr(model, "splitter", "best") == "best"):
        return
    X = to_dense(case.X[:MAX_TRAINING_ROWS]) if has_merged_values else get_export_rows(case)
    X = X[~(np.abs(model.schema_.read(X)) > np.finfo(np.float32).max).any(axis=1)]
    if not len(X):
        return
    takes_missing = get_tags(
        converted[-1] if isinstance(converted, Pipeline) else converted
    ).input_tags.allow_nan
    if isinstance(model, xptree.ID3Classifier | xptree.C45Classifier) or not takes_missing:
        X = X[find_complete_rows(model, X)]
    if len(X):
        assert_close(predict_values(converted, X), predict_values(model, X))


def compare_treelite(case, model):
    """Rows that the model routes fractionally are left out, as Treelite sends them down one branch."""
    import treelite

    X, is_fractional = get_export_rows(case), get_trees(model)[0].has_fractional_routing
    if is_fractional:
        with pytest.raises(ValueError, match="fractionally"):
            xptree.to_treelite(model)
        X = X[find_complete_rows(model, X)]
    checkpoint = xptree.to_treelite(model, strict=not is_fractional).serialize_bytes()
    if len(X):
        output = treelite.gtil.predict(
            treelite.Model.deserialize_bytes(checkpoint), model.schema_.read(X), nthread=1
        )
        expected = predict_values(model, X)
        if isinstance(expected, list):
            expected = stack_probabilities(np.hstack(expected), tuple(model.n_classes_))
        assert_array_equal(output.reshape(expected.shape), expected)


def find_complete_rows(model, X):
    is_used = [model.schema_.columns[index].is_used for index in model.schema_.column_indices]
    return ~np.isnan(model.schema_.read(X)[:, is_used]).any(axis=1)
