"""Wrote the fixture of test_old_pickles.py, as `python make.py 2c3ff3b.pickle` with that commit of gpuboost (0.1.0)."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gpuboost.xgboost as xgb

rng = np.random.default_rng(0)
columns = {"size": rng.normal(size=60).tolist(), "town": rng.choice(["x", "y", "z"], 60).tolist()}
X = pd.DataFrame(columns).astype({"town": "category"})
y = X["size"] + (X["town"] == "x")
booster = xgb.train({"max_depth": 3, "eta": 0.5}, xgb.DMatrix(X, y), 2)
estimators = [
    xgb.XGBModel(n_estimators=2, feature_types=booster.get_categories()).fit(X, y),
    xgb.XGBClassifier(n_estimators=2, early_stopping_rounds=1).fit(X, y > 0, eval_set=[(X, y > 0)], verbose=False),
]
fixture = {
    "columns": columns,
    "y": y.tolist(),
    "booster": booster,
    "predictions": booster.predict(xgb.DMatrix(X)),
    "continued": xgb.train({}, xgb.DMatrix(X, y), 1, xgb_model=booster).get_dump(),
    "estimators": [(estimator, estimator.predict(X, output_margin=True)) for estimator in estimators],
}
Path(sys.argv[1]).write_bytes(pickle.dumps(fixture))
