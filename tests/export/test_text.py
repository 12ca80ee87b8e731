"""The text export: scikit-learn's layout, with the original column names and values."""

import numpy as np
import pytest
from sklearn import tree as sklearn_tree
from sklearn.exceptions import NotFittedError

from export.mock_estimator import MockEstimator
from support.random_trees import Node, from_sklearn, make_chain_tree, make_column, make_split
from xptree.export.text import export_text
from xptree.tree import ALL_BRANCHES

LEAVES = [Node([2, 0]), Node([0, 1])]


def get_branch_lines(feature, test, missing=ALL_BRANCHES, leaves=LEAVES, **options):
    model = MockEstimator().fit(make_split(0, test, leaves, missing), [feature], ["no", "yes"])
    return [line.removeprefix("|--- ") for line in export_text(model, **options).splitlines()[::2]]


@pytest.mark.parametrize("kind", [sklearn_tree.DecisionTreeClassifier, sklearn_tree.DecisionTreeRegressor])
@pytest.mark.parametrize("depth", [1, 4, None])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_depth": 0},
        {"max_depth": 2, "spacing": 1, "show_weights": True},
        {"max_depth": 3, "feature_names": np.array(["a", "b", "c"]), "class_names": ["x", "y", "z"]},
    ],
)
def test_rounded_text_matches_scikit_learn_except_for_missing_marks(kind, depth, options):
    rng = np.random.default_rng(0)
    reference = kind(max_depth=depth, random_state=0).fit(rng.normal(size=(200, 3)), rng.integers(0, 3, 200))
    model = MockEstimator().fit(
        from_sklearn(reference), map(make_column, "xyz"), getattr(reference, "classes_", None), False
    )
    text = export_text(model, decimals=3, **options)
    assert text.replace(" (or missing)", "") == sklearn_tree.export_text(reference, decimals=3, **options)


@pytest.mark.parametrize(
    ("threshold", "text"),
    [(50.0, "50"), (0.1 + 0.2, "0.30000000000000004"), (5e-8, "5e-08"), (-np.inf, "-inf"), (1e300, "1e+300")],
)
def test_thresholds_are_exact(threshold, text):
    assert get_branch_lines(make_column("x"), threshold, 1) == [f"x <= {text}", f"x >  {text} (or missing)"]
    assert float(text) == threshold


@pytest.mark.parametrize(
    ("kind", "threshold", "zone", "text"),
    [
        ("integer", np.int64(2**60 + 1), None, "1152921504606846977"),
        ("date", np.datetime64("2020-02-29"), None, "2020-02-29"),
        ("datetime", np.datetime64("2020-02-29T12:00", "ns"), "Asia/Tokyo", "2020-02-29 12:00:00 UTC"),
        ("datetime", np.datetime64(1, "ns"), None, "1970-01-01T00:00:00.000000001"),
        ("duration", np.timedelta64(90_000, "s"), None, "1 day, 1:00:00"),
        ("time", np.timedelta64(3_600, "s"), None, "01:00:00"),
    ],
)
def test_int64_and_temporal_thresholds_show_original_values(kind, threshold, zone, text):
    feature = make_column("t", kind, cuts=np.array([threshold]), zone=zone)
    assert get_branch_lines(feature, 0.5, decimals=1) == [f"t <= {text}", f"t >  {text}"]


def test_booleans_ordered_categories_and_missing_values():
    assert get_branch_lines(make_column("paid", "boolean"), 0.5, 0) == [
        "paid = False (or missing)",
        "paid = True",
    ]
    size = make_column("size", levels=("S", "M", "L"), ordered=True)
    assert get_branch_lines(size, 1.5, 0) == ["size <= M (or missing)", "size >  M"]
    assert get_branch_lines(make_column("x"), np.inf, 1) == ["x is not missing", "x is missing"]


def test_subsets_mark_the_branch_of_unlisted_categories():
    feature = make_column("c", levels=("a", "b,c", "d"))
    assert get_branch_lines(feature, {0: 0, 1: 0, 2: 1}, 1) == ["c in {a, 'b,c'}", "c = d (or missing)"]
    assert get_branch_lines(feature, {0: 1, 2: 0}, 0) == ["c = d (or other, or missing)", "c = a"]
    assert get_branch_lines(feature, {0: 0, 2: 0}, 1) == ["c in {a, d}", "c is missing (or other)"]


