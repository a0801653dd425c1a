"""The graph's inputs, and the float64 matrix that the trees read."""

from collections import Counter

import numpy as np

from gpuboost.data.input.categories import is_text, match_categories
from gpuboost.data.input.names import given_names
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.times import NUMBER
from gpuboost.data.input.traits import PLAIN
from gpuboost.onnx_format.derived import add_derived
from gpuboost.onnx_format.graph import Graph, check_text
from gpuboost.onnx_format.sets import FIRST_CODE, Lookup

MATRIX_NAME = "X"
FLOAT64 = np.dtype(np.float64)
TEXT = np.dtype(object)


def check_names(names: list[str]) -> None:
    """Refuse column names that cannot name an input."""
    check_text(names, "the column name")
    for name, count in Counter(names).items():
        if not name or count > 1:
            raise ValueError(f"ONNX needs distinct column names that are not empty, unlike {name!r}. Rename it.")


def add_features(graph: Graph, schema: Schema, dtype: np.dtype, used: np.ndarray, lookups: list[Lookup]) -> str:
    """Add an input for each column, or one matrix if the columns have no names and are floats of one type.

    Returns
    -------
    A float64 value of shape (n_rows, len(used) + the lookups' columns)
        The features in `used`, with codes in place of categories, and then the columns of each lookup's table.
    """
    names = schema.inputs.shown_names
    types = [_input_type(schema, feature, dtype, name) for feature, name in enumerate(names)]
    matrix = None
    if not given_names(schema.names) and len(set(types)) == 1 and types[0].kind == "f":
        matrix = graph.cast(graph.add_input(graph.new_name(MATRIX_NAME), types[0], (len(names),)), np.float64)
    else:
        for name, input_type in zip(names, types, strict=True):
            graph.add_input(name, input_type)

    found: dict[int, str] = {}  # the numbers or codes of each feature so far

    def read_column(feature: int) -> str:
        if matrix is not None:
            return graph.column_of(matrix, feature)
        return graph.cast(names[feature], np.float64) if types[feature] == np.float32 else names[feature]

    def read_categories(feature: int) -> str:
        column = read_column(feature)
        if not (schema.traits or {}).get(feature, PLAIN).takes_codes:
            return column
        is_negative = graph.add("Less", column, np.array(0.0))
        return graph.add("Where", is_negative, graph.add("Ceil", column), graph.add("Floor", column))

    def column_of(feature: int) -> str:
        if feature not in found:
            found[feature] = read_column(feature)
        return found[feature]

    needed = schema.with_sources(used.tolist())
    if matrix is not None and all(feature < len(names) and schema.categories[feature] is None for feature in needed):
        return matrix if len(used) == len(names) else graph.add("Gather", matrix, used.astype(np.int64), axis=1)
    for feature in needed:
        if (derived := schema.derivation(feature)) is not None:
            found[feature] = add_derived(graph, derived, column_of, schema.categories)
        elif (categories := schema.categories[feature]) is not None:
            found[feature] = _add_codes(graph, read_categories(feature), categories, types[feature], names[feature])
    columns = [
        graph.as_column(
            column_of(feature) if schema.categories[feature] is None else graph.cast(found[feature], np.float64)
        )
        for feature in used.tolist()
    ]
    columns += [graph.cast(graph.add("Gather", table, found[feature]), np.float64) for feature, table in lookups]
    return graph.add("Concat", *columns, axis=1)


def _input_type(schema: Schema, feature: int, dtype: np.dtype, name: str) -> np.dtype:
    """Return the type of a column's input: `dtype`, unless that would lose what the column holds."""
    categories = schema.categories[feature]
    if schema.kind(feature) != NUMBER:
        return FLOAT64
    if categories is None:
        return dtype
    if is_text(categories):
        return TEXT
    if categories.dtype != object:
        with np.errstate(over="ignore"):
            return dtype if (categories.astype(dtype) == categories).all() else FLOAT64
    for integers in (np.iinfo(np.int64), np.iinfo(np.uint64)):
        if integers.min <= categories[0] and categories[-1] <= integers.max:
            return integers.dtype
    raise ValueError(f"ONNX has no integer type that holds the IDs in column {name!r}. Fit on them as text.")


def _add_codes(graph: Graph, column: str, categories: np.ndarray, input_type: np.dtype, name: str) -> str:
    """Map a column to int64 codes. The code after the last category's stands for missing and unseen values."""
    keys = categories
    codes = np.arange(len(categories))
    if input_type == TEXT:
        check_text(categories, f"column {name!r}, with its category")
        # Version 0.1.0 spelt a whole number among text as "1.0", which "1" matches too.
        keys = np.array(sorted({*categories, *(text.removesuffix(".0") for text in categories)}), object)
        codes = match_categories(keys, categories)
    elif input_type == np.uint64:  # LabelEncoder lacks this type, and the cast keeps the bits
        column = graph.cast(column, np.int64)
        keys = categories.astype(np.uint64).view(np.int64)
    elif input_type == np.int64:
        keys = categories.astype(np.int64)
    if not len(keys):  # LabelEncoder needs a key
        keys = np.array([""], TEXT) if input_type == TEXT else np.zeros(1)
        codes = np.array([-1])
    unseen = len(categories)
    return graph.add(
        "LabelEncoder",
        column,
        keys_tensor=keys,
        values_tensor=FIRST_CODE + np.where(codes < 0, unseen, codes).astype(np.int64),
        default_tensor=np.array([FIRST_CODE + unseen], np.int64),
    )
