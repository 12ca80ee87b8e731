"""Every public parameter, argument and fitted attribute has a numpydoc entry."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import xptree
from xptree.estimators.docstrings import parse_entries, parse_sections
from xptree.estimators.tree_view import TreeView

API_PAGE = runpy.run_path(str(Path(__file__).parents[2] / "ci" / "api_page.py"))
ESTIMATORS = list(API_PAGE["ESTIMATORS"].values())
FUNCTIONS = {
    xptree.impurity,
    xptree.split_scores,
    xptree.load,
    *filter(inspect.isfunction, API_PAGE["OPERATIONS"].values()),
} | {method for owner in [*ESTIMATORS, TreeView] for method in API_PAGE["get_methods"](owner).values()}


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_each_parameter_has_an_entry_with_its_default(estimator_class):
    entries = parse_entries(estimator_class.__doc__, "Parameters")
    defaults = estimator_class().get_params()
    assert entries.keys() == defaults.keys()
    for name, entry in entries.items():
        header, _, description = entry.partition("\n")
        assert header.endswith(f", default={defaults[name]!r}")
        assert description.strip()


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_documented_attributes_are_the_fitted_attributes(estimator_class):
    model = estimator_class(kernels="portable")
    options = {"ccp_alpha": "cv"} if hasattr(estimator_class, "tree_") else {}
    if hasattr(estimator_class, "estimators_"):
        options = {"n_estimators": 20, "bootstrap": True, "oob_score": True, "random_state": 0}
    model.set_params(**options).fit([[row] for row in range(10)], [0] * 5 + [1] * 5)
    fitted = {name for name in dir(model) if name[0] != "_" and name[-1] == "_"}
    entries = parse_entries(estimator_class.__doc__, "Attributes")
    assert entries.keys() == fitted | {"feature_names_in_"}
    assert all(entry.partition("\n")[2].strip() for entry in entries.values())


@pytest.mark.parametrize(
    "function", sorted(FUNCTIONS, key=lambda function: function.__qualname__), ids=lambda f: f.__qualname__
)
def test_arguments_and_result_are_documented(function):
    signature = inspect.signature(function)
    documented = {
        name for names in parse_entries(function.__doc__, "Parameters") for name in names.split(", ")
    }
    assert documented == signature.parameters.keys() - {"self"}
    assert signature.return_annotation is None or "Returns" in parse_sections(function.__doc__)[1]


def test_docstring_and_error_message_show_the_same_constraint():
    constraint = "{'sqrt', 'log2'}, int >= 1, float in (0, 1] or None"
    assert f"max_features : {constraint}, default='sqrt'\n" in xptree.RandomForestClassifier.__doc__
    with pytest.raises(ValueError, match="max_features") as raised:
        xptree.RandomForestClassifier(max_features=0).fit([[0], [1]], [0, 1])
    assert constraint in str(raised.value)


def test_import_and_validation_work_without_docstrings():
    program = "import xptree; xptree.DecisionTreeClassifier(max_depth=0).fit([[0], [1]], [0, 1])"
    result = subprocess.run([sys.executable, "-OO", "-c", program], capture_output=True, text=True)
    assert "ParameterError: The 'max_depth' parameter" in result.stderr


def test_api_page_is_up_to_date():
    page = API_PAGE["PAGE"].read_text(encoding="utf-8")
    assert page == API_PAGE["render_page"](), "docs/api.md is stale: run python ci/api_page.py"
