"""Derived features as nodes of the graph, in the order of operations that gives `compute`'s bits."""

from collections.abc import Callable

import numpy as np

from gpuboost.data.derived.features import Arithmetic, CategoryPair, Derived, NumericTerm, Term
from gpuboost.data.input.categories import Categories
from gpuboost.onnx_format.graph import Graph
from gpuboost.onnx_format.sets import FIRST_CODE

OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}

# Returns a feature's value of shape (n_rows,): float64 numbers, or int64 codes that start at FIRST_CODE and end with
# one for missing and unseen categories.
type ColumnOf = Callable[[int], str]


def add_derived(graph: Graph, feature: Derived, column_of: ColumnOf, categories: Categories) -> str:
    """Add the nodes that compute a derived feature, and return its value in the form of `ColumnOf`."""
    if isinstance(feature, CategoryPair):
        return _add_pair(graph, feature, column_of, categories)
    if isinstance(feature, Arithmetic):
        right = column_of(feature.right)
        scaled = right if feature.factor == 1 else graph.add("Mul", right, np.array(feature.factor))
        result = graph.add(OPERATORS[feature.operator], column_of(feature.left), scaled)
    else:
        result, *others = (_add_term(graph, term, column_of(term.feature)) for term in feature.terms)
        for term in others:
            result = graph.add("Add", result, term)
    is_finite = graph.add("Less", graph.add("Abs", result), np.array(np.inf))
    return graph.add("Where", is_finite, result, np.array(np.nan))


def _add_term(graph: Graph, term: Term, column: str) -> str:
    if not isinstance(term, NumericTerm):
        return _look_up(graph, np.append(term.values, 0.0), column)
    clipped = graph.add("Clip", column, np.array(term.low), np.array(term.high))
    value = graph.add("Mul", graph.add("Sub", clipped, np.array(term.center)), np.array(term.weight))
    return graph.add("Where", graph.add("IsNaN", column), np.array(0.0), value)


def _add_pair(graph: Graph, pair: CategoryPair, column_of: ColumnOf, categories: Categories) -> str:
    left, right = pair.codes_in_keys(categories)
    parts = _look_up(graph, left * (right[-1] + 1), column_of(pair.left)), _look_up(graph, right, column_of(pair.right))
    return graph.add(
        "LabelEncoder",
        graph.add("Add", *parts),
        keys_tensor=pair.keys,
        values_tensor=FIRST_CODE + np.arange(len(pair.keys), dtype=np.int64),
        default_tensor=np.array([FIRST_CODE + len(pair.keys)], np.int64),
    )


def _look_up(graph: Graph, table: np.ndarray, codes: str) -> str:
    """Return each row's entry in a table that has one for each category, and then one for a missing value."""
    return graph.add("Gather", np.pad(table, (FIRST_CODE, 0)), codes)
