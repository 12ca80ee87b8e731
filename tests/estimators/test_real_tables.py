"""Published tables, read with a single `read_csv` call and fitted without preprocessing."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.base import is_classifier

import xptree
from support.backends import BACKENDS, PORTABLE
from support.equality import assert_same_model
from support.optional import pl

CLASSIFIER, REGRESSOR = "DecisionTreeClassifier", "DecisionTreeRegressor"
# The target is a name, or a column index if the file has no header.
TABLES = {
    "Telco-Customer-Churn.csv": (",", "Churn", CLASSIFIER),
    "abalone.csv": (",", -1, REGRESSOR),
    "adult.data.gz": (",", -1, CLASSIFIER),
    "adult.test.gz": (",", -1, CLASSIFIER),
    "agaricus-lepiota.data": (",", 0, CLASSIFIER),
    "bank-full.csv.gz": (";", "y", CLASSIFIER),
    "bank.csv": (";", "y", CLASSIFIER),
    "california_housing.csv.gz": (",", "median_house_value", REGRESSOR),
    "car.data": (",", -1, CLASSIFIER),
    "diabetic_data.csv.gz": (",", "readmitted", CLASSIFIER),
    "diamonds.csv.gz": (",", "price", REGRESSOR),
    "german.data": (" ", -1, CLASSIFIER),
    "letter.csv.gz": (",", "letter", CLASSIFIER),
    "shuttle.csv.gz": (",", "Class", CLASSIFIER),
    "titanic.csv": (",", "Survived", CLASSIFIER),
}
LIMITS = {"max_depth": 8, "min_samples_leaf": 20}


def split_off_target(frame, target):
    name = target if isinstance(target, str) else frame.columns[target]
    return frame[[column for column in frame.columns if column != name]], frame[name]


def encode_categories(x, y_train, estimator):
    """Encode categories as numbers; for regression by mean target, so that a threshold gives the best subset.

    In another order a greedy tree may miss that split and score higher by chance: alphabetical order adds
    about 0.015 to R² on California housing, in both xptree and scikit-learn.
    """
    if estimator == CLASSIFIER:
        return x.astype("category").cat.codes
    return x.map(y_train.groupby(x).mean())


def compute_losses(model, X, y_true):
    predicted = model.predict(X)
    return (predicted != y_true).astype(float) if is_classifier(model) else (predicted - y_true) ** 2


def assert_no_worse(losses, baseline_losses):
    """A one-sided paired test. At three standard errors, an equally good model fails once in 700."""
    excess = losses - baseline_losses
    assert excess.mean() <= 3 * excess.std(ddof=1) / np.sqrt(len(excess))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", TABLES)
def test_raw_table_scores_as_well_as_sklearn_on_encoded_table(data_dir, name):
    sep, target, estimator = TABLES[name]
    path, has_header = data_dir / "real" / name, isinstance(target, str)
    X, y = split_off_target(pd.read_csv(path, sep=sep, header=0 if has_header else None), target)
    held_out = np.random.default_rng(0).random(len(y)) < 0.3

    encoded = X.apply(lambda x: x if x.dtype.kind in "if" else encode_categories(x, y[~held_out], estimator))
    baseline = getattr(sklearn.tree, estimator)(random_state=0, **LIMITS).fit(
        encoded[~held_out], y[~held_out]
    )
    y_true = y[held_out].to_numpy()
    baseline_losses = compute_losses(baseline, encoded[held_out], y_true)

    portable, tuned = (
        backend.fit(getattr(xptree, estimator)(**LIMITS), X[~held_out], y[~held_out])
        for backend in (PORTABLE, BACKENDS["tuned"]())
    )
    assert_same_model(tuned, portable)
    assert_no_worse(compute_losses(tuned, X[held_out], y_true), baseline_losses)
    assert len(xptree.export_text(tuned).splitlines()) >= tuned.get_n_leaves()

    frame = pl.read_csv(path, separator=sep, has_header=has_header, infer_schema_length=None)
    # Unlike pandas, polars reads a blank line as a row of nulls.
    X, y = split_off_target(frame.filter(~pl.all_horizontal(pl.all().is_null())), target)
    tuned.fit(X.filter(~held_out), y.filter(~held_out))
    assert_no_worse(compute_losses(tuned, X.filter(held_out), y.filter(held_out).to_numpy()), baseline_losses)


def test_all_real_tables_are_covered(data_dir):
    assert {path.name for path in (data_dir / "real").iterdir() if path.is_file()} == set(TABLES)


def test_numeric_text_with_blanks_gives_same_model_as_parsed_column(data_dir):
    raw, y = split_off_target(pd.read_csv(data_dir / "real" / "Telco-Customer-Churn.csv"), "Churn")
    clean = raw.assign(TotalCharges=[float(value.strip() or "nan") for value in raw["TotalCharges"]])
    models = [PORTABLE.fit(xptree.DecisionTreeClassifier(**LIMITS), X, y) for X in (raw, clean)]
    assert_same_model(*models)
    importance = dict(zip(raw.columns, models[0].feature_importances_, strict=True))
    assert importance["TotalCharges"] > importance["customerID"] == 0
