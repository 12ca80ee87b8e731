"""``python -m xptree``."""

import sys
from argparse import Namespace

import numpy as np
import pytest

from xptree.__main__ import main
from xptree.table.csv_file import read_csv_table


def write_table(directory, targets, header="size,color,target", sep=","):
    rows = [f"{row},{('red', 'blue')[row % 2]},{target}" for row, target in enumerate(targets)]
    path = directory / "table.csv"
    path.write_text("\n".join([header, *rows] if header else rows).replace(",", sep))
    return str(path)


def get_error_message(capsys, *argv):
    with pytest.raises(SystemExit) as raised:
        main(argv)
    assert raised.value.code == 1
    return capsys.readouterr().err


def test_example_table(capsys):
    main([])
    output = capsys.readouterr().out
    assert float(output.partition("Held-out accuracy on 143 rows: ")[2].split()[0]) > 0.85
    assert "malignant" in output
    assert "worst" in output


@pytest.mark.parametrize(
    ("targets", "flags", "expected"),
    [
        (["yes", "no"] * 20, [], "DecisionTreeClassifier"),
        ([0, 1] * 20, [], "DecisionTreeClassifier"),
        ([True, False, "", False] * 10, [], "Leaving out 10 rows"),
        ([0.5, 1.5] * 20, [], "DecisionTreeRegressor"),
        (range(40), [], "DecisionTreeRegressor"),
        ([0, 1] * 20, ["--task", "regression"], "DecisionTreeRegressor"),
        (range(40), ["--max-depth", "1"], "Depth 1, 2 leaves"),
    ],
)
def test_csv_file(capsys, tmp_path, targets, flags, expected):
    main([write_table(tmp_path, targets), "target", *flags])
    assert expected in capsys.readouterr().out


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("decimal", [".", ","])
def test_floats_are_read_exactly(tmp_path, decimal):
    rng, path = np.random.default_rng(0), tmp_path / "table.csv"
    expected = (rng.normal(size=2000) * 10.0 ** rng.integers(-30, 30, 2000)).tolist()
    path.write_text("\n".join(["x;y", *(f"{value!r};0".replace(".", decimal) for value in expected)]))
    unset = dict.fromkeys(["no_header", "skip_rows", "thousands", "encoding", "date_format"])
    frame, _ = read_csv_table(str(path), "y", Namespace(sep=";", decimal=decimal, categorical=[], **unset))
    assert frame["x"].tolist() == expected


def test_file_without_a_header_or_commas(capsys, tmp_path):
    main([write_table(tmp_path, ["yes", "no"] * 20, header=None, sep=";"), "x2", "--no-header", "--sep", ";"])
    output = capsys.readouterr().out
    assert "rows: 1.000" in output
    assert "x1" in output


@pytest.mark.parametrize("target", [[], ["price"]])
def test_absent_target_lists_the_columns(capsys, tmp_path, target):
    assert "['size', 'color', 'target']" in get_error_message(capsys, write_table(tmp_path, [0, 1]), *target)


def test_absent_file_is_named(capsys, tmp_path):
    assert "absent.csv" in get_error_message(capsys, str(tmp_path / "absent.csv"), "target")


def test_without_pandas_the_extra_is_named(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert "xptree[pandas]" in get_error_message(capsys, write_table(tmp_path, [0, 1]), "target")


def test_escaped_tab_separator(tmp_path, capsys):
    (path := tmp_path / "table.tsv").write_text("x\ty\n" + "1\ta\n2\tb\n" * 8, encoding="utf-8")
    main([str(path), "y", "--sep", r"\t"])
    assert "x <= 1.5" in capsys.readouterr().out


CLEAN_ROWS = [
    ["price", "day", "target"],
    *([f"{1000 + row}.5", f"2024-01-{row % 28 + 1:02}", f"{row // 8}.25"] for row in range(40)),
]


def run_on_rows(capsys, tmp_path, rows, *flags, sep=",", encoding="utf-8"):
    """Return the command's output after the line with the timing."""
    (path := tmp_path / "table.csv").write_text("\n".join(map(sep.join, rows)), encoding=encoding)
    main([str(path), "target", *flags])
    return capsys.readouterr().out.partition("Depth")[2]


def replace_in_column(old, new, column):
    return [
        [field.replace(old, new) if index == column else field for index, field in enumerate(row)]
        for row in CLEAN_ROWS
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [[f" {field} " for field in row] for row in CLEAN_ROWS],
        [CLEAN_ROWS[0], *([*row, ""] for row in CLEAN_ROWS[1:])],
        [*CLEAN_ROWS, ["", "", ""], ["1", "2024-01-01", "#DIV/0!"], ["1", "2024-01-01", "?"]],
    ],
    ids=["padding", "trailing separators", "missing targets"],
)
def test_padding_and_blank_fields_do_not_change_the_result(capsys, tmp_path, rows):
    assert run_on_rows(capsys, tmp_path, rows) == run_on_rows(capsys, tmp_path, CLEAN_ROWS)


