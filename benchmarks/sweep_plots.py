"""The plots of the sweep, written next to its CSV file."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

NUMERIC_AXES = "rows", "columns", "depth", "classes", "trees", "bins", "threads"
COLORS = {
    "xptree": "#0072B2",
    "LightGBM": "#009E73",
    "XGBoost": "#E69F00",
    "oneDAL": "#CC79A7",
    "YDF": "#D55E00",
}
MEASURES = {
    "time": ("seconds", "Time to fit, s", 1),
    "memory": ("peak_bytes", "Peak memory above the table's, MB", 1e6),
    "accuracy": ("auc", "Held-out AUC, or R² in a regression", 1),
}


def fit_exponent(x, y):
    """The slope of the least-squares line through the logarithms."""
    return np.polyfit(np.log(x), np.log(np.maximum(y, 1e-9)), 1)[0]


def draw_plots(path):
    results = pd.read_csv(path)
    for name, measure in MEASURES.items():
        draw_measure(results, *measure).savefig(path.with_name(f"{name}.png"), dpi=80)
    if {"workers", "weak"} <= set(results["axis"]):
        draw_workers(results).savefig(path.with_name("workers.png"), dpi=80)


def draw_measure(results, column, title, divisor):
    axes = [axis for axis in (*NUMERIC_AXES, "backend", "splitter") if axis in set(results["axis"])]
    height, width, is_power_law = len(axes[::3]) or 1, min(len(axes), 3) or 1, column != "auc"
    figure, first = Figure((max(4 * width, 6), 3 * height + 0.5), layout="constrained"), results.iloc[0]
    note = " (in brackets: the fitted exponent)" if is_power_law else ""
    figure.suptitle(f"{title}{note}\nxptree: {first.criterion} on {first.device}", parse_math=False)
    for index, axis in enumerate(axes, 1):
        panel, rows = figure.add_subplot(height, width, index, xlabel=axis), results[results["axis"] == axis]
        if axis not in NUMERIC_AXES:
            panel.bar_label(panel.bar(rows[axis], rows[column] / divisor, color=COLORS["xptree"]), fmt="%.3g")
            panel.margins(y=0.12)
            continue
        for library, series in rows.sort_values(axis).groupby("library"):
            label = library
            if is_power_law and series[axis].nunique() > 1:
                label += f" ({fit_exponent(series[axis], series[column]):.2f})"
            panel.plot(
                series[axis], series[column] / divisor, "o-", color=COLORS.get(library, "gray"), label=label
            )
        mark_values(panel, rows[axis])
        if is_power_law:
            panel.set_yscale("log")
            panel.set_ylim(
                rows[column].clip(lower=1e-4 * divisor).min() / divisor / 2, rows[column].max() / divisor * 2
            )
            panel.yaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
            panel.yaxis.set_major_formatter("{x:g}")
        else:
            panel.set_ylim(results[column].min() - 0.01, results[column].max() + 0.01)
        panel.legend(fontsize="small")
    return figure


def mark_values(panel, values):
    panel.set_xscale("log")
    panel.set_xticks(sorted(set(values)))
    panel.xaxis.set_major_formatter("{x:,.0f}")
    panel.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    panel.grid(alpha=0.3)


def draw_workers(results):
    figure = Figure((9, 3.6), layout="constrained")
    for panel, axis in zip(figure.subplots(1, 2), ("workers", "weak"), strict=True):
        rows = results[results["axis"] == axis].sort_values("workers")
        workers, seconds, n_rows = rows["workers"], rows["seconds"], rows["rows"].iloc[0]
        ideal = seconds.iloc[0] / workers ** (axis == "workers")
        exponent = f" ({fit_exponent(workers, seconds):.2f})" if len(rows) > 1 else ""
        panel.plot(workers, seconds, "o-", color=COLORS["xptree"], label=f"measured{exponent}")
        panel.plot(workers, ideal, "--", color="gray", label="ideal")
        title = (
            f"Strong scaling: {n_rows:,} rows"
            if axis == "workers"
            else f"Weak scaling: {n_rows:,} rows per worker"
        )
        panel.set(title=title, xlabel="workers", ylabel="seconds", ylim=(0, 1.2 * seconds.max()))
        mark_values(panel, workers)
        panel.legend(loc="lower left")
    return figure
