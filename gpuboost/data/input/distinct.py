"""Finds a column's distinct values by sorting, on the device where the column lives.

Values are compared by their bits, since CuPy's arithmetic reads denormal float32 numbers as 0.
"""

import itertools

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.utils.arrays import Array, namespace, to_host


def distinct_values(column: Array) -> Array:
    """Return the distinct values of a float column, without NaN, in the order of their bits as integers."""
    xp = namespace(column)
    keys = xp.sort(_keys(column[~xp.isnan(column)]))
    return xp.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]]).view(column.dtype)


def distinct_by_line(lines: Array, backend: Backend) -> list[Array]:
    """Return `distinct_values` of each line of a matrix, by one sort of all lines."""
    xp = backend.xp
    last_key = np.iinfo(f"i{lines.itemsize}").max
    keys = xp.ascontiguousarray(xp.where(xp.isnan(lines), last_key, _keys(lines)))
    backend.sort_rows(keys)
    is_new = keys != last_key
    is_new[:, 1:] &= keys[:, 1:] != keys[:, :-1]
    values = keys[is_new].view(lines.dtype)
    stops = to_host(is_new.sum(axis=1)).cumsum().tolist()
    return [values[start:stop] for start, stop in itertools.pairwise([0, *stops])]


def sorted_categories(column: Array) -> np.ndarray:
    """Return the distinct values as float64 on the host, ascending."""
    return np.sort(to_host(distinct_values(column))).astype(np.float64)


def find_categories(column: Array, categories: np.ndarray) -> Array:
    """Return each value's int32 index among float64 `categories`, or `len(categories)` if it is not one of them."""
    xp = namespace(column)
    with np.errstate(over="ignore"):
        narrowed = categories.astype(column.dtype)
    indices = np.flatnonzero(narrowed == categories)
    known = _keys(narrowed[indices])
    order = np.argsort(known)
    # The last key is a NaN's, and above all others.
    known = xp.asarray(np.append(known[order], known.dtype.type(np.iinfo(known.dtype).max)))
    codes = xp.asarray(np.append(indices[order], len(categories)).astype(np.int32))
    keys = _keys(column)
    places = xp.searchsorted(known, keys)
    return xp.where(known[places] == keys, codes[places], len(categories))


def _keys(values: Array) -> Array:
    """View floats as integers of the same width, which are equal where the floats are."""
    bits = values.view(f"i{values.itemsize}")
    return namespace(values).where(bits == np.iinfo(bits.dtype).min, 0, bits)  # the two zeros are one value
