"""Converts between categories and XGBoost's integer codes for them.

XGBoost's splits list codes. Since version 3.1, a *container* in the document has the category of each code.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.data.input.categories import check_same_kind, is_text, match_categories, plain_categories, sort_listed
from gpuboost.data.input.frames import as_frame
from gpuboost.data.input.names import given_names, spell
from gpuboost.model.fields import require
from gpuboost.model.model import Model
from gpuboost.xgboost_format.documents import Document

MAX_CODE = 2**24 - 1
MAX_LISTED = 2**16  # the longest run of numbers that a container spells out
INTEGER_TYPES = dict(enumerate(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]), start=9))
Listed = dict[int, np.ndarray]  # by feature, the category of each code: Python text, or integers


def read_listed(source: Any, names: list[str]) -> Listed:
    """Read each feature's categories in the order of their codes, from a data frame or a dict by name or index."""
    if source is None:
        return {}
    if not isinstance(source, Mapping):
        if (frame := as_frame(source)) is None:
            raise TypeError(f"categories must be a data frame or a dict of lists, not {type(source).__name__}.")
        declared = [name for name, dtype in frame.schema.items() if dtype in (nw.Categorical, nw.Enum)]
        is_named = not set(names).isdisjoint(map(spell, frame.columns))
        keys = {name: spell(name) if is_named else frame.columns.index(name) for name in declared}
        source = {
            key: frame.get_column(name).cat.get_categories().to_numpy()
            for name, key in keys.items()
            if key in names or not is_named
        }
    listed = {}
    for key, categories in source.items():
        if key not in (names if isinstance(key, str) else range(len(names))):
            raise ValueError(f"categories names {key!r}, which is not a feature of the model.")
        array = np.asarray(categories, object if any(isinstance(category, str) for category in categories) else None)
        if len(set(array.tolist())) < len(array):
            raise ValueError(f"categories lists a label of {key!r} twice.")
        listed[names.index(key) if isinstance(key, str) else int(key)] = array
    return listed


def assign_codes(model: Model, given: Listed) -> tuple[dict[int, np.ndarray], Listed]:
    """Choose XGBoost's code for each category of the model.

    A column marked by `categorical_features` holds plain numbers, which XGBoost takes for the codes themselves.

    Returns
    -------
    codes : dict of int32 arrays
        For each categorical feature, the code of each of `model.categories`.
    listed : Listed
        What the container should hold. It begins with the `given` categories, in their order.
    """
    names = model.names
    marked = model.params.get("categorical_features")
    marks = {mark if isinstance(mark, int) and mark < len(names) else spell(mark) for mark in marked or ()}
    codes = {}
    listed = {}
    for feature, categories in enumerate(model.categories):
        if categories is None:
            continue
        is_plain = not is_text(categories) and feature not in given and not marks.isdisjoint([feature, names[feature]])
        is_plain |= not len(categories) and feature not in given
        if not is_text(categories):
            _check_numbers(categories, names[feature], is_plain)
        if is_plain:
            codes[feature] = categories.astype(np.int32)
        else:
            listed[feature], codes[feature] = _list_categories(categories, given.get(feature), names[feature])
    if (
        given_names(model.schema.names)
        and not listed
        and all(len(used) > 0 and used[-1] < MAX_LISTED for used in codes.values())
    ):
        # Without these, XGBoost would read a frame's column of a category type by its positions.
        listed = {feature: np.arange(int(used[-1]) + 1) for feature, used in codes.items()}
    return codes, listed


def _check_numbers(categories: np.ndarray, name: str, is_plain: bool) -> None:
    """Refuse numeric categories that XGBoost cannot hold: as codes if `is_plain`, and else in a container."""
    if is_plain:
        lowest, highest = 0, MAX_CODE
    elif categories.dtype == object:
        lowest, highest = -(2**63), 2**63 - 1
    else:
        lowest, highest = -(2**53), 2**53  # float64 holds every integer between these
    if (is_odd := (categories != np.floor(categories)) | (categories < lowest) | (categories > highest)).any():
        raise ValueError(
            f"The feature {name!r} has the category {plain_categories(categories[is_odd])[0]}, but XGBoost needs "
            f"whole numbers from {lowest} to {highest} there. Fit on a data frame with these categories as text."
        )


