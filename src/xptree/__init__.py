"""Exact decision trees and forests at histogram speed, fitted directly on raw data frames."""

from xptree import ops
from xptree.criterion import Criterion
from xptree.estimators.cart import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from xptree.estimators.discretizer import TreeDiscretizer
from xptree.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from xptree.estimators.inspection import impurity, split_scores
from xptree.estimators.loading import load
from xptree.estimators.multiway import C45Classifier, ID3Classifier
from xptree.estimators.precompilation import precompile
from xptree.explain import export_rules
from xptree.export.dictionary import export_dict
from xptree.export.plotting.dot import export_graphviz
from xptree.export.plotting.plot import plot_tree
from xptree.export.shipping.onnx_model import to_onnx
from xptree.export.shipping.scikit_learn import to_sklearn
from xptree.export.shipping.sql import export_sql
from xptree.export.shipping.treelite_model import to_treelite
from xptree.export.text import export_text

__version__ = "0.2.0"

__all__ = [
    "C45Classifier",
    "Criterion",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ID3Classifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "TreeDiscretizer",
    "export_dict",
    "export_graphviz",
    "export_rules",
    "export_sql",
    "export_text",
    "impurity",
    "load",
    "ops",
    "plot_tree",
    "precompile",
    "split_scores",
    "to_onnx",
    "to_sklearn",
    "to_treelite",
]
