"""Validate on grouped rows and on rows in time order, then search for parameters. The data is simulated."""

import numpy as np
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold

from gpuboost import Dataset, GPUBoostRegressor, cv

rng = np.random.default_rng(0)


def simulate_visits(n_patients: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Six visits of each patient. They have similar features, and share an effect that no feature explains."""
    patient = np.repeat(np.arange(n_patients), 6)
    X = rng.normal(size=(n_patients, 5))[patient] + rng.normal(0, 0.02, (len(patient), 5))
    y = 2 * X[:, 0] + rng.normal(size=n_patients)[patient] + rng.normal(0, 0.3, len(patient))
    return X, y, patient


# Random folds reward a model for recognising a patient. Grouped folds measure the error on new patients.
X, y, patient = simulate_visits(300)
X_new, y_new, _ = simulate_visits(1000)
data = Dataset(X, y)
random_error = cv(data, n_estimators=100).mean["rmse"][-1]
grouped_error = cv(data, groups=patient, n_estimators=100).mean["rmse"][-1]
true_error = root_mean_squared_error(y_new, GPUBoostRegressor(n_estimators=100).fit(X, y).predict(X_new))
print(
    f"RMSE by random folds {random_error:.2f}, by grouped folds {grouped_error:.2f}, on new patients {true_error:.2f}"
)
assert abs(grouped_error - true_error) < abs(random_error - true_error) / 2

# A search over grouped folds finds the shallow trees that this data needs.
search = GridSearchCV(
    GPUBoostRegressor(n_estimators=100),
    {"max_depth": [1, 3, 6], "reg_lambda": [1, 30]},
    scoring="neg_root_mean_squared_error",
    cv=GroupKFold(3),
).fit(X, y, groups=patient)
tuned_error = root_mean_squared_error(y_new, search.predict(X_new))
print(f"Best parameters {search.best_params_}, RMSE on new patients {tuned_error:.2f}")
assert tuned_error < true_error

# Sales grow over time. A random hold-out only has to fill gaps between known days; the last rows are a forecast.
day = np.arange(2000)
price = rng.uniform(1, 3, len(day))
sales = 50 - 5 * price + day / 100 + rng.normal(size=len(day))
errors: dict = {}
for rows in ("random", "last"):
    model = GPUBoostRegressor(n_estimators=500, early_stopping_rounds=20, validation_rows=rows)
    errors[rows] = model.fit(np.column_stack([day, price]), sales).best_score
    print(f"validation_rows={rows!r}: RMSE {model.best_score:.2f} after {model.booster_.n_rounds} rounds")
assert errors["last"] > 1.5 * errors["random"]
