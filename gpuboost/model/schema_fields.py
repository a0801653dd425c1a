"""Encodes and decodes a `Schema` as keys of a model file. Decoding also checks them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gpuboost.data.input.categories import Categories, is_text, numeric_categories
from gpuboost.data.input.names import Names, plain_name
from gpuboost.data.input.schema import MISSING, ZERO, Schema
from gpuboost.data.input.tables import MAX_FEATURES
from gpuboost.data.input.times import KINDS, NUMBER
from gpuboost.data.input.traits import Trait, Traits
from gpuboost.model.derived_fields import decode_derived, encode_derived
from gpuboost.model.fields import decode_reals, decode_vector, encode_reals, require


def encode_schema(schema: Schema) -> dict[str, Any]:
    """Return the keys of a model file that describe the features."""
    categories = [
        None if known is None else _encode_categories(known.tolist(), is_text(known))
        for known in schema.inputs.categories
    ]
    return {
        "n_features": len(categories),
        "feature_names": schema.names,
        "categories": categories if any(categories) else None,
        "traits": encode_traits(schema.traits),
        "absent": schema.absent,
        "gaps": schema.gaps,
    } | ({"derived": list(map(encode_derived, schema.derived))} if schema.derived else {})


def decode_schema(document: dict[str, Any], version: int, has_derived: bool) -> Schema:
    """Read the schema from a parsed file."""
    inputs = _decode_inputs(document, version)
    if not has_derived:
        return inputs
    require(isinstance(document["derived"], list), "derived is not a list")
    return inputs.with_derived(list(map(decode_derived, document["derived"])))


def _decode_inputs(document: dict[str, Any], version: int) -> Schema:
    """Read the schema of the user's own columns. Version 1 has only names and categories."""
    n_features = document["n_features"]
    require(type(n_features) is int and 0 < n_features <= MAX_FEATURES, "n_features is out of range")
    names = decode_names(document["feature_names"])
    categories = _decode_all_categories(document["categories"], n_features)
    if version == 1:
        require(all(isinstance(name, str) for name in names or ()), "a name is not text")
        return Schema(names, categories, None)
    require(document["absent"] in (None, ZERO, MISSING), f"absent is not null, {ZERO} or {MISSING}")
    gaps = decode_vector(document["gaps"], np.int64, "gaps")
    require(((gaps >= 0) & (gaps < n_features)).all(), "gaps holds a feature that is out of range")
    return Schema(
        names, categories, decode_traits(document["traits"], categories), document["absent"], tuple(gaps.tolist())
    )


def decode_names(encoded: Any) -> Names | None:
    require(isinstance(encoded, list | None), "feature_names is not a list")
    return encoded and list(map(_decode_name, encoded))


def _decode_name(encoded: Any) -> Hashable:
    if isinstance(encoded, list):
        return tuple(map(_decode_name, encoded))
    require(plain_name(encoded) == encoded, "a name is not text, a number or a list of those")
    return encoded


def encode_traits(traits: Traits | None) -> list[dict[str, Any]] | None:
    """Return a JSON object for each feature that has a trait, in the order of the features."""
    if traits is None:
        return None
    return [
        {
            "feature": feature,
            "kind": trait.kind,
            "order": _encode_categories(list(trait.order), isinstance(trait.order[0], str)) if trait.order else None,
            "takes_codes": trait.takes_codes,
        }
        for feature, trait in sorted(traits.items())
    ]


def decode_traits(encoded: Any, categories: Categories) -> Traits | None:
    """Undo `encode_traits`, and check the traits against the features' categories."""
    if encoded is None:
        return None
    require(isinstance(encoded, list), "traits is not a list")
    traits = {}
    for entry in encoded:
        feature = entry["feature"]
        kind = entry["kind"]
        require(type(feature) is int and 0 <= feature < len(categories), "a trait's feature is out of range")
        require(kind in KINDS and (kind == NUMBER or not is_text(categories[feature])), "a trait's kind is wrong")
        order = () if entry["order"] is None else tuple(_decode_categories(entry["order"]).tolist())
        require(len(set(order)) == len(order), "a trait's levels are not distinct")
        require(isinstance(entry["takes_codes"], bool), "takes_codes is neither true nor false")
        traits[feature] = Trait(kind, order, takes_codes=entry["takes_codes"])
    return traits


def _encode_categories(categories: list[Any], are_text: bool) -> dict[str, Any]:
    """Return one feature's categories under the key "text", "integers" (too wide for float64) or "numbers"."""
    if are_text:
        return {"text": categories}
    return (
        {"integers": categories}
        if numeric_categories(categories).dtype == object
        else {"numbers": encode_reals(categories)}
    )


def _decode_categories(entry: dict[str, Any]) -> np.ndarray:
    for key, kind in (("text", str), ("integers", int)):
        if key in entry:
            require(isinstance(entry[key], list) and set(map(type, entry[key])) <= {kind}, f"a category is not {key}")
            return np.array(entry[key], object)
    return np.array(decode_reals(entry["numbers"], "categories"))


def _decode_all_categories(encoded: Any, n_features: int) -> Categories:
    """Decode every feature's categories, and check that they are distinct and ascending."""
    if encoded is None:
        return [None] * n_features
    require(isinstance(encoded, list) and len(encoded) == n_features, "categories does not cover each feature")
    categories = [None if entry is None else _decode_categories(entry) for entry in encoded]
    for known in categories:
        is_sorted = known is None or ((known == known).all() and (known[:-1] < known[1:]).all())
        require(is_sorted, "categories are not distinct and ascending")
    return categories
