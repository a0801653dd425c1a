"""Writes the fixtures of the installed XGBoost: `python tests/xgboost_models/make.py`, once for each version.

They are from 1.7.6, 2.0.3, 2.1.4, 3.0.5 and 3.1.2, with NumPy 1.26 and pandas 2.1. `expected.json` has the rows, what
that version predicts for them, and the configuration of one booster.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost as xgb

VERSION = tuple(map(int, xgb.__version__.split(".")[:2]))
FOLDER = Path(__file__).parent / "{}.{}".format(*VERSION)
TOWNS = ["Pune", "Lima", "Oslo", "Baku", "Riga"]
SMALL = {"max_depth": 2, "tree_method": "hist", "nthread": 1}

rng = np.random.default_rng(0)
X = np.c_[rng.normal(size=(200, 2)).round(1), rng.integers(0, 5, 200)]
y = X[:, 0] + X[:, 1] / 2 + 2 * (X[:, 2] == 1) + rng.normal(size=200) / 2
X[rng.random(X.shape) < 0.1] = np.nan
frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
frame["town"] = pd.Categorical.from_codes(np.nan_to_num(X[:, 2], nan=-1).astype(int), TOWNS)
expected = {"X": X[:20].tolist(), "towns": TOWNS}


def record(name, model, predictions):
    model.save_model(FOLDER / name)
    expected[name] = predictions[:20].astype(float).round(7).tolist()


def train(name, rows, labels, n_rounds=2, **params):
    data = xgb.DMatrix(rows, labels, enable_categorical=True)
    booster = xgb.train(SMALL | params, data, n_rounds)
    record(name, booster, booster.predict(data))
    return booster


FOLDER.mkdir(exist_ok=True)
pruned = train("pruned.json", X, np.exp(y), 1, objective="count:poisson", tree_method="exact", max_depth=4, gamma=40)
assert "2147483647" in str(json.loads(pruned.save_raw("json"))).split("split_indices")[1], "no node was deleted"
config = json.loads(pruned.save_config())["learner"]
expected["config"] = {"learner": {"gradient_booster": config["gradient_booster"]}}
train("towns.json", frame, y > 0, objective="binary:logistic")
forest = {"num_parallel_tree": 2, "subsample": 0.7, "max_depth": 1}
train("forest.ubj", X, np.digitize(y, [0, 1]), 1, objective="multi:softprob", num_class=3, **forest)
if VERSION >= (2, 0):
    train("vectors.ubj", X, np.c_[y, y**2], multi_strategy="multi_output_tree")
stopped = xgb.XGBClassifier(max_depth=1, learning_rate=2.5, early_stopping_rounds=1, n_jobs=1)
stopped.fit(X[:100], y[:100] > 0, eval_set=[(X[100:], y[100:] > 0)], verbose=False)
record("stopped.json", stopped, stopped.predict_proba(X)[:, 1])
if VERSION == (1, 7):
    pruned.save_model(FOLDER / "old.bin")
(FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")))
