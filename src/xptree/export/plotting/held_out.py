"""The sections of the page that show results on held-out rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.export.export_model import ExportModel
from xptree.export.plotting.charts import Axis, Chart
from xptree.export.plotting.colors import PALETTE
from xptree.export.plotting.elements import (
    ACCENT_COLOR,
    render_bar,
    render_key,
    render_name,
    render_statistics,
    render_table,
)

MAX_MATRIX_CLASSES = 30
MIN_DENSE_CLASSES = 12
MAX_MARKERS = 2000
HISTOGRAM_BIN_COUNT = 40
HISTOGRAM_TAIL = 0.005
"""The fraction of the rows at either end that the histogram counts in its outer bins."""
MAX_SHAP_COLUMNS = 20
RESIDUAL_TITLE = "Residual: actual \N{MINUS SIGN} predicted"


class HeldOut(NamedTuple):
    """The rows that have weight, with class indices for a classifier. An unknown label has the index -1."""

    actual: NDArray[Any]
    predicted: NDArray[Any]
    weights: NDArray[np.float64] | None
    probabilities: dict[int, NDArray[np.float64]]
    """By class index, for the classes that get a ROC curve."""


def sample_rows(row_count: int, max_count: int) -> NDArray[np.int64]:
    """Return up to `max_count` ascending row indices. They are random, but the same on every call."""
    return np.sort(np.random.default_rng(0).choice(row_count, min(max_count, row_count), replace=False))


def select_roc_classes(actual: NDArray[Any], weights: Any, class_count: int) -> list[int]:
    """Return the second of two classes, or else as many of the most frequent ones as there are colors."""
    return (
        [1]
        if class_count == 2
        else sorted(_rank_classes(actual, weights, class_count)[: len(PALETTE)].tolist())
    )


def _rank_classes(actual: NDArray[Any], weights: Any, class_count: int) -> NDArray[np.intp]:
    """Return the class indices by descending weight in `actual`."""
    return np.argsort(-np.bincount(actual + 1, weights, class_count + 1)[1:], kind="stable")


def render_results(model: ExportModel, data: HeldOut) -> str:
    names = model.class_names
    statistics, figures = _render_regression(data) if names is None else _render_classification(data, names)
    note = '<p class="faint">All results are weighted by sample_weight.</p>' * (data.weights is not None)
    statistics = {"Rows": f"{len(data.actual):,}"} | statistics
    figures = f'<div class="figures">{figures}</div>'
    return "<h3>Held-out results</h3>" + render_statistics(statistics) + note + figures


def render_shap(model: ExportModel, means: NDArray[np.float64], sample_count: int, row_count: int) -> str:
    """`means` holds each column's mean absolute SHAP value on `sample_count` of the `row_count` rows."""
    order = np.argsort(-means, kind="stable")[: max(np.count_nonzero(means), 1)]
    rows = []
    for index in order[:MAX_SHAP_COLUMNS].tolist():
        bar = render_bar([(means[index] / (means.max() or 1), ACCENT_COLOR)]) + _format_amount(means[index])
        rows.append(f"<td>{render_name(model.feature_names[index])}</td><td>{bar}</td>")
    if (hidden_count := len(order) - len(rows)) > 0:
        rows.append(f'<td colspan="2" class="faint">{hidden_count:,} columns with smaller values</td>')
    subject = "the prediction" if model.class_names is None else "the probability of a class"
    source = "all" if sample_count == row_count else f"a random sample of {sample_count:,} of the"
    note = f"How much each column moves {subject}, on average over {source} {row_count:,} held-out rows."
    return f'<h3>Mean absolute SHAP values</h3><p class="faint">{note}</p>{render_table(rows, "shap")}'


def _render_figure(title: str, content: str, note: str = "") -> str:
    return f"<figure><figcaption>{title}</figcaption>{content}" + f"<p>{note}</p>" * bool(note) + "</figure>"


