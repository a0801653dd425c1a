"""Boosters and estimators that gpuboost 0.1.0 pickled. old_pickles/make.py wrote them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import gpuboost.xgboost as xgb


def test_an_old_pickle_predicts_as_it_did_and_trains_on_with_its_parameters():
    old = pickle.loads((Path(__file__).parent / "old_pickles" / "2c3ff3b.pickle").read_bytes())
    X = pd.DataFrame(old["columns"]).astype({"town": "category"})
    matrix = xgb.DMatrix(X, old["y"])

    np.testing.assert_array_equal(old["booster"].predict(matrix), old["predictions"])
    continued = xgb.train({}, matrix, 1, xgb_model=old["booster"]).get_dump()
    assert continued[:2] == old["continued"][:2]  # a new tree has today's thresholds
    from_file = xgb.train({"max_depth": 3, "eta": 0.5}, matrix, 1, xgb_model=old["booster"].save_raw())
    assert continued == from_file.get_dump()
    for estimator, margins in old["estimators"]:
        np.testing.assert_array_equal(estimator.predict(X, output_margin=True), margins)
        assert estimator.apply(X).shape == (len(X), 2)
