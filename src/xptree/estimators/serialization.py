"""Saving and pickling of estimators."""

import os
import warnings
from typing import Any, Self

from sklearn.utils import Bunch

from xptree.backends.dispatch import PredictorCache
from xptree.criterion import Criterion, SavedCriterion
from xptree.export.report import Report
from xptree.forest.bagging import Bagging
from xptree.forest.quantiles import LeafRows
from xptree.growth.profile import strip_timings
from xptree.storage.archive import FORMAT, check_format, write_archive
from xptree.storage.codec import Codec
from xptree.storage.state import decode_state, encode_state
from xptree.table import Column, Schema
from xptree.table.category_scores import CategoryScores
from xptree.table.read import create_unnamed_schema
from xptree.tree.fitted_model import SupportsFittedModel

RECORDS = dict(Schema=Schema, CategoryScores=CategoryScores, Column=Column, Bagging=Bagging)
RECORDS |= dict(LeafRows=LeafRows, Bunch=Bunch, Report=Report, SavedCriterion=SavedCriterion)
"""The class of each tag in `RECORD_FIELDS`."""
DERIVED_ATTRIBUTES = ("_predictors_", "_tree_view_", "_sub_estimators_", "_is_sub_estimator_")
"""Rebuilt from the trees, so not stored."""
MIN_ABRIDGED_COLUMNS = 1000


class SerializationMixin:
    def save(self: SupportsFittedModel, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file of arrays and JSON, which `xptree.load` reads.

        A file holds no code, so a callable `oob_score` is saved as True and a callable `scoring` as None,
        with a warning, a `Criterion` as its name, and a subclass as its xptree base class. ``fit_profile_``
        and metadata requests are omitted.

        Parameters
        ----------
        path : str or path-like
            The output file. It is replaced atomically.

        Examples
        --------
        See `xptree.load`.
        """
        model = self.__fitted_model__()
        # scikit-learn's settings are private and not fitted. Without timings, equal fits give equal bytes.
        attributes = {
            name: value
            for name, value in _get_attributes(self).items()
            if (name[0] != "_" or name[-1] == "_") and name != "fit_profile_"
        }
        for name, substitute in ("oob_score", True), ("scoring", None):
            if callable(attributes.get(name)):
                message = f"A model file holds no code, so {name} is saved as {substitute}."
                warnings.warn(f"{message} The fitted attributes keep their values.", stacklevel=2)
                attributes[name] = substitute
        if isinstance(attributes.get("criterion"), Criterion):
            attributes["criterion"] = SavedCriterion(model.criterion)
        codec = Codec(RECORDS, [])
        state = {"estimator": get_base_name(self)} | encode_state(attributes, model.trees, codec)
        write_archive(path, state, codec.arrays)

    def __getstate__(self) -> dict[str, Any]:
        attributes, codec = strip_timings(_get_attributes(self)), Codec(RECORDS, [], for_pickle=True)
        if "schema_" in attributes:
            attributes["schema_"] = _abridge_schema(attributes["schema_"])
        trees = vars(self)["_predictors_"].trees if "_predictors_" in vars(self) else ()
        return {"format": FORMAT, "state": encode_state(attributes, trees, codec), "arrays": codec.arrays}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        check_format(pickled["format"], "The pickle")
        attributes, trees = decode_state(pickled["state"], Codec(RECORDS, pickled["arrays"], for_pickle=True))
        if isinstance(attributes.get("schema_"), tuple):
            attributes["schema_"] = create_unnamed_schema(*attributes["schema_"])
        vars(self).update(attributes | ({"_predictors_": PredictorCache(trees)} if trees else {}))

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        vars(other).pop("_is_sub_estimator_", None)
        return other


def get_base_name(estimator: object) -> str:
    """Return the name of the xptree class that `estimator` is, or inherits from."""
    return next(cls.__name__ for cls in type(estimator).__mro__ if cls.__module__.startswith("xptree."))


def _get_attributes(estimator: object) -> dict[str, Any]:
    return {name: value for name, value in vars(estimator).items() if name not in DERIVED_ATTRIBUTES}


def _abridge_schema(schema: Schema) -> Any:
    """Reduce a wide `create_unnamed_schema` to its arguments: boosting pickles hundreds of stumps."""
    arguments = len(schema.columns), schema.columns[0].kind, schema.missing_columns
    is_candidate = arguments[0] >= MIN_ABRIDGED_COLUMNS and not schema.named and schema.columns[0].is_numeric
    return arguments if is_candidate and schema == create_unnamed_schema(*arguments) else schema
