"""The class and field names that model files store. Changing one changes the file format.

Parameters and fitted attributes are stored under their Python names.
"""

ESTIMATOR_NAMES = (
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ID3Classifier",
    "C45Classifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
)
TREE_FIELDS = (
    *("feature", "threshold", "n_children", "missing_branch", "n_levels", "levels", "level_branch"),
    *("n_rows", "weight", "value", "impurity"),
)
RECORD_FIELDS = {
    "Schema": ("columns", "named", "labels", "scores", "missing_columns"),
    "CategoryScores": ("column_index", "component", "shrinkage", "values"),
    "Column": (
        *("name", "kind", "reason", "levels", "ordered", "cuts", "zone", "empty"),
        *("level_type", "is_used", "close_splits"),
    ),
    "Bagging": ("keys", "n_rows", "candidates", "n_draws", "target_checksum", "weights"),
    "LeafRows": ("targets", "weights", "ranks", "offsets", "roots"),
    "Bunch": None,
    "Report": None,
    "SavedCriterion": ("name",),
}
"""The fields of each tag, in file order. None marks a dict subclass, which stores its keys."""
