"""Saving and loading: exact round trips, failed saves and damaged files."""

import json
import os
import random
import resource
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.data.input.tables import Table
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, make_table
from tests.support.paths import CHECKOUT
from tests.support.reference import walk_codes

# Every later release must read this file, so it is never regenerated.
VERSION_1 = CHECKOUT / "tests/version_1" / "model_version_1.json"
N_EDITS = 600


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
@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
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


@pytest.mark.skipif(os.getuid() == 0, reason="root may write anywhere")
@pytest.mark.parametrize("locked", ["m.json", "."])
def test_a_save_without_permission_leaves_the_old_file(locked, tmp_path):
    (tmp_path / "m.json").write_text("old")
    (tmp_path / locked).chmod(0o555)

    with pytest.raises(PermissionError):
        Booster.load(VERSION_1).save_model(tmp_path / "m.json")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_save_that_runs_out_of_room_halfway_leaves_the_old_file(tmp_path):
    booster, limits = Booster.load(VERSION_1), resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / "m.json").write_text("old")

    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            booster.save_model(tmp_path / "m.json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        Booster.load(VERSION_1).save_model(tmp_path / "pipe")

        assert json.loads(reader.read())["n_features"] == 3


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (tmp_path / "m.json").touch(0o600)

    Booster.load(VERSION_1).save_model(tmp_path / "m.json")

    assert (tmp_path / "m.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"gpuboost"', '"other"', "not a gpuboost model"),
        ('"version": 1', '"version": 5', "upgrade gpuboost"),
        ('"version": 1', '"version": true', "version is not"),
        ('"n_features": 3', '"n_features": 1000000000000', "n_features"),
        ('"num_class": null', '"num_class": 2000000000', "num_class"),
        ('"num_class": null', '"num_class": 2', "num_class does not go"),
        ('"binary:logistic"', '"multi:softprob"', "num_class does not match"),
        ('"binary:logistic"', '"reg:gamma"', "does not classify"),
        ('"binary:logistic"', '"reg:quantileerror", "quantile_alpha": [0.1, 0.9]', "quantile_alpha"),
        ('"binary:logistic"', "null", "no objective"),
        ('"n_estimators": 3', '"n_estimators": 2', "more rounds"),
        ("0.5621765008857981", "[0.5, 0.5]", "base_score"),
        ('"best_iteration": 2', '"best_iteration": 3', "best_iteration"),
        ("-1.0, 1.0, 0.75, 1.5", "1e308, 1.0, 0.75, 1e308", "infinity"),
        ('"no", "yes"', '"no", "no"', "distinct"),
        ('"dtype": "U"', '"dtype": "(999999,99999)i8"', "unknown dtype"),
        ('"U", "values": ["no", "yes"]', '"int8", "values": [0.5, 1]', "does not fit"),
        pytest.param('"no"', '"",' * 10**5 + f'"{"n" * 10**5}"', "too large", id="padded classes"),
        pytest.param("[0.25]", "[" * 10**5 + "]" * 10**5, "(recursion|Stack overflow)", id="deep nesting"),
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
        ("}\n}", "", "truncated"),
    ],
)
def test_a_damaged_file_is_refused(old, new, cause, tmp_path):
    (tmp_path / "m.json").write_text(VERSION_1.read_text("utf-8").replace(old, new), "utf-8")

    with pytest.raises(ValueError, match=rf"m\.json.*{cause}"):
        Booster.load(tmp_path / "m.json")


@pytest.mark.parametrize("content", [b"", b"\x80\x04pickle", b"[]", b'{"learner": {}}', b'{"gpuboost": "\xff"}'])
def test_a_foreign_file_is_refused(content, tmp_path):
    (tmp_path / "m.json").write_bytes(content)

    with pytest.raises(ValueError, match=r"model file.*m\.json"):
        Booster.load(tmp_path / "m.json")


def test_a_huge_foreign_file_is_refused_unread(tmp_path):
    with (tmp_path / "m.json").open("wb") as file:
        file.truncate(1 << 28)

    tracemalloc.start()
    with pytest.raises(ValueError, match="not a gpuboost model"):
        Booster.load(tmp_path / "m.json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 1 << 22


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = VERSION_1.read_bytes().rstrip()
    for length in range(len(whole)):
        (tmp_path / "m.json").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="model file"):
            Booster.load(tmp_path / "m.json")


ODD_VALUES = [None, -2, -1, 0, 1, 2, 5, 2**31, 10**30, 1e308, 0.5, "inf", "nan", "x", "custom", [], [[]], {}, True]


def edit_structure(content, rng):
    """Replace, drop, repeat or swap a part of the document."""
    place = document = json.loads(content)
    while True:
        keys = list(place) if isinstance(place, dict) else range(len(place))
        key, other = rng.choice(keys), rng.choice(keys)
        if not isinstance(place[key], dict | list) or not place[key] or rng.random() < 0.2:
            break
        place = place[key]
    match rng.randrange(5):
        case 0:
            del place[key]
        case 1 if isinstance(place, list):
            place.append(place[key])
        case 2:
            place[key], place[other] = place[other], place[key]
        case _:
            place[key] = rng.choice(ODD_VALUES)
    return json.dumps(document).encode()


def edit_bytes(content, rng):
    at, source = rng.randrange(len(content)), rng.randrange(len(content))
    new = rng.choice([b"", rng.randbytes(1), b"-", b"%d" % rng.randrange(10), content[source : source + 9]])
    return content[:at] + new + content[at + rng.choice([0, 1, 1, 9]) :]


@pytest.mark.parametrize("edit", [edit_structure, edit_bytes])
@pytest.mark.parametrize("objective", [None, "multi:softprob", "reg:quantileerror"])
def test_any_edit_is_refused_or_leaves_a_model_that_works(objective, edit, tmp_path):
    rng, path, whole = random.Random(0), tmp_path / "m.json", VERSION_1.read_bytes()
    estimator = GPUBoostRegressor if objective == "reg:quantileerror" else GPUBoostClassifier
    rows = np.array([[20, 1, 0], [40, np.nan, 1], [np.inf, -3, 2], [np.nan, 0, np.nan]] * 9)
    if objective:
        params = {"n_estimators": 2, "max_depth": 2, "categorical_features": [2]}
        params |= {"quantile_alpha": [0.2, 0.8]} if estimator is GPUBoostRegressor else {}
        estimator(objective=objective, **params).fit(rows, np.arange(36) % 4 % 3).save_model(path)
        whole = path.read_bytes()

    n_opened = 0
    for _ in range(N_EDITS):
        path.write_bytes(edit(whole, rng))
        try:
            model = estimator().load_model(path)
        except ValueError:
            continue
        booster, n_opened = model.booster_, n_opened + 1
        values = rows[:4, np.arange(booster.n_features) % 3]
        for feature, labels in enumerate(booster.model.categories or []):
            if labels is not None:
                values[~np.isin(values[:, feature], range(len(labels))), feature] = np.nan
        table = Table(values, None, booster.model.categories)
        np.testing.assert_array_equal(booster.predict_outputs(table, output_margin=True), walk_codes(booster, values))
        assert not np.isnan(getattr(model, "predict_proba", model.predict)(table)).any()
        assert len(model.predict(table)) == len(model.apply(table)) == 4
        assert len(model.trees_to_dataframe()) == len(booster.model.forest.nodes)
    assert 0 < n_opened < N_EDITS
