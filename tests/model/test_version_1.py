"""Files that gpuboost 0.1.0 wrote still load, and predict the same bits."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRegressor

make = pytest.importorskip("tests.version_1.make")  # it needs pandas
FOLDER = Path(make.__file__).parent
MARGINS = json.loads((FOLDER / "margins.json").read_text())


@pytest.mark.parametrize("name", MARGINS)
def test_a_file_predicts_the_same_bits_also_when_saved_again(name, tmp_path):
    X, _, _, others = make.cases()[name]
    assert json.loads((FOLDER / f"{name}.json").read_text())["version"] == 1
    booster = Booster.load(FOLDER / f"{name}.json")
    booster.save_model(tmp_path / "again.json")

    for model in (booster, Booster.load(tmp_path / "again.json")):
        assert [model.predict(rows, output_margin=True).tolist() for rows in (X, *others)] == MARGINS[name]


def test_a_pickle_predicts_the_same_bits():
    booster = pickle.loads((FOLDER / "times.pickle").read_bytes())

    assert booster.predict(make.cases()["times"][0]).tolist() == MARGINS["times"][0]


@pytest.mark.parametrize("name", ["classifier", "compressed", "lasso"])
def test_a_pickled_estimator_predicts_the_same_bits(name):
    estimator, margins = pickle.loads((FOLDER / "estimators.pickle").read_bytes())[name]

    assert estimator.predict(make.cases()["categories"][0], output_margin=True).tolist() == margins
    if name == "compressed":
        assert estimator.compression.n_rules == estimator.compression.path[-1].n_rules == 7


@pytest.mark.parametrize("name", ["times", "multiclass", "sparse"])
def test_a_file_trains_on(name):
    X, y, _, _ = make.cases()[name]
    kind = GPUBoostClassifier if name == "multiclass" else GPUBoostRegressor

    model = kind(n_estimators=2, n_jobs=1).fit(X, y, init_model=FOLDER / f"{name}.json")

    np.testing.assert_array_equal(model.predict(X, output_margin=True, iteration_range=(0, 4)), MARGINS[name][0])
