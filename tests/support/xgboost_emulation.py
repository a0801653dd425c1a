"""Tables and fits for the tests of `gpuboost.xgboost`."""

import numpy as np
import pandas as pd

import gpuboost.xgboost as xgb
from tests.support.helpers import make_table

# With few distinct values a feature, both libraries see the same candidate splits.
X, SIGNAL = make_table(600, 5, missing=0.1, levels=24)
IS_HIGH, GRADE = (SIGNAL > 0).astype(int), np.digitize(SIGNAL, [-0.7, 0.7])
WEIGHT, QID = np.random.default_rng(1).uniform(0.5, 2, len(X)), np.arange(len(X)) // 40
SHALLOW = {"max_depth": 3, "nthread": 1}


def fit(matrix, n_rounds=4, library=xgb, options=None, **params):
    return library.train(SHALLOW | params, matrix, n_rounds, **{"verbose_eval": False} | (options or {}))


def fit_watching(matrix, evals, n_rounds=4, library=xgb, options=None, **params):
    history = {}
    return fit(
        matrix, n_rounds, library, {"evals": evals, "evals_result": history} | (options or {}), **params
    ), history


def make_frame(towns=("Pune", "Lima", "Oslo", "Baku", "Rome")):
    """The towns' codes are not in the order of their names."""
    codes = np.arange(len(X)) % 5
    town = pd.Categorical(np.array(["Pune", "Lima", "Oslo", "Baku", "Rome"])[codes], towns)
    town[::17] = None
    frame = pd.DataFrame({"size": X[:, 0], "town": town, "rooms": codes * 7 % 3, "is_new": X[:, 1] > 0})
    return frame, SIGNAL + np.array([2, -1, 0, 3, -2])[codes]


class Batches(xgb.DataIter):
    def __init__(self, *batches):
        self.batches, self.index = batches, 0
        super().__init__()

    def reset(self):
        self.index = 0

    def next(self, input_data):
        self.index += 1
        if self.index <= len(self.batches):
            input_data(**self.batches[self.index - 1])
        return self.index <= len(self.batches)
