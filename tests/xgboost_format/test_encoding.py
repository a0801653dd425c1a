"""The encoders and the decoder that work on all trees at once, against plain ones."""

import json

import numpy as np
import pytest

from gpuboost.xgboost_format.json_text import encode_json
from gpuboost.xgboost_format.tree_table import Column, TreeTable
from gpuboost.xgboost_format.ubjson import decode_ubjson, encode_ubjson


def make_table():
    columns = {
        "first": Column(np.arange(5, dtype=np.float32), np.array([0, 2, 2, 5])),
        "none": Column(np.empty(0, np.int64), np.zeros(4, np.int64)),
        "last": Column(np.array([-1, 4095, 4096, 2**31 - 1], np.int32), np.array([0, 0, 4, 4])),
    }
    return TreeTable(columns, [{"name": "}"}, {"name": "b"}, {"name": "}"}])


def plain(trees):
    return json.loads(json.dumps(list(trees), default=np.ndarray.tolist))


def test_every_kind_of_float_is_written_with_nine_digits():
    anywhere = np.random.default_rng(0).integers(0, 0x7F800000, 40_000, np.uint32).view(np.float32)
    powers = np.array([float(f"1e{exponent}") for exponent in range(-45, 39)], np.float32)
    near_powers = [np.nextafter(powers, np.float32(side)) for side in (0, np.inf)]
    ends = np.array([0, np.finfo(np.float32).max, 2**-14], np.float32)
    sizes = np.concatenate([anywhere, powers, *near_powers, ends])
    values = np.concatenate([sizes, -sizes])

    text = encode_json(TreeTable({"x": Column(values, np.array([0, len(values)]))}, [{}]))

    assert json.loads(text, parse_float=str)[0]["x"] == [f"{value:.8e}" for value in values.tolist()]


@pytest.mark.parametrize("block", [1, 3, 100])
def test_a_table_is_encoded_as_its_list_of_trees(block, monkeypatch):
    table = make_table()
    monkeypatch.setattr("gpuboost.xgboost_format.json_text.BLOCK", block)

    assert json.loads(encode_json({"trees": table})) == {"trees": plain(table)}
    assert encode_ubjson(table) == encode_ubjson(list(table))


def test_reordered_trees_are_numbered_anew():
    trees = plain(make_table())

    assert plain(make_table().take([2, 0, 1])) == [trees[old] | {"id": new} for new, old in enumerate([2, 0, 1])]


@pytest.mark.parametrize("change", [dict, lambda tree: dict(reversed(tree.items())), lambda tree: tree | {"more": 1}])
@pytest.mark.parametrize("index", [0, 2])
def test_trees_are_decoded_whether_or_not_they_have_one_layout(change, index):
    trees = list(make_table())
    trees[index] = change(trees[index])

    decoded = decode_ubjson(encode_ubjson({"trees": trees, "next": 7}))

    assert isinstance(decoded["trees"], TreeTable) == (change is dict)
    assert (plain(decoded["trees"]), decoded["next"]) == (plain(trees), 7)


def test_trees_that_are_cut_short_are_refused():
    content = encode_ubjson({"trees": make_table()})

    for stop in range(len(content)):
        with pytest.raises(ValueError, match="truncated or corrupt"):
            decode_ubjson(content[:stop])
