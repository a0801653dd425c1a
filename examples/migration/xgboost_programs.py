"""Run a program for XGBoost, with cross-validation and a custom metric, by changing its import."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import gpuboost.xgboost as xgb  # was: import xgboost as xgb


def brier_score(probabilities: np.ndarray, data: xgb.DMatrix) -> tuple[str, float]:
    return "brier", float(np.mean((probabilities - data.get_label()) ** 2))


X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
dtrain, dtest = xgb.DMatrix(X_train, y_train), xgb.DMatrix(X_test, y_test)
params = {"objective": "binary:logistic", "eta": 0.3, "max_depth": 3}

history = xgb.cv(params, dtrain, 100, nfold=3, early_stopping_rounds=5)
n_rounds = len(history["test-logloss-mean"])
print(f"cross-validation chose {n_rounds} rounds")

booster = xgb.train(params, dtrain, n_rounds, evals=[(dtest, "test")], custom_metric=brier_score, verbose_eval=10)
accuracy = np.mean((booster.predict(dtest) > 0.5) == y_test)
print(f"held-out accuracy: {accuracy:.3f}")
assert accuracy > 0.95
