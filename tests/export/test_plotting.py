"""The dot, matplotlib and HTML exports show the tree, and escape special characters."""

import inspect
import io
import itertools
import subprocess
import sys
from copy import copy
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import tree as sklearn_tree

import xptree
from export.mock_estimator import MockEstimator
from support.executables import IS_ROOT, find_program
from support.mixed import ESCAPED_CATEGORIES, ESCAPED_NAME, KINDS, fit_kind, get_fitted_model, make_deep_model
from support.random_trees import Node, make_column, make_split
from xptree import export_graphviz, plot_tree

NO, YES, EMPTY = Node([3, 1]), Node([0, 2]), Node([0, 0])
ESCAPED_TREE = MockEstimator().fit(
    make_split(0, {code: code for code in range(7)}, [NO, YES] * 3 + [NO]),
    [make_column(ESCAPED_NAME, levels=tuple(ESCAPED_CATEGORIES))],
    ["<i>", "$a"],
    multiway=True,
)
ESCAPED_TEXTS = {ESCAPED_NAME, *ESCAPED_CATEGORIES, r"'two\nlines'", "class = <i>", "class = $a"} - {
    "two\nlines"
}
STUMP = MockEstimator().fit(make_split(0, 1e-7 / 3, [NO, YES], 1), [make_column("x")], ["no", "yes"])


@pytest.fixture
def ax():
    figure = pytest.importorskip("matplotlib.figure").Figure((12, 6))
    pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
    return figure.subplots()


@pytest.mark.parametrize("name", ["export_text", "export_graphviz", "plot_tree"])
def test_signatures_match_scikit_learn(name):
    expected, actual = (
        list(inspect.signature(getattr(module, name)).parameters) for module in (sklearn_tree, xptree)
    )
    # scikit-learn 1.10 adds this one, which has no counterpart here.
    expected = [argument for argument in expected if argument != "fill_colors"]
    assert actual[: len(expected)] == expected


def test_dot_source_of_a_stump():
    assert export_graphviz(STUMP, filled=True).splitlines()[4:] == [
        r'0 [label="x <= 3.33e-08\nentropy = 1.0\nsamples = 6\nvalue = [3, 3]\nclass = no", '
        'fillcolor="#ffffff"] ;',
        r'1 [label="entropy = 0.811\nsamples = 4\nvalue = [3, 1]\nclass = no", fillcolor="#eebf55"] ;',
        '0 -> 1 [label=" yes "] ;',
        r'2 [label="entropy = 0.0\nsamples = 2\nvalue = [0, 2]\nclass = yes", fillcolor="#56b4e9"] ;',
        '0 -> 2 [label=" no or missing "] ;',
        "}",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"proportion": True}, r"samples = 66.7%\nvalue = [0.75, 0.25]"),
        ({"label": "root", "impurity": False, "node_ids": True}, r'"#1\n4\n[3, 1]\nno"'),
        ({"max_depth": 0}, '1 [label="(...)"]'),
        ({"precision": None, "special_characters": True, "feature_names": ["a"]}, f"a ≤ {1e-7 / 3}"),
        ({"class_names": ["n", "y"]}, 'class = y"'),
        ({"rotate": True}, "rankdir=LR"),
        ({"leaves_parallel": True, "class_names": True}, "{rank=same ; 1; 2}"),
    ],
)
def test_dot_options(options, expected):
    assert expected in export_graphviz(STUMP, **options)


def test_dot_is_written_to_a_path_or_file(tmp_path):
    assert (
        export_graphviz(ESCAPED_TREE, tmp_path / "tree.dot")
        is export_graphviz(ESCAPED_TREE, file := io.StringIO())
        is None
    )
    assert (tmp_path / "tree.dot").read_text("utf-8") == file.getvalue() == export_graphviz(ESCAPED_TREE)


def test_graphviz_renders_names_literally():
    source = export_graphviz(ESCAPED_TREE, filled=True, rounded=True, leaves_parallel=True).encode()
    svg = subprocess.run([find_program("dot"), "-Tsvg"], input=source, capture_output=True, check=True).stdout
    assert {text.text.strip() for text in ElementTree.fromstring(svg).findall(".//{*}text")} >= ESCAPED_TEXTS


