import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.data.tables import Table
from tests.helpers import OBJECTIVES, assert_same_model, fit, labels_for, make_table
from tests.set_reference import walk_codes

# Every later release must read this file, so it is never regenerated.
VERSION_1 = Path(__file__).with_name("model_version_1.json")


def test_a_version_1_file_opens_whole(tmp_path):
    model = GPUBoostClassifier().load_model(VERSION_1)
    rows = pd.DataFrame({"größe": [0, np.nan, 0, 0], "age": [29.9, 30, np.inf, np.nan]})
    rows["town"] = ["Oslo", "Baku", "Pune", None]

    assert model.decision_function(rows).tolist() == [-0.25, 2.75, 9.75, 1.75]
    assert model.predict(rows).tolist() == ["no", "yes", "yes", "yes"]
    assert (model.max_depth, model.gamma, model.booster_.params["gamma"]) == (1, None, 0)
    assert model.trees_to_dataframe()[["Gain", "Cover"]].iloc[0].tolist() == [4.5, 10]
    assert model.trees_to_dataframe()["Category"][6] == ["Lima", "Pune"]
    assert (model.booster_.best_iteration, model.booster_.best_score) == (2, 0.25)
    model.save_model(tmp_path / "again.json")
    assert Booster.load(tmp_path / "again.json").evals_result() == {"valid": {"logloss": [np.inf, 0.5, 0.25]}}
    assert_same_model(Booster.load(tmp_path / "again.json"), model.booster_)


@pytest.mark.parametrize("n_estimators", [0, 4])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_saved_model_comes_back_bit_for_bit(objective, n_estimators, tmp_path):
    X, signal = make_table(400, 3, missing=0.2)
    X[signal > 2, 1] = np.inf
    booster = fit(X, labels_for(objective, signal), objective=objective, n_estimators=n_estimators)

    booster.save_model(tmp_path / "m.json")

    json.loads((tmp_path / "m.json").read_text(), parse_constant=pytest.fail)
    assert_same_model(Booster.load(tmp_path / "m.json"), booster)
    np.testing.assert_array_equal(Booster.load(tmp_path / "m.json").predict(X), booster.predict(X))


def test_an_estimator_gets_its_parameters_and_names_back(tmp_path):
    X, y = make_table(100, 2)
    model = GPUBoostRegressor(n_estimators=2, gamma=0.5).fit(pd.DataFrame(X, columns=['"\n', "年"]), y)
    model.save_model(tmp_path / "m.json")

    loaded = GPUBoostRegressor(max_depth=1, n_jobs=1).load_model(tmp_path / "m.json")

    assert loaded.get_params() == model.get_params() | {"n_jobs": 1}
    assert loaded.feature_names_in_.tolist() == ['"\n', "年"]
    with pytest.raises(ValueError, match="needs GPUBoostRegressor"):
        GPUBoostClassifier().load_model(tmp_path / "m.json")


def test_a_max_bin_given_to_the_dataset_counts_as_set(tmp_path):
    train(Dataset(*make_table(100, 2), max_bin=16), n_estimators=1).save_model(tmp_path / "m.json")

    assert GPUBoostRegressor().load_model(tmp_path / "m.json").max_bin == 16


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "m.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)

    with pytest.raises(OSError, match="No space"):
        Booster.load(VERSION_1).save_model(tmp_path / "m.json")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (tmp_path / "m.json").touch(0o600)

    Booster.load(VERSION_1).save_model(tmp_path / "m.json")

    assert (tmp_path / "m.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"gpuboost"', '"other"', "not a gpuboost model"),
        ('"version": 1', '"version": 2', "upgrade gpuboost"),
        ('"left": [1,', '"left": [0,', "out of order"),
        ('"left": [1,', '"left": [4,', "out of order"),
        ('"feature": [0,', '"feature": [3,', "feature is out of range"),
        ('"feature": [0,', '"feature": [2,', "set does not match"),
        ('"set": [-1, -1,', '"set": [0, -1,', "set does not match"),
        ('"set": [-1, -1,', '"set": [-1, 0,', "a leaf has a set"),
        ("-1, 0, -1, -1]", "-1, 1, -1, -1]", "set is out of range"),
        ('"BQ=="', '""', "set does not match"),
        ('"BQ=="', '"B?=="', "base64"),
        ('"Lima", "Oslo"', '"Oslo", "Lima"', "ascending"),
        ('"Lima"', "7", "not text"),
        ("[null, null,", "[null,", "each feature"),
        ('["inf",', '["high",', "history"),
        ('"best_iteration": 2', '"best_iteration": -2', "best_iteration"),
        ("[3, 3, 3]", "[3, 3, 2000000000]", "tree_sizes"),
        ("[0.25]", "[0.25, 1, 1]", "intercept"),
        ("[0.25]", "[NaN]", "not finite"),
        ('"no", ', "", "classes"),
        ('"cover"', '"lost"', "lacks 'cover'"),
        ("}\n}", "", "Expecting"),
    ],
)
def test_a_damaged_file_is_refused(old, new, cause, tmp_path):
    (tmp_path / "m.json").write_text(VERSION_1.read_text("utf-8").replace(old, new), "utf-8")

    with pytest.raises(ValueError, match=rf"m\.json.*{cause}"):
        Booster.load(tmp_path / "m.json")


def test_any_edit_is_refused_or_leaves_a_model_that_walks(tmp_path):
    rng = np.random.default_rng(0)
    odd_values = [None, -2, -1, 0, 1, 2, 5, 2**31, 10**30, 0.5, "inf", "x", [], [[]], {}, True]
    n_opened = 0
    for _ in range(1500):
        place = document = json.loads(VERSION_1.read_bytes())
        while True:
            key = rng.choice(list(place)) if isinstance(place, dict) else rng.integers(len(place))
            if not isinstance(place[key], dict | list) or rng.random() < 0.2:
                break
            place = place[key]
        place[key] = odd_values[rng.integers(len(odd_values))]
        (tmp_path / "m.json").write_text(json.dumps(document))
        try:
            booster = Booster.load(tmp_path / "m.json")
        except ValueError:
            continue
        rows = np.column_stack([rng.normal(30, 9, (4, 2)), [0, 1, 2, np.nan]])
        table = Table(rows, None, booster.model.categories)
        np.testing.assert_array_equal(booster.predict_outputs(table, output_margin=True), walk_codes(booster, rows))
        n_opened += 1
    assert 0 < n_opened < 1500
