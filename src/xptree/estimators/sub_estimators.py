"""A forest as a sequence of estimators, one for each of its trees."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NoReturn, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xptree.backends.dispatch import PredictorCache
from xptree.estimators.base import ENSEMBLE_ATTRIBUTES
from xptree.estimators.single_tree import SingleTree
from xptree.growth.schemas import are_compatible, drop_unused_data, merge_schemas
from xptree.table import Schema

DATA_ATTRIBUTES = "n_features_in_", "feature_names_in_", "n_outputs_", "classes_", "n_classes_"
SHARED_ATTRIBUTES = *DATA_ATTRIBUTES, "device_", "max_features_"


class ReadOnlyList(list[Any]):
    """Rejects in-place changes, which would not reach the forest's predictors."""

    def _reject_change(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("estimators_ cannot be changed in place. Assign a new list to it.")

    append = extend = insert = pop = remove = clear = sort = reverse = _reject_change
    __setitem__ = __delitem__ = __imul__ = _reject_change

    def __iadd__(self, others: Iterable[Any]) -> Any:  # type: ignore[misc]
        return [*self, *others]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class SubEstimatorsMixin:
    _tree_class: ClassVar[type]
    _predictors_: PredictorCache

    @property
    def estimator(self) -> Any:
        """An unfitted tree with default parameters, which scikit-learn expects of an ensemble."""
        return self._tree_class()

    @property
    def estimator_(self) -> Any:
        """estimator: An unfitted tree with the forest's parameters."""
        check_is_fitted(self)
        return self._tree_class(**self._get_tree_parameters())

    @property
    def estimators_(self) -> list[Any]:
        """list of estimators: The fitted trees, created on first access. They share the forest's arrays.

        Assign a list to select trees, or to add those of a forest with the same columns and classes.
        This discards the out-of-bag results and the quantile data.
        """
        check_is_fitted(self)
        state = vars(self)
        if "_sub_estimators_" not in state:
            parameters, trees, schema = self._get_tree_parameters(), self._predictors_.trees, state["schema_"]
            shared = {name: state[name] for name in SHARED_ATTRIBUTES if name in state}
            shared["ccp_alpha_"] = float(state["ccp_alpha"])
            members = ReadOnlyList(self._tree_class(**parameters) for _ in trees)
            for member, tree in zip(members, trees, strict=True):
                vars(member).update(shared, _predictors_=PredictorCache([tree]))
                vars(member).update(schema_=drop_unused_data(schema, [tree]), _is_sub_estimator_=True)
            state["_sub_estimators_"] = members
        return cast(ReadOnlyList, state["_sub_estimators_"])

    @estimators_.setter
    def estimators_(self, members: Iterable[Any]) -> None:
        check_is_fitted(self)
        members = list(members)
        if not members or not all(isinstance(tree, SingleTree) and not tree._multiway for tree in members):
            raise TypeError("estimators_ must be one or more of xptree's CART trees.")
        for member in members:
            check_is_fitted(member)
            check_compatible(vars(self), vars(member), "A tree in estimators_")
        schema, trees = merge_schemas([(member.schema_, [member._tree]) for member in members])
        state = {name: value for name, value in vars(self).items() if name not in ENSEMBLE_ATTRIBUTES}
        self.__dict__ = state | {"schema_": schema, "_predictors_": PredictorCache(trees), "_baggings_": []}

    def _get_tree_parameters(self) -> dict[str, Any]:
        state = vars(self)
        parameters = {name: state[name] for name in vars(self._tree_class()) if name in state}
        if isinstance(state.get("class_weight"), str):
            parameters["class_weight"] = "balanced"
        return parameters

    def __len__(self) -> int:
        check_is_fitted(self)
        return len(self._predictors_.trees)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Any:
        return iter(self.estimators_)


def check_compatible(first: Mapping[str, Any], other: Mapping[str, Any], context: str) -> None:
    """Raise unless the trees of two sets of fitted attributes can be averaged."""
    schemas: list[Schema] = [first["schema_"], other["schema_"]]
    if schemas[0] is not schemas[1]:
        old, new = (schema.columns for schema in schemas)
        labels = {schema.labels for schema in schemas} - {None}
        if len(old) != len(new) or len(labels) > 1 or not all(map(are_compatible, old, new)):
            raise ValueError(f"{context} needs an X with the columns, kinds and categories of the first fit.")
    if first["n_outputs_"] != other["n_outputs_"]:
        raise ValueError(f"{context} needs a y with the {first['n_outputs_']} output(s) of the first fit.")
    classes = first.get("classes_"), other.get("classes_")
    outputs = [labels if isinstance(labels, list) else [labels] for labels in classes]
    if not all(map(np.array_equal, *outputs)):
        raise ValueError(f"{context} needs a y with the classes of the first fit.")