def _list_categories(categories: np.ndarray, given: np.ndarray | None, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the given categories followed by the model's others, and the code of each of the model's."""
    fitted = categories if is_text(categories) else categories.astype(np.int64)
    if given is None or not len(given):
        return fitted, np.arange(len(fitted), dtype=np.int32)
    known, known_codes = sort_listed(given.tolist(), name)
    if len(categories):
        check_same_kind(known, categories, f"column {name!r}")
    if is_text(known):
        given = known[np.argsort(known_codes)]
    elif given.dtype.kind not in "iu":
        _check_numbers(known, name, False)
        given = given.astype(np.int64)
    codes = np.append(known_codes, -1)[match_categories(categories, known)].astype(np.int32)
    others = fitted[codes < 0]
    codes[codes < 0] = len(given) + np.arange(len(others))
    fits = (others.astype(given.dtype) == others).all()
    return np.concatenate([given, others.astype(given.dtype) if fits else others]), codes


def write_container(listed: Listed, n_features: int) -> Document:
    """Return the document's section "cats", which is empty if nothing is listed."""
    columns = [listed.get(feature, np.empty(0, object)) for feature in range(n_features if listed else 0)]
    return {
        "enc": [_write_categories(categories) for categories in columns],
        "feature_segments": np.cumsum([0, *map(len, columns)] if listed else [], dtype=np.int32),
        "sorted_idx": np.concatenate([np.empty(0, int), *map(_sort_order, columns)]).astype(np.int32),
    }


def _sort_order(categories: np.ndarray) -> np.ndarray:
    """Return the order in which XGBoost searches categories. Before 3.5 it compares text as signed bytes."""
    if is_text(categories):
        categories = np.array([bytes(byte ^ 0x80 for byte in _encode(category)) for category in categories], object)
    return np.argsort(categories)


def _encode(category: str) -> bytes:
    return category.encode(errors="surrogatepass")


def _write_categories(categories: np.ndarray) -> Document:
    """Return one feature's entry of the container: integers with their type, or UTF-8 with offsets."""
    if not is_text(categories):
        number = next(number for number, dtype in INTEGER_TYPES.items() if dtype == categories.dtype)
        return {
            "type": number,
            "values": categories if categories.itemsize == 1 else categories.view(f"i{categories.itemsize}"),
        }
    encoded = list(map(_encode, categories))
    offsets = np.cumsum([0, *map(len, encoded)] if encoded else [], dtype=np.int32)
    text = b"".join(encoded)
    # XGBoost 3.5 has a new key, and sorts it as unsigned bytes. Both orders agree for ASCII; other text it converts.
    newer = {"utf8_bytes": np.frombuffer(text, np.uint8)} if text.isascii() else {}
    return {"offsets": offsets, "values": np.frombuffer(text, np.int8)} | newer


def read_container(container: Document, names: list[str], given: Listed, version: list[int]) -> Listed:
    """Return the categories that a container stores, and the given ones where it lacks them."""
    entries = container.get("enc", [])
    listed = dict(given)
    require(len(entries) in (0, len(names)), "its categories do not cover each feature")
    for feature, entry in enumerate(entries):
        values = np.asarray(entry["utf8_bytes" if "utf8_bytes" in entry else "values"], np.int64)
        if "type" in entry:
            listed[feature] = values.astype(INTEGER_TYPES[entry["type"]])
        elif len(offsets := list(entry["offsets"])) > 1:
            text = values.astype(np.uint8).tobytes()
            require(offsets == sorted(offsets) and offsets[-1] == len(text), "its categories are corrupt")
            if text.isascii() or version >= [3, 4]:
                parts = [text[start:stop] for start, stop in itertools.pairwise(offsets)]
                listed[feature] = np.array([part.decode(errors="surrogatepass") for part in parts], object)
            require(
                feature in listed,
                f"XGBoost before 3.4 cuts short the categories of {names[feature]!r}, which are not ASCII; "
                "pass the training frame to from_xgboost as categories",
            )
    return listed
