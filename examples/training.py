"""Steer a fit with callbacks, finish it from a checkpoint, add rounds, and save the model."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

from gpuboost import GPUBoostRegressor
from gpuboost.callbacks import Callback, Checkpoint, LearningRateSchedule, Progress


class StopAtError(Callback):
    """Ends a fit as soon as the validation error is low enough."""

    def __init__(self, goal: float) -> None:
        self.goal = goal

    def after_round(self, progress: Progress) -> bool:
        return progress.scores["valid"]["rmse"] < self.goal


X, y = make_friedman1(2000, noise=1, random_state=0)
X_valid, y_valid = make_friedman1(1000, noise=1, random_state=1)
schedule = LearningRateSchedule(lambda iteration: 0.2 * 0.99**iteration)
settings = {"n_estimators": 100, "max_leaves": 8, "subsample": 0.8}

with tempfile.TemporaryDirectory() as folder:
    checkpoint, saved = Path(folder, "checkpoint.json"), Path(folder, "model.json")

    stopped = GPUBoostRegressor(**settings, callbacks=[schedule, Checkpoint(checkpoint, interval=10), StopAtError(2.0)])
    stopped.fit(X, y, eval_set={"valid": (X_valid, y_valid)})
    print(f"Stopped after {stopped.booster_.n_rounds} rounds: R² {stopped.score(X_valid, y_valid):.3f}")
    assert stopped.booster_.n_rounds < 100

    # The checkpoint holds the parameters and the rounds that were left, but no callbacks.
    finished = GPUBoostRegressor(callbacks=[schedule]).fit(X, y, init_model=checkpoint)
    print(f"Finished after {finished.booster_.n_rounds} rounds: R² {finished.score(X_valid, y_valid):.3f}")
    uninterrupted = GPUBoostRegressor(**settings, callbacks=[schedule]).fit(X, y)
    np.testing.assert_array_equal(finished.predict(X_valid), uninterrupted.predict(X_valid))

    longer = GPUBoostRegressor(n_estimators=50, learning_rate=0.05).fit(X, y, init_model=finished)
    print(f"Continued to {longer.booster_.n_rounds} rounds: R² {longer.score(X_valid, y_valid):.3f}")
    assert longer.booster_.n_rounds == 150

    longer.save_model(saved)
    np.testing.assert_array_equal(GPUBoostRegressor().load_model(saved).predict(X_valid), longer.predict(X_valid))
