"""Boosters and estimators that earlier commits pickled. old_pickles/make.py wrote them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost.xgboost as xgb


@pytest.mark.parametrize("commit", ["2c3ff3b", "556aa9a"])
def test_an_old_pickle_predicts_and_trains_on_as_it_did(commit):
    old = pickle.loads((Path(__file__).parent / "old_pickles" / f"{commit}.pickle").read_bytes())
    X = pd.DataFrame(old["columns"]).astype({"town": "category"})
    matrix = xgb.DMatrix(X, old["y"])

    np.testing.assert_array_equal(old["booster"].predict(matrix), old["predictions"])
    assert xgb.train({}, matrix, 1, xgb_model=old["booster"]).get_dump() == old["continued"]
    for estimator, margins in old["estimators"]:
        np.testing.assert_array_equal(estimator.predict(X, output_margin=True), margins)
        assert estimator.apply(X).shape == (len(X), 2)
