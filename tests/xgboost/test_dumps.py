import json

import numpy as np
import pytest

from gpuboost import Booster
from gpuboost.xgboost._booster.dumps import dump_trees
from gpuboost.xgboost._booster.inspection import IMPORTANCE_TYPES, score_features, tabulate_trees
from tests.support.helpers import fit, make_table
from tests.support.xgboost_cases import make_frame

LOOKS = {"edge": {"yes_color": "#00FF00"}, "condition_node_params": {"shape": "box"}}
LOOKS |= {"leaf_node_params": {"color": "red", "style": "filled"}, "graph_attrs": {"rankdir": "LR"}}


@pytest.fixture
def pair(xgb):
    """XGBoost's booster with every type of feature, the same as a model, and the rows."""
    X, y = make_frame()
    X["count"], X["flag"] = np.arange(len(X)) % 5, np.arange(len(X)) % 2 == 0
    data = xgb.DMatrix(X, y + X["count"] + 2 * X["flag"], enable_categorical=True)
    source = xgb.train({"max_depth": 5, "nthread": 1}, data, 2)
    assert len(source.get_score()) == 5
    return source, Booster.from_xgboost(source).model, X


@pytest.mark.parametrize("with_stats", [False, True])
@pytest.mark.parametrize("dump_format", ["text", "json", "dot", f"dot:{json.dumps(LOOKS)}"])
def test_dumps_are_those_of_xgboost(xgb, pair, dump_format, with_stats):
    source, model, X = pair

    found = dump_trees(model, dump_format, with_stats, feature_types=source.feature_types, categories=X)

    assert found == source.get_dump(with_stats=with_stats, dump_format=dump_format)


@pytest.mark.parametrize("gamma", [0, 1e9])
@pytest.mark.parametrize("dump_format", ["text", "json", "dot"])
def test_a_feature_map_names_and_types_the_features(xgb, dump_format, gamma, tmp_path):
    fmap = tmp_path / "fmap.txt"
    fmap.write_text("0\tsize\tq\n1\tcount\tint\n2\tis=red\ti\n")
    booster = fit(*make_table(500, 3, missing=0.1), n_estimators=2, max_depth=4, gamma=gamma)

    assert dump_trees(booster.model, dump_format, True, fmap) == booster.to_xgboost().get_dump(fmap, True, dump_format)


def test_bad_requests_are_refused(tmp_path):
    model = fit(*make_table(50, 2), n_estimators=1).model
    (tmp_path / "fmap.txt").write_text("0\tsize\tq\n5\tcount\tint\n")

    with pytest.raises(ValueError, match="Line 2 of fmap"):
        dump_trees(model, fmap=tmp_path / "fmap.txt")
    with pytest.raises(ValueError, match="dump_format"):
        dump_trees(model, "xml")
    with pytest.raises(ValueError, match="importance_type"):
        score_features(model, "split")


@pytest.mark.parametrize("importance_type", IMPORTANCE_TYPES)
def test_importances_are_those_of_xgboost(pair, importance_type):
    source, model, _ = pair

    assert score_features(model, importance_type) == pytest.approx(source.get_score("", importance_type), rel=1e-5)


def test_the_frame_is_that_of_xgboost(xgb):
    X, y = make_frame()
    source = xgb.train({"max_depth": 3, "nthread": 1}, xgb.DMatrix(X, y, enable_categorical=True), 2)
    expected = source.trees_to_dataframe()

    found = tabulate_trees(Booster.from_xgboost(source).model, categories=X)

    for column in ("ID", "Feature", "Yes", "No", "Missing"):
        assert found[column].dropna().tolist() == expected[column].dropna().tolist()
    for column in ("Split", "Gain", "Cover"):
        np.testing.assert_allclose(found[column].dropna(), expected[column].dropna().to_numpy(float), rtol=1e-6)
    assert found["Category"].dropna().tolist() == [list(map(int, codes)) for codes in expected["Category"].dropna()]
