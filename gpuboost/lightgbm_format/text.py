"""LightGBM's text format, parsed into its sections. Nothing in the text is trusted.

A file has a header and a block for each tree, all of `key=value` lines. Then come the feature importances, the training
parameters as `[key: value]` lines and, if Python wrote it, the categories of the training frame as JSON.
"""

import json
import re
from typing import Any, NamedTuple

import numpy as np

from gpuboost.model.fields import require

FIRST_LINE = re.compile(r"\ufeff?tree\r?\n")
VERSIONS = ("v2", "v3", "v4")
FOREIGN = "it is not in the text format that LightGBM's save_model writes"

type Fields = dict[str, str]


class Document(NamedTuple):
    """The sections of a LightGBM model file, each as its keys and unparsed values."""

    header: Fields
    trees: list[Fields]
    parameters: Fields  # empty in old files
    category_lists: list[list[Any]] | None  # for each pandas category column in turn, its categories by code


def parse(text: str) -> Document:
    """Split a model's text into its sections, and check that none is cut short."""
    require(FIRST_LINE.match(text), FOREIGN if text.strip() else "it is empty")
    body, end, tail = text.replace("\r\n", "\n").partition("\nend of trees\n")
    require(end, "it is truncated: its trees do not end")
    header, *trees = map(_read_fields, body.split("\nTree="))
    require(header["version"] in VERSIONS, f"it has the unknown version {header['version']}")
    if "tree_sizes" in header:
        require(len(header["tree_sizes"].split()) == len(trees), "tree_sizes does not match its trees")
    require(
        "\nparameters:\n" not in tail or "\nend of parameters" in tail, "it is truncated: its parameters do not end"
    )
    parameters = dict(re.findall(r"^\[(\w+): (.*)\]$", tail, re.MULTILINE))
    return Document(header, trees, parameters, _read_category_lists(tail))


def _read_fields(block: str) -> Fields:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _read_category_lists(tail: str) -> list[list[Any]] | None:
    """Read the JSON after `pandas_categorical:` at the end of a file, or return None if there is none."""
    _, found, encoded = tail.partition("\npandas_categorical:")
    try:
        lists = json.loads(encoded) if found else None
    except json.JSONDecodeError as error:
        raise ValueError(f"its pandas_categorical is truncated or corrupt: {error}") from error
    is_lists = isinstance(lists, list) and all(isinstance(categories, list) for categories in lists)
    require(lists is None or is_lists, "its pandas_categorical is not a list of lists")
    return lists


def read_numbers(trees: list[Fields], key: str, dtype: type, counts: np.ndarray) -> np.ndarray:
    """Read one field of all the trees into one array. Tree t must have `counts[t]` numbers; with 0 it is skipped."""
    parts: list[np.ndarray] = [np.empty(0, dtype)]
    for index in np.flatnonzero(counts).tolist():
        try:
            numbers: np.ndarray = np.fromstring(trees[index][key], dtype, sep=" ")
        except ValueError:
            raise ValueError(f"the {key} of tree {index} is not a list of numbers") from None
        require(len(numbers) == counts[index], f"the {key} of tree {index} has the wrong length")
        parts.append(numbers)
    return np.concatenate(parts)