@pytest.mark.parametrize(
    ("rows", "layout", "flags"),
    [
        (CLEAN_ROWS, {"sep": ";"}, ["--sep", ";"]),
        (CLEAN_ROWS, {"sep": "\t"}, ["--sep", r"\t"]),
        (CLEAN_ROWS, {"encoding": "utf-16"}, ["--encoding", "utf-16"]),
        ([["Report"], *CLEAN_ROWS], {}, ["--skip-rows", "1"]),
        ([["Report", "", ""], *CLEAN_ROWS], {}, ["--skip-rows", "1"]),
        ([[f'"{field}"'.replace(".", ",") for field in row] for row in CLEAN_ROWS], {}, ["--decimal", ","]),
        (
            [CLEAN_ROWS[0], *([f'"1,{row[0][1:]}"', *row[1:]] for row in CLEAN_ROWS[1:])],
            {},
            ["--thousands", ","],
        ),
        (replace_in_column("-", "/", 1), {}, ["--date-format", "%Y/%m/%d"]),
    ],
)
def test_error_names_the_option_that_gives_the_clean_result(capsys, tmp_path, rows, layout, flags):
    with pytest.raises(SystemExit):
        run_on_rows(capsys, tmp_path, rows, **layout)
    assert flags[0] in capsys.readouterr().err
    assert run_on_rows(capsys, tmp_path, rows, *flags, **layout) == run_on_rows(capsys, tmp_path, CLEAN_ROWS)


def test_typo_in_a_numeric_target_is_named(capsys, tmp_path):
    message = get_error_message(capsys, write_table(tmp_path, [*range(40), "tbd"]), "target")
    assert message.startswith("error: Column 'target': it holds numbers, but 'tbd' is not one. No locale is")
    assert message.endswith(
        "guessed: correct the cell, or pass --decimal, --thousands, --date-format or --categorical COLUMN.\n"
    )


def test_column_can_be_declared_a_category(capsys, tmp_path):
    assert "score(price) <=" in run_on_rows(
        capsys, tmp_path, [row[::2] for row in CLEAN_ROWS + 3 * CLEAN_ROWS[1:]], "--categorical", "price"
    )


def test_totals_row_is_excluded(capsys, tmp_path):
    totals = ["", "Total", str(sum(float(row[2]) for row in CLEAN_ROWS[1:]))]
    assert run_on_rows(capsys, tmp_path, [*CLEAN_ROWS, totals]) == run_on_rows(capsys, tmp_path, CLEAN_ROWS)


def test_target_name_is_case_insensitive(capsys, tmp_path):
    assert run_on_rows(capsys, tmp_path, replace_in_column("target", "TARGET", 2)) == run_on_rows(
        capsys, tmp_path, CLEAN_ROWS
    )


@pytest.mark.parametrize(("header", "message"), [("target", "has 0 row(s)"), (None, "is empty")])
def test_file_without_rows(capsys, tmp_path, header, message):
    assert message in get_error_message(capsys, write_table(tmp_path, [], header), "target")


def test_report_is_written(capsys, tmp_path):
    main([write_table(tmp_path, ["yes", "no"] * 20), "target", "--report", str(tmp_path / "page.html")])
    assert "Saved the report" in capsys.readouterr().out
    assert "all 10 held-out rows" in (tmp_path / "page.html").read_text("utf-8")