def _format_amount(value: float) -> str:
    """Return four significant digits, or the whole integer part."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _render_classification(data: HeldOut, names: list[Any]) -> tuple[dict[str, str], str]:
    from sklearn.metrics import auc, roc_curve  # It imports scipy.stats, which would double the import time.

    actual, predicted, weights, probabilities = data
    ranking = _rank_classes(actual, weights, len(names))
    statistics = {
        "Accuracy": f"{np.average(actual == predicted, weights=weights):.1%}",
        "Majority-class accuracy": f"{np.average(actual == ranking[0], weights=weights):.1%}",
    }
    chart = Chart(Axis("False positive rate", 0.0, 1.0), Axis("True positive rate", 0.0, 1.0))
    chart.add_reference_line([0, 1], [0, 1])
    # A class has its color in the tree, unless there are too many classes to tell those apart.
    indices = range(len(names)) if len(names) <= len(PALETTE) else probabilities
    colors, keys = dict(zip(indices, PALETTE, strict=False)), []
    for index, scores in probabilities.items():
        if 0 < np.count_nonzero(is_positive := actual == index) < len(actual):
            false_rates, true_rates, _ = roc_curve(is_positive, scores, sample_weight=weights)
            chart.add_line(false_rates, true_rates, colors[index])
            area = f"{auc(false_rates, true_rates):.3f}"
            keys.append(render_key(names[index], colors[index], f": AUC {area}"))
            statistics |= {"AUC": area} if len(names) == 2 else {}
    figures = _render_confusion_matrix(data, names, np.sort(ranking[:MAX_MATRIX_CLASSES]))
    if not keys:
        return statistics, figures + _render_figure("ROC curve", "", "It needs rows of two classes.")
    title = "ROC curve" if len(names) == 2 else "ROC curves, one class against the rest"
    note = f"The {len(keys)} most frequent of {len(names):,} classes." * (len(names) > len(PALETTE))
    content = f"{chart.render(title)}<div>{''.join(keys)}</div>"
    return statistics, figures + _render_figure(title, content, note)


def _render_confusion_matrix(data: HeldOut, names: list[Any], shown: NDArray[np.intp]) -> str:
    """The classes that are not `shown` share a row and a column. Unknown labels have the last row."""
    size = len(shown) + 2
    positions = np.append(np.full(len(names), len(shown)), size - 1)
    positions[shown] = np.arange(len(shown))
    cells = positions[data.actual] * size + positions[data.predicted]
    matrix = np.bincount(cells, data.weights, size * size).reshape(size, size)
    labels = [render_name(names[index]) for index in shown.tolist()]
    labels += [f"<i>{len(names) - len(shown):,} more</i>"] * (len(names) > len(shown))

    def render_row(index: int, label: str) -> str:
        cells = [_render_count(matrix[index], column) for column in range(len(labels))]
        for total in matrix[index].sum(), matrix[:, index].sum():
            ratio = f"{matrix[index, index] / total:.1%}" if total and index < len(shown) else ""
            cells.append(f"<td>{ratio}</td>")
        return f"<th>{label}</th>" + "".join(cells)

    rows = [
        f'<th></th><th colspan="{len(labels) + 2}" class="title">predicted</th>',
        "".join(f"<th>{label}</th>" for label in ["actual", *labels, "recall", "precision"]),
        *(render_row(index, label) for index, label in enumerate(labels)),
        *[render_row(size - 1, "<i>not in training</i>")] * bool(matrix[-1].any()),
    ]
    note = f"The {len(shown)} most frequent of {len(names):,} classes." * (len(names) > len(shown))
    css_class = "matrix" + " dense" * (len(shown) >= MIN_DENSE_CLASSES)
    return _render_figure("Confusion matrix", render_table(rows, css_class), note)


def _render_count(counts: NDArray[Any], column: int) -> str:
    """Return a cell of the confusion matrix, shaded by its fraction of the row `counts`."""
    if not counts[column]:
        return '<td class="zero">0</td>'
    color = ", ".join([*map(str, ACCENT_COLOR), f"{0.7 * counts[column] / counts.sum():.2f}"])
    return f'<td style="background:rgba({color})">{_format_amount(counts[column])}</td>'


def _render_regression(data: HeldOut) -> tuple[dict[str, str], str]:
    from sklearn.metrics import r2_score

    actual, predicted, weights, _ = data
    residuals = actual - predicted
    statistics = {}
    if len(actual) > 1:
        statistics["R²"] = f"{r2_score(actual, predicted, sample_weight=weights):.3f}"
    errors = {
        "Root mean squared error": np.sqrt(np.average(residuals**2, weights=weights)),
        "Mean absolute error": np.average(np.abs(residuals), weights=weights),
        "Mean residual": np.average(residuals, weights=weights),
    }
    statistics |= {name: _format_amount(error) for name, error in errors.items()}
    return statistics, _render_scatter(predicted, residuals) + _render_histogram(residuals, weights)


def _render_scatter(predicted: NDArray[Any], residuals: NDArray[Any]) -> str:
    rows, title = sample_rows(len(residuals), MAX_MARKERS), "Residuals by prediction"
    x_axis = Axis.from_values("Predicted", predicted[rows])
    chart = Chart(x_axis, Axis.from_values(RESIDUAL_TITLE, np.append(residuals[rows], 0)))
    chart.add_markers(predicted[rows], residuals[rows], ACCENT_COLOR)
    chart.add_reference_line(x_axis[1:], [0, 0])
    note = f"A random sample of {len(rows):,} rows." * (len(rows) < len(residuals))
    return _render_figure(title, chart.render(title), note)


def _render_histogram(residuals: NDArray[Any], weights: Any) -> str:
    tails = np.quantile(residuals, [HISTOGRAM_TAIL, 1 - HISTOGRAM_TAIL], method="nearest")
    x_axis, title = Axis.from_values(RESIDUAL_TITLE, np.append(tails, 0)), "Distribution of residuals"
    clipped = residuals.clip(x_axis.low, x_axis.high)
    counts, edges = np.histogram(clipped, HISTOGRAM_BIN_COUNT, x_axis[1:], weights=weights)
    percentages = 100 * counts / counts.sum()
    chart = Chart(x_axis, y_axis := Axis("% of rows", 0.0, 1.05 * percentages.max()))
    chart.add_area(edges.repeat(2), np.pad(percentages.repeat(2), 1), ACCENT_COLOR)
    chart.add_reference_line([0, 0], y_axis[1:])
    note = "The outer bins include all more extreme residuals." * bool((clipped != residuals).any())
    return _render_figure(title, chart.render(title), note)
