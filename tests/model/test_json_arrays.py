"""The parser that reads long lists of numbers straight into arrays."""

import json

import numpy as np
import pytest

from gpuboost import Booster
from gpuboost.model.json_arrays import parse_with_arrays
from tests.support.helpers import fit, make_table

DTYPES = {"whole": np.int64, "real": np.float64}
WHOLE = list(range(-3, 60))
REAL = [*np.random.default_rng(0).normal(size=50).tolist(), 5e-324, -0.0, 1]


def compact(document):
    return json.dumps(document, separators=(",", ":")).encode()


def test_only_long_lists_of_the_named_keys_become_arrays():
    text = compact({"whole": WHOLE}).decode()
    others = {"other": WHOLE, "text": text, "short": {"whole": [1]}, "odd": "\ud800"}

    parsed = parse_with_arrays(compact({"whole": WHOLE, "trees": [{"real": REAL}]} | others), DTYPES, 0)

    assert parsed.pop("whole").tolist() == WHOLE
    assert parsed.pop("trees")[0]["real"].tobytes() == np.array(REAL).tobytes()
    assert parsed == others


@pytest.mark.parametrize("odd", [np.inf, "inf", "]", True, None, 0.5, [1], 10**30])
def test_a_list_with_anything_else_in_it_stays_a_list(odd):
    document = {"whole": [*WHOLE, odd, 1]}

    assert parse_with_arrays(compact(document), DTYPES, 0) == document


def test_content_that_is_cut_short_is_refused():
    content = compact({"whole": WHOLE, "trees": [{"whole": WHOLE}]})

    for stop in range(len(content)):
        with pytest.raises(ValueError, match="truncated or corrupt"):
            parse_with_arrays(content[:stop], DTYPES, 0)


def test_a_file_that_counts_as_large_loads_the_same_and_is_checked(monkeypatch, tmp_path):
    path, again, exported = (tmp_path / name for name in ("model.json", "again.json", "exported.json"))
    booster = fit(*make_table(500, 3, missing=0.1), n_estimators=5)
    booster.save_model(path)
    booster.save_xgboost(exported)
    imported = Booster.from_xgboost(exported).model.forest.nodes
    for name in ("model.file.LARGE_JSON", "xgboost_format.documents.LARGE_JSON"):
        monkeypatch.setattr(f"gpuboost.{name}", 0)
    monkeypatch.setattr("gpuboost.model.file.BLOCK_NODES", 50)

    booster.save_xgboost(again)
    assert again.read_bytes() == exported.read_bytes()
    Booster.load(path).save_model(again)

    assert again.read_bytes() == path.read_bytes()
    assert Booster.from_xgboost(exported).model.forest.nodes.tobytes() == imported.tobytes()
    for last_left, cause in [(2**32 - 1, "left holds a number that is out of range"), (1, "children are out of order")]:
        again.write_bytes(path.read_bytes().replace(b'-1],"default_left"', b'%d],"default_left"' % last_left))
        with pytest.raises(ValueError, match=cause):
            Booster.load(again)
