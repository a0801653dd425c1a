"""Encodes and decodes the derived features of a model file. `Schema.with_derived` checks that they fit together."""

from typing import Any

import numpy as np

from gpuboost.data.derived.features import (
    Arithmetic,
    CategoryCount,
    CategoryPair,
    CategoryTerm,
    Derived,
    NumericTerm,
    Projection,
    Term,
)
from gpuboost.model.fields import decode_reals, decode_vector, encode_reals, require

TERM_NUMBERS = ("center", "weight", "low", "high")


def encode_derived(feature: Derived) -> dict[str, Any]:
    """Return a derived feature as a JSON object."""
    match feature:
        case Arithmetic():
            return {"kind": "arithmetic", **vars(feature)}
        case Projection():
            return {"kind": "projection", "label": feature.label, "terms": list(map(_encode_term, feature.terms))}
        case CategoryCount():
            return {"kind": "count", "feature": feature.feature, "counts": feature.counts.tolist()}
        case CategoryPair():
            key_codes = feature.key_codes and [codes.tolist() for codes in feature.key_codes]
            return {"kind": "pair", **vars(feature), "keys": feature.keys.tolist(), "key_codes": key_codes}


def _encode_term(term: Term) -> dict[str, Any]:
    if isinstance(term, CategoryTerm):
        return {"feature": term.feature, "values": term.values.tolist()}
    numbers = encode_reals([getattr(term, name) for name in TERM_NUMBERS])
    return {"feature": term.feature, **dict(zip(TERM_NUMBERS, numbers, strict=True))}


def decode_derived(entry: Any) -> Derived:
    """Undo `encode_derived`."""
    require(isinstance(entry, dict), "a derived feature is not an object")
    match entry["kind"]:
        case "arithmetic":
            require(isinstance(entry["operator"], str), "a derived feature's operator is not text")
            return Arithmetic(entry["operator"], *_indices(entry, "left", "right"), *_numbers(entry, "factor"))
        case "projection":
            require(isinstance(entry["terms"], list), "a derived feature's terms are not a list")
            return Projection(entry["label"], list(map(_decode_term, entry["terms"])))
        case "count":
            (feature,) = _indices(entry, "feature")
            return CategoryCount(feature, decode_vector(entry["counts"], np.float64, "counts"))
        case "pair":
            left, right = _indices(entry, "left", "right")
            keys = decode_vector(entry["keys"], np.int64, "keys")
            if entry["key_codes"] is None:
                return CategoryPair(left, right, keys)
            require(isinstance(entry["key_codes"], list) and len(entry["key_codes"]) == 2, "key_codes is not two lists")
            left_codes, right_codes = (decode_vector(codes, np.int64, "key_codes") for codes in entry["key_codes"])
            return CategoryPair(left, right, keys, (left_codes, right_codes))
    raise ValueError(f"a derived feature has the unknown kind {entry['kind']!r}")


def _decode_term(entry: Any) -> Term:
    require(isinstance(entry, dict), "a derived feature's term is not an object")
    (feature,) = _indices(entry, "feature")
    if "values" in entry:
        return CategoryTerm(feature, decode_vector(entry["values"], np.float64, "a term's values"))
    return NumericTerm(feature, *_numbers(entry, *TERM_NUMBERS))


def _indices(entry: dict[str, Any], *keys: str) -> list[int]:
    require(all(type(entry[key]) is int for key in keys), "a derived feature's source is not an index")
    return [entry[key] for key in keys]


def _numbers(entry: dict[str, Any], *keys: str) -> list[float]:
    return decode_reals([entry[key] for key in keys], f"a derived feature's [{', '.join(keys)}]")
