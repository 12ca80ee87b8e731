"""The bins of a discretizer as SQL expressions."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from xptree.export.conditions import Condition
from xptree.export.export_model import resolve_column_names
from xptree.export.shipping.sql_columns import ColumnReader
from xptree.export.shipping.sql_literals import write_double, write_name, write_value
from xptree.export.shipping.sql_predicates import write_predicate
from xptree.table import Schema


class FittedBins(NamedTuple):
    schema: Schema
    conditions: Sequence[list[Condition]]
    """Per column, tests in order. The `child` of the first one that a value passes is its bin."""
    outputs: Sequence[list[Any]]
    """Per column, the output of each bin, with the missing bin last."""


@runtime_checkable
class SupportsFittedBins(Protocol):
    def __fitted_bins__(self) -> FittedBins: ...


def write_bins(bins: FittedBins, feature_names: Any, dialect: str) -> str:
    names, expressions = resolve_column_names(bins.schema, feature_names), []
    for feature, column in enumerate(bins.schema.columns):
        reader = ColumnReader(bins.schema, names, dialect)
        outputs = [_write_output(output, dialect) for output in bins.outputs[feature]]
        cases = "".join(
            f"WHEN {write_predicate(condition, column, reader.read_column(feature), dialect)} "
            f"THEN {outputs[condition.child]} "
            for condition in bins.conditions[feature]
            if outputs[condition.child] != outputs[-1] or condition.relation != "in"
        )
        expression = reader.wrap_expression(f"CASE {cases}ELSE {outputs[-1]} END") if cases else outputs[-1]
        expressions.append(f"{expression} AS {write_name(names[feature], dialect)}")
    return ", ".join(expressions)


def _write_output(output: Any, dialect: str) -> str:
    if output is None or output != output:
        return "NULL"
    return write_double(output) if isinstance(output, float) else write_value(output, dialect)
