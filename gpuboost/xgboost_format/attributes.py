"""Keeps what XGBoost's document has no place for in an attribute, so that an exported model comes back whole."""

import contextlib
import dataclasses
import json
from typing import Any

import numpy as np

from gpuboost.data.input.names import given_names
from gpuboost.model.fields import decode_classes, encode_classes
from gpuboost.model.model import Model
from gpuboost.model.schema_fields import decode_names, decode_traits, encode_traits

ATTRIBUTE = "gpuboost"


def write_extras(model: Model) -> dict[str, str]:
    """Return the attribute for names that are not text, times, category orders, and classes other than 0, 1, ..."""
    schema = model.schema
    classes = model.classes
    extras = dict[str, Any]()
    if schema.names and not schema.text_names:
        extras["names"] = schema.names
    if schema.traits:
        extras["traits"] = encode_traits(schema.traits)
    if classes is not None and (classes.dtype != np.int64 or not np.array_equal(classes, np.arange(len(classes)))):
        with contextlib.suppress(TypeError):  # no file holds such classes
            extras["classes"] = encode_classes(classes)
    return {ATTRIBUTE: json.dumps(extras)} if extras else {}


def restore_extras(model: Model, attributes: dict[str, str]) -> Model:
    """Return the model with whatever `write_extras` put among the attributes."""
    extras = json.loads(attributes.get(ATTRIBUTE, "{}"))
    schema = model.schema
    if "names" in extras:
        named = dataclasses.replace(schema, names=decode_names(extras["names"]))
        if schema.names is None or (given_names(named.names) and named.shown_names == schema.names):  # else renamed
            schema = named
    traits = (decode_traits(extras.get("traits", []), schema.categories) or {}) | (schema.traits or {})
    classes = decode_classes(extras["classes"]) if "classes" in extras and model.classes is not None else model.classes
    return dataclasses.replace(model, schema=dataclasses.replace(schema, traits=traits), classes=classes)
