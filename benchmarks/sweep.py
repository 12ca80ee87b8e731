"""How time, memory and accuracy change along each axis. Run it again to resume; it needs Linux's /proc."""

import argparse
import csv
from pathlib import Path

import joblib

from benchmarks import baselines, report, sweep_cases
from benchmarks.options import FLAGS
from benchmarks.sweep_cases import Case
from benchmarks.timing import run_in_subprocess
from xptree.estimators.criteria import is_regression

METRICS = (
    *("seconds", "peak_bytes", "auc", "sent_bytes"),
    *("distributed_levels", "distributed_rows", "live_share", "distributed_seconds", "subtree_seconds"),
)


def parse_options():
    parser, axes = argparse.ArgumentParser(description=__doc__), list(sweep_cases.list_axes(Case(), 1))
    parser.add_argument("--axes", nargs="+", choices=axes, default=axes)
    parser.add_argument("--rows", default=Case().rows, type=int, help="rows of the base case")
    parser.add_argument(
        "--peers",
        default=[baseline.name.lower() for baseline in sweep_cases.DEFAULT_BASELINES],
        **FLAGS["peers"],
    )
    parser.add_argument(
        "--criterion",
        default="gini",
        help="a name, or FILE.py:NAME or MODULE:NAME of a Criterion or its class; applies only to xptree",
    )
    parser.add_argument("--device", default="cpu", help="where xptree fits: cpu, cuda or cuda:N")
    parser.add_argument("--budget", default=0.6, **FLAGS["budget"])
    parser.add_argument(
        "--out", default=Path("benchmarks/results/scaling"), type=Path, help="output directory"
    )
    parser.add_argument("--fresh", action="store_true", help="discard earlier results")
    return parser.parse_args()


def get_case_key(row):
    return tuple(str(row[name]) for name in Case._fields)


def read_rows(path, machine):
    """Return the complete lines of an earlier run, which must have the same values of `machine`."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    rows = list(csv.DictReader(line for line in lines if line.endswith("\n")))
    if rows and (changed := [name for name, value in machine.items() if rows[0].get(name) != str(value)]):
        raise SystemExit(f"{path} was measured with another {changed[0]}. Pass --fresh, or another --out.")
    return rows


def run_cases(cases, path, machine, rows, measure):
    """Append a line for each (axis, case) not in `rows`. A case on two axes is measured once."""
    done = {(row["axis"], get_case_key(row)) for row in rows}
    measured = {get_case_key(row): row for row in rows}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["axis", *Case._fields, *METRICS, *machine], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        for axis, case in cases:
            file.flush()
            if (axis, key := get_case_key(case._asdict())) in done:
                continue
            if metrics := measured.get(key) or measure(case):
                rounded = {
                    name: f"{value:.5g}" if isinstance(value, float) else value
                    for name, value in metrics.items()
                }
                measured[key] = rounded | case._asdict() | machine | {"axis": axis}
                writer.writerow(measured[key])
                print(axis, *case, report.format_seconds(float(metrics["seconds"])), flush=True)


def main():
    from benchmarks import sweep_model, sweep_plots

    options = parse_options()
    settings = {"criterion": sweep_cases.load_criterion(options.criterion), "device": options.device}
    base = Case(rows=options.rows, classes=0 if is_regression(settings["criterion"]) else Case().classes)
    axes = sweep_cases.list_axes(base, joblib.cpu_count())
    selected = [
        baseline.name for baseline in baselines.select_installed(sweep_cases.BASELINES, options.peers)
    ]
    cases = [
        (axis, case._replace(library=library))
        for axis in options.axes
        for case in axes[axis][0]
        for library in ["xptree", *selected * axes[axis][1]]
    ]
    path, machine = (
        options.out / "sweep.csv",
        report.describe_machine() | {name: str(value) for name, value in settings.items()},
    )
    rows = [] if options.fresh else read_rows(path, machine)
    # Load the compiled kernels before forking.
    warm_up = sweep_cases.make_table(base._replace(rows=1000))[0]
    baselines.XPTREE.fit(
        warm_up.X, warm_up, baselines.Job(baselines.TREE, 2), criterion=settings["criterion"]
    )
    run_cases(
        cases,
        path,
        machine,
        rows,
        lambda case: run_in_subprocess(lambda _: sweep_cases.measure(case, settings, options.budget)),
    )
    sweep_plots.draw_plots(path)
    sweep_model.write_report(path)


if __name__ == "__main__":
    main()