def test_multiway_splits_show_every_category_up_to_the_empty_limit():
    leaves = [*LEAVES, Node([0, 0])]
    few, many = (make_column("c", levels=tuple(range(count))) for count in (4, 1000))
    assert get_branch_lines(few, {1: 0, 3: 1}, leaves=leaves) == ["c = 0", "c = 1", "c = 2", "c = 3"]
    merged = "c in {0, 2, 4, 5, 6, 7, 8, 9, 10, 11, ... 988 more}"
    assert get_branch_lines(many, {1: 0, 3: 1}, leaves=leaves) == ["c = 1", "c = 3", merged]


def test_control_characters_are_escaped():
    feature = make_column("a\n|--- b", levels=("x\u2028y", "纹理\x1b[2J"))
    text = export_text(MockEstimator().fit(make_split(0, {0: 0, 1: 1}, LEAVES), [feature], ["no\r", "是"]))
    assert text.splitlines() == [
        r"|--- 'a\n|--- b' = 'x\u2028y'",
        r"|   |--- class: 'no\r'",
        r"|--- 'a\n|--- b' = '纹理\x1b[2J'",
        r"|   |--- class: 是",
    ]


@pytest.mark.parametrize(
    ("means", "texts"),
    [
        ((1 / 3, 2.0), ["0.333333", "2"]),
        ((0.0, 1e-9), ["0", "1e-09"]),
        ((0.0, 12345678.9), ["0", "12345679"]),
        ((1e12, 1e12 + 0.5), ["1000000000000", "1000000000000.5"]),
    ],
)
def test_means_are_distinguishable_at_any_scale(means, texts):
    model = MockEstimator().fit(
        make_split(0, 0.5, [Node([1], mean=mean) for mean in means], 0), [make_column("x")]
    )
    assert export_text(model).splitlines()[1::2] == [f"|   |--- value: [{text}]" for text in texts]


def test_single_leaf_and_deep_tree():
    assert (
        export_text(MockEstimator().fit(Node([1, 2]), [make_column("x")], [False, True]))
        == "|--- class: True\n"
    )
    deep = MockEstimator().fit(make_chain_tree(3000, run=1)[0], [make_column("x")], [0, 1])
    assert export_text(deep, max_depth=None, spacing=1).count("\n") == 2 * 3000 + 3001
    assert export_text(deep).endswith("truncated branch of depth 2990\n")


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("feature_names", ["a", "b"], ValueError),
        ("feature_names", "a", TypeError),
        ("class_names", ["a"], ValueError),
        ("max_depth", -1, ValueError),
        ("spacing", 0, ValueError),
        ("decimals", 1.5, ValueError),
    ],
)
def test_errors_name_the_invalid_argument(argument, value, error):
    with pytest.raises(error, match=argument):
        get_branch_lines(make_column("x"), 0.5, **{argument: value})


def test_unfitted_and_foreign_models_are_rejected():
    with pytest.raises(NotFittedError):
        export_text(MockEstimator())
    with pytest.raises(TypeError, match="fitted by xptree"):
        export_text(sklearn_tree.DecisionTreeClassifier().fit([[0], [1]], [0, 1]))


@pytest.mark.parametrize(
    ("root_branches", "missing_branch", "has_other"),
    [
        ({0: 0, 1: 0, 2: 1, 3: 1}, 0, False),
        ({0: 0, 1: 0, 2: 1}, 1, False),
        ({0: 0, 1: 0, 2: 1}, 0, True),
        ({0: 0, 1: 0, 2: 0, 3: 1}, 1, True),
    ],
)
def test_other_is_shown_only_if_an_unlisted_category_reaches_the_split(
    root_branches, missing_branch, has_other
):
    leaf = Node([1, 1])
    root = make_split(0, root_branches, [make_split(0, {0: 0, 1: 1}, [leaf, leaf], 0), leaf], missing_branch)
    model = MockEstimator().fit(root, [make_column("c", levels=tuple("abcd"))], [0, 1])
    suffix = "(or other, or missing)" if has_other else "(or missing)"
    assert export_text(model).splitlines()[1] == f"|   |--- c = a {suffix}"
