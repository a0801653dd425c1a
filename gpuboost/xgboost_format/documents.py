"""Reads and writes XGBoost's model document.

In memory it is a dict whose lists of numbers may be NumPy arrays, and whose list of trees may be a `TreeTable`.
"""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.model.fields import require
from gpuboost.model.file import explaining_damage
from gpuboost.model.json_arrays import parse_with_arrays
from gpuboost.utils.files import write_atomically
from gpuboost.xgboost_format.json_text import encode_json
from gpuboost.xgboost_format.ubjson import decode_ubjson, encode_ubjson

type Document = dict[str, Any]

FOREIGN = "it is not an XGBoost model in JSON or UBJSON"
OLD_FORMAT = re.compile(rb"binf|CONFIG-offset:|.{136,200}(gbtree|gblinear|dart)", re.DOTALL)
RESAVE = "load it with XGBoost and call save_model('model.json')"
INTEGER_LISTS = (
    "left_children",
    "right_children",
    "parents",
    "split_indices",
    "split_type",
    "default_left",
    "categories",
)
REAL_LISTS = ("base_weights", "leaf_weights", "loss_changes", "split_conditions", "sum_hessian")
NODE_LISTS = dict.fromkeys(INTEGER_LISTS, np.int64) | dict.fromkeys(REAL_LISTS, np.float64)
LARGE_JSON = 1 << 18  # bytes; a smaller file is parsed in the time that importing simdjson takes


def encode_document(document: Document, raw_format: str = "ubj") -> bytes:
    """Return the document as the bytes of a "ubj" or "json" file."""
    if raw_format not in ("json", "ubj"):
        raise ValueError(f"The format must be 'json' or 'ubj', not {raw_format!r}.")
    return encode_ubjson(document) if raw_format == "ubj" else encode_json(document)


def write_document(document: Document, path: str | os.PathLike[str]) -> None:
    """Write the document as JSON if the name ends in .json, and else as UBJSON, as XGBoost does."""
    write_atomically(path, encode_document(document, "json" if Path(path).suffix.lower() == ".json" else "ubj"))


def read_document(source: str | os.PathLike[str] | bytes | bytearray) -> Document:
    """Parse a file or its content, in either format whatever its name. Anything else raises `ValueError`."""
    if isinstance(source, bytes | bytearray):
        content = bytes(source)
        name = "the XGBoost model"
    else:
        content = Path(source).read_bytes()
        name = f"the XGBoost model {os.fspath(source)!r}"
    with explaining_damage(name):
        document = _parse(content.removeprefix(codecs.BOM_UTF8))
        require(document.get("format") != "gpuboost", "it is a gpuboost model, which Booster.load reads")
        require("learner" in document, FOREIGN)
        return document


def _parse(content: bytes) -> Document:
    """Parse JSON or UBJSON, or say what else the content seems to be."""
    require(content, "it is empty")
    if re.match(rb"\{[iUIlL#]", content):
        return decode_ubjson(content)
    if re.match(rb'\s*\{\s*["}]', content):
        return parse_with_arrays(content, NODE_LISTS, LARGE_JSON)
    require(not re.match(rb"\x80[\x02-\x05].{0,40}xgboost", content, re.DOTALL), f"it is a pickle; {RESAVE}")
    require(not OLD_FORMAT.match(content), f"it is in the old binary format; {RESAVE}, in version 3.0 or older")
    raise ValueError(FOREIGN)
