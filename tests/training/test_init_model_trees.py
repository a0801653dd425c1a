"""A model's trees on the rows of a new fit, and joined with that fit's trees."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from gpuboost import Booster, Dataset, GPUBoostRanker, train
from gpuboost.backends import select_backend
from gpuboost.data.input.tables import read_table
from gpuboost.model.extension import extend_model
from gpuboost.training.plan import make_plan
from gpuboost.training.run import plan_columns
from gpuboost.utils.arrays import to_host
from tests.support.helpers import assert_same_model
from tests.support.reference import make_mixed

PARAMS = {"n_estimators": 4, "learning_rate": 0.5, "max_depth": 4, "device": "cpu"}


def resumed_margins(booster, data, y, device="cpu", table=None):
    """For squared error, starting from 0."""
    backend, model = select_backend(device, 1), booster.model
    starts = backend.put(np.full((1, len(y)), model.forest.intercept[0]))
    columns = plan_columns(data, make_plan(PARAMS, data), starts, backend)
    margins = backend.xp.zeros((1, len(y)), float)
    columns.resume(model, data, backend, margins, table)
    return to_host(margins)[0]


def test_training_rows_reach_the_leaves_that_the_grower_sent_them_to(device, monkeypatch):
    monkeypatch.setattr("gpuboost.data.input.tables.BLOCK_BYTES", 30_000)
    X, y = make_mixed(2000)
    data = Dataset(X, y, categorical_features=[1, 2, 3], device=device)
    booster = train(data, **PARAMS | {"n_estimators": 1, "max_depth": 6})
    leaves = booster.trees_to_dataframe().query("Feature == 'Leaf'").sort_values("Gain")

    values, counts = np.unique(resumed_margins(booster, data, y, device), return_counts=True)

    assert (values.tolist(), counts.tolist()) == (leaves["Gain"].tolist(), leaves["Cover"].tolist())
    assert np.unique(booster.predict(X), return_counts=True)[1].tolist() != counts.tolist()


def test_other_rows_follow_the_model_given_their_table(device):
    booster = train(Dataset(*make_mixed(1000), categorical_features=[1]), **PARAMS)
    X, y = make_mixed(600, seed=1)
    X[X[:, 1] == 0, 1] = 9
    is_counted = np.arange(600) % 3 > 0
    data = Dataset(X, y, is_counted, categorical_features=[1], max_bin=8, device=device)

    margins = resumed_margins(booster, data, y[is_counted], device, read_table(X))

    np.testing.assert_array_equal(margins, booster.predict(X, base_margin=np.zeros(600))[is_counted])


TASKS = {
    "count:poisson": lambda signal: {"y": np.floor(np.exp(signal / 3))},
    "multi:softprob": lambda signal: {"y": np.digitize(signal, [-1, 1]), "weight": np.arange(len(signal)) % 3 / 7},
    "reg:squarederror": lambda signal: {"y": np.c_[signal, np.where(signal > 1, np.nan, signal**2)]},
    "rank:ndcg": lambda signal: {"y": np.digitize(signal, [-1, 0, 1]), "qid": np.arange(len(signal)) % 150},
}


@pytest.mark.parametrize("objective", TASKS)
def test_a_saved_fit_continued_on_a_gpu_equals_an_uninterrupted_one(cuda, objective, tmp_path):
    X, signal = make_mixed(1500)
    data = Dataset(X, **TASKS[objective](signal), categorical_features=[1, 2, 3], max_bin=600)
    params = PARAMS | {"objective": objective, "subsample": 0.8, "colsample_bytree": 0.8}
    whole = train(data, **params)
    whole.save_model(tmp_path / "whole.json")
    train(data, **params | {"n_estimators": 2}).save_model(tmp_path / "part.json")

    train(data, init_model=tmp_path / "part.json", n_estimators=whole.n_rounds - 2, device="cuda").save_model(
        tmp_path / "resumed.json"
    )

    assert any(chosen.is_out_of_fold for chosen in whole.model.forest.rounds(0, 2).sets)
    assert (tmp_path / "resumed.json").read_bytes() == (tmp_path / "whole.json").read_bytes()


def test_the_raw_rows_of_interleaved_queries_resume_as_their_bins_do():
    X, signal = make_mixed(1500)
    task = TASKS["rank:ndcg"](signal)
    params = PARAMS | {"categorical_features": [1, 2, 3]}
    half = GPUBoostRanker(**params | {"n_estimators": 2})

    continued = clone(half).fit(X, **task, init_model=half.fit(X, **task))

    assert_same_model(continued.booster_, GPUBoostRanker(**params).fit(X, **task).booster_)


def test_joined_trees_predict_as_they_did_apart():
    def fit(towns, y):
        data = Dataset(pd.DataFrame({"town": towns * 9}), y * 9)
        return data, train(data, **PARAMS)

    old = fit(["Lima", "Oslo", "Rome", None], [1, 5, 9, 8])[1]
    data, new = fit(["Baku", "Oslo", "Pune", None], [7, 0, 3, 1])
    rows = pd.DataFrame({"town": ["Baku", "Lima", "Oslo", "Pune", "Rome", "Zug", None]})

    forest, schema = extend_model(old.model, data, new.model.forest)

    joined = Booster(dataclasses.replace(old.model, forest=forest, schema=schema))
    assert schema.categories[0].tolist() == ["Baku", "Lima", "Oslo", "Pune", "Rome"]
    np.testing.assert_array_equal(joined.predict(rows), new.predict(rows, base_margin=old.predict(rows)))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"x": [1, 2]}, "1 features.*has 2"),
        ({"x": [1, 2], "city": ["a", "b"]}, "columns.*'city'"),
        ({"x": [1, 2], "town": [1, 2]}, "'town' is numeric"),
        ({"x": ["a", "b"], "town": ["a", "b"]}, "'x' is categorical"),
        ({"x": [1, 2], "town": pd.Categorical([1, 2])}, "'town' holds numbers"),
    ],
)
def test_other_features_are_refused(columns, cause):
    old = train(Dataset(pd.DataFrame({"x": [1, 2], "town": ["a", "b"]}), [0, 1]), **PARAMS)

    with pytest.raises(ValueError, match=cause):
        extend_model(old.model, Dataset(pd.DataFrame(columns), [0, 1]), old.model.forest)
