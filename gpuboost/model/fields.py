"""Encodes and decodes the parts of a model file that JSON has no type for. Decoding also checks them."""

import base64
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.trees.forest import CategorySet

NOT_FINITE = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}
CLASS_TYPES = re.compile(r"[OSU]|bool|(u?int|float)\d+|(datetime|timedelta)64\[\w+\]")
MAX_CLASS_CHARACTERS = 1 << 25


def require(condition: Any, complaint: str) -> None:
    """Raise `ValueError(complaint)` unless the condition holds."""
    if not condition:
        raise ValueError(complaint)


def decode_vector(values: Any, dtype: Any, name: str) -> np.ndarray:
    """Return a JSON list of numbers as an array. `name` is what an error calls it."""
    if isinstance(values, np.ndarray):  # from `parse_with_arrays`
        narrowed = values.astype(dtype, copy=False)
        require(narrowed is values or (narrowed == values).all(), f"{name} holds a number that is out of range")
        return narrowed
    kinds = {int} if np.dtype(dtype).kind == "i" else {int, float}
    require(isinstance(values, list) and set(map(type, values)) <= kinds, f"{name} is not a list of numbers")
    return np.array(values, dtype)


def encode_reals(values: Any) -> list[float | str]:
    """Return floats as a JSON list, with the text "inf", "-inf" or "nan" for those that are not finite."""
    array = np.asarray(values, np.float64)
    encoded = array.tolist()
    for index in np.flatnonzero(~np.isfinite(array)):
        encoded[index] = str(encoded[index])
    return encoded


def decode_reals(values: Any, name: str) -> list[float]:
    require(isinstance(values, list | np.ndarray), f"{name} is not a list of numbers")
    numbers = [NOT_FINITE.get(value, value) for value in values] if isinstance(values, list) else values
    return decode_vector(numbers, np.float64, name).tolist()


def encode_matrix(values: np.ndarray) -> str:
    """Return a matrix as base64 of little-endian float64, row by row. Digits would be twice as long, and far slower."""
    return base64.b64encode(np.ascontiguousarray(values, "<f8").reshape(-1).data).decode()


def decode_matrix(text: Any, shape: tuple[int, int], name: str) -> np.ndarray:
    require(isinstance(text, str), f"{name} is not text")
    content = base64.b64decode(text, validate=True)
    require(len(content) == 8 * math.prod(shape), f"{name} does not have {shape[0]} by {shape[1]} numbers")
    return np.frombuffer(content, "<f8").reshape(shape).astype(np.float64)


def encode_sets(sets: Sequence[CategorySet]) -> list[dict[str, Any]]:
    """Return category sets as JSON objects, with their bits in base64."""
    return [{"bits": base64.b64encode(bits).decode(), "out_of_fold": is_out_of_fold} for bits, is_out_of_fold in sets]


def decode_sets(encoded: Any) -> tuple[CategorySet, ...]:
    require(isinstance(encoded, list), "sets is not a list")
    require(all(isinstance(entry["out_of_fold"], bool) for entry in encoded), "out_of_fold is neither true nor false")
    return tuple(CategorySet(base64.b64decode(entry["bits"], validate=True), entry["out_of_fold"]) for entry in encoded)


def encode_history(history: dict[str, Any]) -> dict[str, Any]:
    return _convert_history(history, encode_reals)


def decode_history(encoded: dict[str, Any]) -> dict[str, Any]:
    best = encoded["best_iteration"]
    require(best is None or (type(best) is int and best >= 0), "best_iteration is not a round")
    return _convert_history(encoded, lambda scores: decode_reals(scores, "a score in history"))


def _convert_history(history: dict[str, Any], convert: Any) -> dict[str, Any]:
    """Copy a history, with `convert` applied to each list of scores."""
    evals = {
        name: {metric: convert(scores) for metric, scores in curves.items()}
        for name, curves in history["evals"].items()
    }
    best_score = None if history["best_score"] is None else convert([history["best_score"]])[0]
    return {"evals": evals, "best_iteration": history["best_iteration"], "best_score": best_score}


def encode_classes(classes: np.ndarray) -> dict[str, Any]:
    """Return a classifier's classes as a JSON object with their dtype and values."""
    kind = classes.dtype.kind
    if kind == "O":
        values = [label.item() if isinstance(label, np.generic) else label for label in classes]
        if not all(isinstance(label, str | int | float) for label in values):
            raise TypeError(f"Classes such as {values[0]!r} cannot be saved. Use text, numbers or NumPy times.")
    elif kind == "S":
        values = np.char.decode(classes, "latin-1").tolist()
    else:
        values = (classes.astype(np.int64) if kind in "mM" else classes).tolist()
    return {"dtype": kind if kind in "OSU" else classes.dtype.name, "values": values}


def decode_classes(encoded: dict[str, Any]) -> np.ndarray:
    """Undo `encode_classes`, and check that the classes are ascending and survive the round trip."""
    name = encoded["dtype"]
    values = encoded["values"]
    require(CLASS_TYPES.fullmatch(name), "classes has an unknown dtype")
    is_plain = isinstance(values, list) and all(isinstance(label, str | int | float) for label in values)
    require(is_plain, "a class is neither text nor a number")
    if name in ("S", "U"):  # NumPy pads each to the longest
        require(len(values) * max(map(len, values), default=0) <= MAX_CLASS_CHARACTERS, "classes is too large")
    with np.errstate(over="ignore"):
        classes = np.char.encode(np.array(values, "U"), "latin-1") if name == "S" else np.array(values, name)
    require(encode_classes(classes) == encoded, "classes does not fit its dtype")
    require((classes[:-1] < classes[1:]).all(), "classes are not distinct and ascending")
    return classes
