"""A tree or forest as one SQL expression."""

from collections.abc import Iterable
from itertools import batched
from typing import Any, NamedTuple

from xptree.export.conditions import Conditions
from xptree.export.export_model import ExportModel, create_export_model
from xptree.export.shipping.sql_bins import SupportsFittedBins, write_bins
from xptree.export.shipping.sql_columns import ColumnReader
from xptree.export.shipping.sql_literals import DIALECTS, write_double, write_value
from xptree.export.shipping.sql_predicates import write_not_missing, write_predicate
from xptree.tree import LEAF, Tree

TERMS_PER_SUM = 200
"""A chain of additions counts toward the expression depth, which SQLite and DuckDB limit to 1,000."""
MAX_NESTING = {"standard": 60, "sqlite": 60, "duckdb": 200, "postgresql": 200}
"""Open parentheses and operators in fractional routing. Before 3.46, SQLite's parser stack holds 100."""


def export_sql(
    model: Any,
    dialect: str = "standard",
    *,
    probability_of: Any = None,
    feature_names: Iterable[Any] | None = None,
) -> str:
    """Return one SQL expression that predicts as a fitted tree or forest does.

    The expression parses the numbers, dates and times that `fit` parsed from text. NULL, NaN and unseen
    categories take the same branches as in the model. For a `TreeDiscretizer`, the result is a
    comma-separated list of expressions that equal the columns of ``transform``, under the columns' names.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest or discretizer.
    dialect : {"standard", "sqlite", "duckdb", "postgresql"}, default="standard"
        The default runs in all three. The others are shorter, and the last two add durations.
    probability_of : label, default=None
        Return this class's probability instead of the prediction.
    feature_names : list, default=None
        The column names in the database. By default as in `export_text`.

    Returns
    -------
    str
        The expression, for use in a SELECT list.

    Raises
    ------
    ValueError
        If the dialect cannot express the model.

    Examples
    --------
    >>> import sqlite3
    >>> from xptree import DecisionTreeClassifier, export_sql
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [3.0]], ["low", "high", "high"])
    >>> expression = export_sql(model, "sqlite", feature_names=["dose"])
    >>> print(expression)
    CASE WHEN `dose` <= CAST(1.5e0 AS DOUBLE PRECISION) THEN 'low' ELSE 'high' END
    >>> sqlite3.connect(":memory:").execute(f"SELECT {expression} FROM (SELECT 2.5 AS dose)").fetchall()
    [('high',)]
    """
    if dialect not in DIALECTS:
        raise ValueError(f"dialect must be one of {DIALECTS}, got {dialect!r}.")
    if isinstance(model, SupportsFittedBins):
        if probability_of is not None:
            raise ValueError(f"probability_of={probability_of!r} needs a classifier, not a discretizer.")
        return write_bins(model.__fitted_bins__(), feature_names, dialect)
    fitted = create_export_model(model, feature_names, allow_forest=True)
    reader = ColumnReader(fitted.schema, fitted.column_names, dialect)
    return reader.wrap_expression(_write_prediction(fitted, reader, probability_of))


def _write_prediction(model: ExportModel, reader: ColumnReader, probability_of: Any) -> str:
    classes = model.class_names
    writers = [_TreeWriter(tree, reader) for tree in model.trees]
    if probability_of is not None:
        return _write_mean(writers, model.find_class(probability_of))
    if classes is None:
        return _write_mean(writers, 0)
    labels = [write_value(label, reader.dialect) for label in classes]
    if len(labels) == 1:
        return labels[0]
    if len(writers) == 1 and not model.tree.has_fractional_routing:
        return writers[0].write_case(model.predict_nodes(labels))
    return _write_argmax(labels, [_write_mean(writers, code) for code in range(len(labels))])


def _write_mean(writers: list["_TreeWriter"], output: int) -> str:
    terms = [writer.write_output(output) for writer in writers]
    return terms[0] if len(terms) == 1 else f"({_write_sum(terms)} / {len(terms)})"


def _write_sum(terms: list[str]) -> str:
    sums = ["(" + " + ".join(batch) + ")" for batch in batched(terms, TERMS_PER_SUM)]
    return sums[0] if len(sums) == 1 else _write_sum(sums)


def _write_argmax(labels: list[str], scores: list[str]) -> str:
    """A subquery names each score, so that it is written once. The first class wins a tie."""
    names = [f'"xptree score {code}"' for code in range(len(labels))]
    cases = "".join(
        f"WHEN {' AND '.join(f'{name} >= {other}' for other in names[code + 1 :])} THEN {labels[code]} "
        for code, name in enumerate(names[:-1])
    )
    columns = ", ".join(f"{score} AS {name}" for score, name in zip(scores, names, strict=True))
    # LIMIT stops planners from inlining each score into every comparison.
    return f"(SELECT CASE {cases}ELSE {labels[-1]} END FROM (SELECT {columns} LIMIT 1) AS scores)"