def test_long_lists_are_truncated():
    leaves = [Node(np.eye(20)[0] * 3), Node(np.ones(20))]
    root = make_split(0, {code: code // 50 for code in range(100)}, leaves, 0)
    dot = export_graphviz(MockEstimator().fit(root, [make_column("c", levels=tuple(range(100)))], range(20)))
    assert "c in {0, 1, 2, 3, ... 46 more}" in dot
    assert "value = {0: 4, 1: 1, 2: 1, ...}" in dot


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("kind", ["ID3Classifier", "DecisionTreeRegressor"])
def test_plot_boxes_do_not_overlap(kind, ax):
    plot_tree(get_fitted_model(kind), max_depth=2, ax=ax)
    ax.figure.canvas.draw()
    extents = [text.get_bbox_patch().get_window_extent() for text in ax.texts if text.get_text()]
    assert len(extents) > 20
    assert not any(first.overlaps(second) for first, second in itertools.combinations(extents, 2))
    assert all(ax.bbox.contains(*corner) for extent in extents for corner in extent.corners())


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plot_renders_names_literally(ax):
    import matplotlib

    plot_tree(ESCAPED_TREE, ax=ax)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.BytesIO(), format="svg")
    assert {
        text.text for text in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")
    } >= ESCAPED_TEXTS


@pytest.mark.parametrize(("category", "expected"), [("b", [0, 2]), ("c", [0, 3]), (None, [0, 2, 4])])
def test_highlight_marks_the_decision_path(category, expected, ax):
    root = make_split(0, {1: 0, 3: 1}, [NO, YES, EMPTY])
    model = MockEstimator().fit(root, [make_column("c", levels=tuple("abcd"))], [0, 1], multiway=True)
    boxes = plot_tree(model, ax=ax, highlight=[[category]])
    assert [index for index, box in enumerate(boxes) if box.get_bbox_patch().get_linewidth() > 1] == expected


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.mark.parametrize("kind", KINDS)
def test_page_describes_the_model_without_external_resources(kind):
    model = get_fitted_model(kind)
    page = PageParser(model.describe().html)
    assert {kind, ESCAPED_NAME, "ordered category", f"{model.feature_importances_[0]:.3f}"} <= set(page.texts)
    assert page.tags.count("details") == np.count_nonzero(model._predictors_.trees[0].n_children)
    assert {"script", "link", "img", "b"}.isdisjoint(page.tags)
    assert {"src", "href"}.isdisjoint(page.attributes)
    assert "url(" not in model.describe()._repr_html_()


def test_page_collapses_in_a_browser(tmp_path):
    forest = fit_kind("RandomForestClassifier", n_estimators=30, oob_score=True)
    (path := tmp_path / "page.html").write_text(
        forest.describe(tree=2).html
        + """<script>
        const tags = [...document.querySelectorAll(".tag")];
        const shown = () => tags.filter(tag => tag.checkVisibility()).length;
        const before = shown();
        document.querySelector("summary").click();
        const fetched = performance.getEntriesByType("resource").length;
        document.title = `${before} nodes, then ${shown()}; ${fetched} fetched`;
        </script>""",
        "utf-8",
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * IS_ROOT
    command = [
        find_program("chromium"),
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.run(
        [*command, path.as_uri()], capture_output=True, check=True, timeout=90
    ).stdout.decode()
    expected = {"7 nodes, then 1; 0 fetched", ESCAPED_NAME, "Tree 2 of 30", f"{forest.oob_score_:.3f}"}
    assert expected <= set(PageParser(dom).texts)


def test_deep_tree():
    model = make_deep_model()[0]
    assert export_graphviz(model, filled=True).count(" -> ") == 6000
    assert "deeper splits are not shown" in model.describe().html


@pytest.mark.parametrize(
    "name",
    [
        "export_text",
        "export_dict",
        "export_rules",
        "export_graphviz",
        "plot_tree",
        "export_sql",
        "to_onnx",
        "to_sklearn",
    ],
)
def test_multi_output_models_and_forests_are_rejected(name):
    model = copy(get_fitted_model("DecisionTreeRegressor"))
    model.n_outputs_ = 2
    with pytest.raises(ValueError, match="has 2 outputs"):
        getattr(xptree, name)(model)
    if name not in ("export_sql", "to_onnx", "to_sklearn"):
        with pytest.raises(TypeError, match="one of its estimators_"):
            getattr(xptree, name)(get_fitted_model("RandomForestRegressor"))


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("plot_tree", "matplotlib.pyplot", "plot"),
        ("to_onnx", "onnx", "onnx"),
        ("to_treelite", "treelite.model_builder", "treelite"),
    ],
)
def test_missing_dependency_error_names_the_extra(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"xptree\[{extra}\]"):
        getattr(xptree, name)(STUMP)


def test_importing_the_package_loads_no_optional_library():
    code = "import sys, xptree; assert not {'matplotlib', 'onnx', 'treelite', 'numba'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_small_weights_do_not_round_to_zero():
    model = xptree.DecisionTreeClassifier(kernels="portable").fit([[0], [1]], [0, 1], [2e-6, 3e-6])
    assert "value = [2e-06, 3e-06]" in xptree.export_graphviz(model)


def test_fill_colors(ax):
    model = xptree.DecisionTreeClassifier().fit([[0], [1]], ["a", "b"])
    dot = export_graphviz(model, filled=True, fill_colors=["red", (0, 0, 1)])
    assert dot.index('fillcolor="#ff0000"') < dot.index('fillcolor="#0000ff"')
    boxes = plot_tree(model, filled=True, fill_colors=["red", "blue"], ax=ax)
    assert boxes[2].get_bbox_patch().get_facecolor() == (0, 0, 1, 1)
    with pytest.raises(ValueError, match="each of the 2 classes"):
        export_graphviz(model, filled=True, fill_colors=["red"])


def test_class_counts(ax):
    assert r"samples = 6\nno: 3 (50.0%)\nyes: 3 (50.0%)\nclass = no" in export_graphviz(
        STUMP, class_counts=True
    )
    boxes = plot_tree(
        STUMP, class_counts=True, proportion=True, impurity=False, class_names=["n", "y"], ax=ax
    )
    assert [box.get_text() for box in boxes[1:]] == [
        "samples = 66.7%\nn: 75.0%\ny: 25.0%\nclass = n",
        "samples = 33.3%\ny: 100.0%\nclass = y",
    ]


def test_class_counts_of_many_weighted_classes():
    model = xptree.DecisionTreeClassifier(kernels="portable").fit(
        [[0]] * 8, list("abcdefgh"), [1000, 1, 2, *range(3, 8)]
    )
    lines = export_graphviz(model, class_counts=True).split(r"\n")[2:-1]
    assert (len(lines), lines[0], lines[-1]) == (6, "a: weighted 1,000 (97.3%)", "3 more: weighted 6 (0.6%)")


def test_empty_leaf_has_no_class_counts():
    root = make_split(0, {0: 0, 1: 1}, [NO, YES, EMPTY])
    model = MockEstimator().fit(root, [make_column("c", levels=tuple("abc"))], ["no", "yes"], multiway=True)
    assert r"samples = 0\nno: 50.0%\nyes: 50.0%" in export_graphviz(model, class_counts=True)
