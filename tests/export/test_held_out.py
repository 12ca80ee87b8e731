"""The held-out results of `describe` equal scikit-learn's metrics."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics

import xptree
from support.mixed import ESCAPED_NAME, get_fitted_model, make_mixed_table
from support.optional import pl


def parse_page(page):
    """The page is well-formed XML, once its two kinds of HTML shorthand are expanded."""
    return ElementTree.fromstring(page._repr_html_().replace("<br>", "").replace(" open>", ">"))


def get_text(element):
    return "".join(element.itertext())


def get_statistics(root):
    return {item[0].text: item[1].text for item in root.findall("dl/div")}


def get_cells(root, css_class):
    return [list(map(get_text, row)) for row in root.find(f".//table[@class='{css_class}']")]


def get_points(root, css_class):
    paths = root.findall(f".//path[@class='{css_class}']")
    return [np.array(re.findall(r"([-\d.]+),([-\d.]+)", path.get("d")), float) for path in paths]


def fit_classes(class_count, row_count=300):
    """Return a model, and held-out rows with noisy labels."""
    rng = np.random.default_rng(0)
    X = rng.random((2 * row_count, 3))
    y = np.char.mod("<c%02d>", ((X[:, 0] + 0.3 * rng.random(len(X))) * class_count).astype(int) % class_count)
    model = xptree.DecisionTreeClassifier(max_depth=4, kernels="portable").fit(X[:row_count], y[:row_count])
    return model, X[row_count:], y[row_count:]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_classification_results(class_count, is_weighted, monkeypatch):
    monkeypatch.setattr("xptree.estimators.held_out.BATCH_PROBABILITIES", 256)
    model, X, y = fit_classes(class_count)
    weights = np.arange(len(y)) % 3 if is_weighted else None
    root, options = parse_page(model.describe(X, y, weights)), {"sample_weight": weights}
    statistics, (_, header, *rows) = get_statistics(root), get_cells(root, "matrix")
    assert statistics["Rows"] == ("200" if is_weighted else "300")
    assert statistics["Accuracy"] == f"{model.score(X, y, weights):.1%}"
    assert header[1:-2] == [row[0] for row in rows] == model.classes_.tolist()
    expected = metrics.confusion_matrix(y, model.predict(X), **options)
    assert [list(map(int, row[1:-2])) for row in rows] == expected.tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        y, model.predict(X), average=None, **options
    )
    assert [row[-2:] for row in rows] == [
        [f"{x:.1%}", f"{y:.1%}"] for x, y in zip(recall, precision, strict=True)
    ]
    style = root.find(".//table//td").get("style")
    assert style == f"background:rgba(86, 140, 200, {0.7 * recall[0]:.2f})"
    diagonal, curves = get_points(root, "reference")[0], get_points(root, "line")
    for index, curve in zip([1] if class_count == 2 else range(3), curves, strict=True):
        area = metrics.roc_auc_score(y == model.classes_[index], model.predict_proba(X)[:, index], **options)
        assert f"{model.classes_[index]}: AUC {area:.3f}" in get_text(root)
        assert metrics.auc(*((curve - diagonal[0]) / np.diff(diagonal, axis=0)).T) == pytest.approx(
            area, abs=0.005
        )
    shap_values = np.abs(model.predict_shap(X).values).mean(axis=2)
    shown = dict(get_cells(root, "shap"))
    means = [float(shown.get(f"feature_{index}", 0)) for index in range(3)]
    assert_allclose(means, np.average(shap_values, axis=0, weights=weights), rtol=1e-3)


def test_infrequent_classes_and_unknown_labels_have_their_own_rows(monkeypatch):
    monkeypatch.setattr("xptree.export.plotting.held_out.MAX_MATRIX_CLASSES", 12)
    model, X, y = fit_classes(30)
    y[:7] = "new"
    root = parse_page(model.describe(X, y, shap_rows=0))
    rows = get_cells(root, "matrix dense")[2:]
    counts = {row[0]: sum(map(int, row[1:-2])) for row in rows}
    assert (len(counts), counts.pop("not in training"), sum(counts.values())) == (14, 7, 293)
    assert counts.pop("18 more") == pd.Series(y[7:]).value_counts().iloc[12:].sum()
    assert counts == {label: np.count_nonzero(y == label) for label in counts}
    assert len(get_points(root, "line")) == 6
    assert "SHAP" not in get_text(root)


def test_rows_of_one_class_have_no_roc_curve():
    model, X, y = fit_classes(2)
    root = parse_page(model.describe(X[:1], y[:1]))
    assert "It needs rows of two classes." in get_text(root)
    assert "AUC" not in get_statistics(root)


def test_regression_results_and_sampling():
    model, (X, y) = get_fitted_model("RandomForestRegressor"), make_mixed_table(2500, seed=1)
    page = model.describe(X, y, shap_rows=40)
    root, predicted = parse_page(page), model.predict(X)
    statistics = get_statistics(root)
    assert statistics["R²"] == f"{model.score(X, y):.3f}"
    assert statistics["Root mean squared error"] == f"{metrics.root_mean_squared_error(y, predicted):.4g}"
    assert statistics["Mean absolute error"] == f"{metrics.mean_absolute_error(y, predicted):.4g}"
    assert statistics["Mean residual"] == f"{np.mean(y - predicted):.4g}"
    assert 1990 < len(get_points(root, "markers")[0]) <= 2000
    assert "a random sample of 40 of the 2,500 held-out rows" in get_text(root)
    assert ESCAPED_NAME in dict(get_cells(root, "shap"))
    assert page.html == model.describe(X, y, shap_rows=40).html
    assert not re.search(r"<(script|link|img|b)\b| (src|href)=|url\(", page.html)


@pytest.mark.parametrize("targets", [[0, 0], [5, 5], [1e12, 1e12 + 1], [1e-200, 3e-200], [-1e90, 1e90]])
@pytest.mark.parametrize("rows", [[0], [0, 1, 1]])
def test_charts_of_constant_and_extreme_targets(targets, rows):
    X, y = np.array([[0], [1]]), np.array(targets)
    model = xptree.DecisionTreeRegressor(kernels="portable").fit(X, y)
    root = parse_page(model.describe(X[rows], y[rows][::-1], shap_rows=0))
    (markers,) = get_points(root, "markers")
    assert len(markers) and ((markers > 0) & (markers < [360, 300])).all()
    assert not re.search("nan|inf", "".join(path.get("d") for path in root.iter("path")))
    labels = [text.text for text in root.find(".//svg").iter("text") if text.get("y") == "274"]
    assert len(set(labels)) == len(labels) > 0


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        sparse.coo_array,
        lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
        lambda X: pl.DataFrame(X),
        lambda X: pl.DataFrame(X).to_arrow(),
        lambda X: pytest.importorskip("array_api_strict").asarray(X),
    ],
)
def test_every_container_gives_the_same_page(convert):
    model, X, y = fit_classes(2, 40)
    assert model.describe(convert(X), list(y), shap_rows=9).html == model.describe(X, y, shap_rows=9).html


def test_invalid_arguments_are_rejected():
    model, X, y = fit_classes(2, 40)
    cases = [
        ({"X": X}, "both X and y"),
        ({"y": y}, "both X and y"),
        ({"sample_weight": [1]}, "both X and y"),
        ({"X": X, "y": y[1:]}, "39"),
        ({"X": X, "y": np.zeros(40)}, "none of the model's classes"),
        ({"X": X, "y": y, "shap_rows": -1}, "shap_rows must be"),
    ]
    for arguments, message in cases:
        with pytest.raises(ValueError, match=message):
            model.describe(**arguments)