class _Split(NamedTuple):
    tests: dict[int, str]
    """By child, a predicate that is true for its rows, and false or NULL for others."""
    not_missing: str | None
    """The predicate for non-missing values, if missing ones are routed fractionally."""
    missing_child: int | None


class _TreeWriter:
    def __init__(self, tree: Tree, reader: ColumnReader) -> None:
        self._tree, self._reader, self._conditions = tree, reader, Conditions(tree, reader.schema)
        nodes = [node for node, feature in enumerate(self._conditions.features) if feature != LEAF]
        # Children precede their parent in this dict.
        self._splits = {node: self._write_split(node) for node in reversed(nodes)}

    def write_output(self, output: int) -> str:
        """Return the expression for one column of `Tree.value`."""
        values = self._tree.value[:, output].tolist()
        if self._tree.has_fractional_routing:
            return self._write_fractional(values)
        leaves = {node: write_double(value) for node, value in enumerate(values) if node not in self._splits}
        return self.write_case(leaves)

    def write_case(self, results: Any) -> str:
        """Return the expression for ``results[leaf]``.

        The most nested branch of a split continues its parent's CASE, so nesting is at most log2(leaves).
        """
        chains, nesting = dict[int, list[str]](), dict[int, int]()

        def close_case(node: int) -> str:
            return f"CASE {' '.join(chains.pop(node)[::-1])} END" if node in chains else str(results[node])

        for node, split in self._splits.items():
            last = max(split.tests, key=lambda child: (nesting.get(child, 0), child == split.missing_child))
            chains[node] = chains.pop(last) if last in chains else [f"ELSE {results[last]}"]
            others = [child for child in reversed(split.tests) if child != last]
            chains[node] += [f"WHEN {split.tests[child]} THEN {close_case(child)}" for child in others]
            nesting[node] = max(nesting.get(last, 0), 1 + max(nesting.get(child, 0) for child in others))
        return close_case(0)

    def _write_fractional(self, values: list[float]) -> str:
        """Return the sum of leaf `values`, weighted by the row's fraction in each leaf."""
        weights, sums, nesting = self._tree.weight.tolist(), dict[int, str](), dict[int, int]()
        for node, split in self._splits.items():
            ratios = {child: weights[child] / weights[node] for child in split.tests}
            # The deepest child goes first: only the first term has no pending operator on the parser stack.
            internal = sorted(filter(sums.__contains__, split.tests), key=nesting.__getitem__, reverse=True)
            leaves = {child: values[child] for child in split.tests if child not in sums and values[child]}
            terms = [f"{sums.pop(child)} * {_write_term(split, {child: 1.0}, ratios)}" for child in internal]
            if leaves or not terms:
                terms.append(_write_term(split, leaves, ratios))
            sums[node] = _write_sum(terms)
            depths = (nesting[child] + (4 if index else 1) for index, child in enumerate(internal))
            nesting[node] = max(depths, default=1)
        if nesting[0] > (limit := MAX_NESTING[self._reader.dialect]):
            raise ValueError(
                "This tree routes missing values fractionally, which nests its SQL too deeply for the "
                f"{self._reader.dialect} dialect: depth {nesting[0]}, limit {limit}. Reduce max_depth."
            )
        return sums[0]

    def _write_split(self, node: int) -> _Split:
        reader, feature = self._reader, self._conditions.features[node]
        branches = self._conditions.get_branches(node, max_empty=0)
        context = reader.schema.features[feature], reader.read_column(feature), reader.dialect
        missing_child = next((branch.child for branch in branches if branch.takes_missing), None)
        tested = [branch for branch in branches if not (branch.takes_missing or branch.is_missing_only)]
        tests = {branch.child: write_predicate(branch, *context) for branch in tested}
        if missing_child is None:
            return _Split(tests, write_not_missing(*context), None)
        if len(tested) > 1:
            categories = tuple(category for branch in tested for category in branch.operand)
            union = write_predicate(tested[0]._replace(operand=categories), *context)
        else:
            union = tests[tested[0].child]
        return _Split(tests | {missing_child: f"({union}) IS NOT TRUE"}, None, missing_child)


def _write_term(split: _Split, values: dict[int, float], ratios: dict[int, float]) -> str:
    """Return ``values[child]`` of the row's child, or 0; for a fractional row, their weighted sum."""
    if not values:
        return write_double(0.0)
    cases = "".join(f"WHEN {split.tests[child]} THEN {write_double(values[child])} " for child in values)
    if split.not_missing is None:
        return f"CASE {cases}ELSE 0 END"
    mean = sum(ratios[child] * values[child] for child in values)
    return f"CASE {cases}WHEN {split.not_missing} THEN 0 ELSE {write_double(mean)} END"
