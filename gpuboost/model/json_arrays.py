"""Parses JSON whose bulk is long lists of numbers. simdjson reads those into arrays, with no Python object for each.

The rest is left to Python's parser, which also takes what strict JSON lacks: XGBoost writes NaN, for one.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

LONG_LIST = 100  # bytes
# A quote after a letter is not escaped, so this is never within a text.
NUMBERS_START = re.compile(rb'"([a-z_]+)":\[(?=[-\d])')
KEY = "gpuboost array number"  # of the object that stands for an array while the rest is parsed


def parse_with_arrays(content: bytes, dtypes: Mapping[str, Any], least_size: int) -> Any:
    """Parse JSON, and return the long lists of some keys as NumPy arrays.

    `dtypes` has int64 or float64 for each such key. A list that holds anything else stays a list, and so do all
    if the content is shorter than `least_size`.
    """
    try:
        return _parse(content, dtypes) if len(content) >= least_size else json.loads(content, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is truncated or corrupt: {error.msg}") from error


def _parse(content: bytes, dtypes: Mapping[str, Any]) -> Any:
    import simdjson

    parser: Any = simdjson.Parser()
    arrays = []
    pieces: list[bytes] = []
    copied = position = 0
    while (match := NUMBERS_START.search(content, position)) and (stop := content.find(b"]", match.end()) + 1):
        start, position = match.end() - 1, stop
        dtype = dtypes.get(match[1].decode())
        if dtype is None or stop - start < LONG_LIST:
            continue
        try:
            numbers = parser.parse(memoryview(content)[start:stop]).as_buffer(of_type="i" if dtype == np.int64 else "d")
        except (TypeError, ValueError):
            continue
        arrays.append(np.frombuffer(numbers, dtype))
        pieces += content[copied:start], b'{"%b":%d}' % (KEY.encode(), len(arrays) - 1)
        copied = stop
    pieces.append(content[copied:])
    return json.loads(
        b"".join(pieces), strict=False, object_hook=lambda found: arrays[found[KEY]] if KEY in found else found
    )
