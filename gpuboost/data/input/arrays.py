"""Reads arrays and lists of rows as a matrix of numbers and category codes.

Frames and records are read with the same parts: each column becomes a `Column`, and `stack_columns` joins them.
"""

from collections.abc import Iterable, Set
from typing import Any

import numpy as np

from gpuboost.backends.casting import copy_exactly
from gpuboost.data.input.categories import Categories, read_categories, read_objects
from gpuboost.data.input.names import Names
from gpuboost.data.input.quantities import any_wide, has_wide_values, is_wide_integer, read_times, warn_of_merges
from gpuboost.data.input.schema import Schema, find_marked
from gpuboost.data.input.times import kind_of
from gpuboost.data.input.traits import PLAIN, Column, Trait, Traits
from gpuboost.utils.arrays import Array, as_array, as_numbers, device_of, float_type, namespace, to_host

type Fields = tuple[Array, Names | None, Categories | None, Traits]  # of a `Table`


def read_array(X: Any, schema: Schema | None, marked: Any) -> Fields:
    """Read an array or nested lists as the fields of a `Table`.

    Columns of Python objects are read as in a frame. Whatever is not a matrix is left for the caller to refuse.
    """
    array = as_array(X)
    if array.ndim != 2:
        return array, None, None, {}
    if isinstance(X, list | tuple) and _may_be_coerced(array):
        array = np.array([list(row) for row in X], object)
    if array.dtype.kind in "OmM" or is_wide_integer(array.dtype):
        declared = find_declared(schema, marked, None, array.shape[1])
        with device_of(array):
            if array.dtype.kind in "OmM" or needs_exact_categories(array, declared):
                columns = (
                    read_array_column(array[:, index], f"column {index}", index in declared)
                    for index in range(array.shape[1])
                )
                return stack_columns(columns, len(array), None)
            if has_wide_values(array):
                for index in range(array.shape[1]):
                    warn_of_merges(array[:, index], array[:, index].astype(np.float64), f"column {index}")
    if array.dtype.kind in "UT":
        raise ValueError(
            f"X must hold numbers, not text ({array.dtype}). Pass X.astype(float) if the text spells numbers. To read "
            "it as categories, pass a data frame or X.astype(object)."
        )
    return as_numbers(array, "X"), None, None, {}


def read_array_column(values: Array, name: str, is_declared: bool) -> Column:
    if values.dtype.kind == "O":
        return read_objects(values.tolist(), name, is_declared)
    if values.dtype.kind in "mM":
        return Column(read_times(values, name), None, Trait(kind_of(values.dtype.type)))
    return read_numbers(values, name, is_declared)


def _may_be_coerced(array: np.ndarray) -> bool:
    """Return whether NumPy may have changed values when it gave all entries of a list one type.

    Numbers may have turned into text or durations, or been rounded.
    """
    return array.dtype.kind in "Um" or (array.dtype == np.float64 and has_wide_values(array))


def stack_columns(columns: Iterable[Column], n_rows: int, names: Names | None) -> Fields:
    """Copy columns into one column-major matrix, whose float type holds them all."""
    parts = list(columns)
    if not parts:
        return np.empty((n_rows, 0)), None, None, {}
    categories = [part.categories for part in parts]
    traits = {feature: part.trait for feature, part in enumerate(parts) if part.trait != PLAIN}
    dtype = np.result_type(*map(float_type, {part.values.dtype for part in parts}))
    values = namespace(parts[0].values).empty((n_rows, len(parts)), dtype, "F")
    while parts:  # so that each column's copy is freed as the matrix is filled
        column = parts.pop().values
        copy_exactly(values[:, len(parts)], column)
    return values, names, categories if any(known is not None for known in categories) else None, traits


def find_declared(schema: Schema | None, marked: Any, names: Names | None, width: int) -> Set[int]:
    """Return the features that are categorical whatever they hold, as far as that can change how they are read."""
    known = schema.exact_features if schema is not None and len(schema.categories) == width else frozenset()
    return known if marked is None else known | find_marked(marked, names, width)


def needs_exact_categories(values: Array, declared: Set[int]) -> bool:
    return any(any_wide(values[:, feature]) for feature in declared)


def read_numbers(values: Array, name: str, is_declared: bool) -> Column:
    """Return an array of numbers as it is, unless it holds categories that float64 would round."""
    if is_declared and is_wide_integer(values.dtype) and any_wide(values):
        found, indices = namespace(values).unique(values, return_inverse=True)
        return read_categories(indices, to_host(found).tolist(), True, name)
    return Column(warn_if_wide(values, name))


def warn_if_wide(values: Array, name: str) -> Array:
    """Return the values, with a warning if they are integers that float64 cannot tell apart."""
    if is_wide_integer(values.dtype) and has_wide_values(values):
        warn_of_merges(values, values.astype(np.float64), name)
    return values
