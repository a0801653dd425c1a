"""Encodes a document as the JSON that XGBoost reads: every float has a point, and no text has a \\u escape.

The trees' numbers are formatted by array operations, in the *cells* of `gpuboost.model.json_numbers`.
"""

import itertools
import json
from typing import Any

import numpy as np

from gpuboost.model.json_numbers import FOUR_DIGITS, format_integers
from gpuboost.xgboost_format.tree_table import Column, TreeTable

BLOCK = 1 << 14  # values of a column to format at once, so that the temporary arrays stay in the cache
LEAST_EXPONENT, MOST_EXPONENT = -45, 38  # of float32, in base 10
SCALES = np.array([float(f"1e{8 - exponent}") for exponent in range(LEAST_EXPONENT, MOST_EXPONENT + 1)])
# The cell of a float is four of these words, such as ",-1." "2345" "6789" "e+03".
FIRST_DIGITS = np.array([b",%b%d." % (sign, digit) for sign in (b"\0", b"-") for digit in range(10)]).view(np.uint32)
EXPONENTS = np.array([b"e%+03d" % exponent for exponent in range(LEAST_EXPONENT, MOST_EXPONENT + 1)]).view(np.uint32)

_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=np.ndarray.tolist).encode


def encode_json(value: Any) -> bytes:
    """Encode nested dicts, with a `TreeTable` and whatever else JSON has a type for among their values."""
    parts: list[Any] = []
    _write(value, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[Any]) -> None:
    if isinstance(value, TreeTable):
        _write_trees(value, parts)
    elif isinstance(value, dict) and value:
        for index, (key, item) in enumerate(value.items()):
            parts += b"," if index else b"{", _dump(key).encode(), b":"
            _write(item, parts)
        parts.append(b"}")
    else:
        parts.append(_dump(value).encode())


def _write_trees(trees: TreeTable, parts: list[Any]) -> None:
    """Append the list of trees, a block of them at a time."""
    starts = np.max([offsets[:-1] for _, offsets in trees.columns.values()], axis=0)
    firsts = np.flatnonzero(np.diff(starts // BLOCK, prepend=-1)).tolist()
    parts.append(b"[")
    parts += (
        _encode_block(trees.between(first, stop), first) for first, stop in itertools.pairwise([*firsts, len(trees)])
    )
    parts.append(b"]")


def _encode_block(trees: TreeTable, first_id: int) -> bytes:
    ids = range(first_id, first_id + len(trees))
    pieces: list[Any] = [[b",{" if tree else b"{" for tree in ids]]  # each has an item for every tree
    for name, numbers in zip(trees.columns, trees.encode_columns(_cells), strict=True):
        pieces += itertools.repeat(b'"%b":[' % name.encode()), numbers, itertools.repeat(b"],")
    params = trees.encode_params(lambda params: _dump(params).encode())
    pieces.append([b'"id":%d,"tree_param":%b}' % pair for pair in zip(ids, params, strict=True)])
    return b"".join(itertools.chain.from_iterable(zip(*pieces, strict=False))).translate(None, b"\0")


def _cells(column: Column) -> np.ndarray:
    """Return a row of bytes for each value. The first of each tree has no comma."""
    values, offsets = column
    cells = _format_floats(values) if values.dtype.kind == "f" else format_integers(values)
    cells = cells.view(np.uint8).reshape(len(values), -1)
    cells[offsets[offsets < len(values)], 0] = 0
    return cells


def _format_floats(values: np.ndarray) -> np.ndarray:
    """Return the cells of finite float32 numbers, as "%.8e" writes them. Nine digits always bring one back exactly."""
    sizes = np.abs(values, dtype=np.float64)
    # The nudge moves a number that rounds up to a power of ten to the next exponent.
    exponents = (np.log10((sizes + (sizes == 0)) * (1 + 5e-10)) - LEAST_EXPONENT).astype(np.intp)
    digits = np.rint(sizes * SCALES.take(exponents)).astype(np.intp)
    upper = digits // 10_000
    first = upper // 10_000
    cells = np.empty((len(values), 4), np.uint32)
    cells[:, 0] = FIRST_DIGITS.take(first + 10 * np.signbit(values))
    cells[:, 1] = FOUR_DIGITS.take(upper - 10_000 * first)
    cells[:, 2] = FOUR_DIGITS.take(digits - 10_000 * upper)
    cells[:, 3] = EXPONENTS.take(exponents)
    return cells
