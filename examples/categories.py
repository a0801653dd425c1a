"""Fit a feature of 300 categories beside a useless ID, and predict for a category that the fit never saw."""

import numpy as np
import pandas as pd

from gpuboost import GPUBoostRegressor

N_TRAINING, N_ROWS, N_SHOPS = 6000, 8000, 300

rng = np.random.default_rng(0)
shop, effects = rng.integers(0, N_SHOPS, N_ROWS), rng.normal(size=N_SHOPS)
X = pd.DataFrame({"shop": [f"shop {i}" for i in shop], "receipt": np.arange(N_ROWS), "price": rng.normal(size=N_ROWS)})
y = effects[shop] - X["price"] + rng.normal(0, 0.5, N_ROWS)

# Text is categorical by itself. A column of numbers has to be marked.
model = GPUBoostRegressor(n_estimators=60, max_depth=3, categorical_features=["receipt"])
model.fit(X[:N_TRAINING], y[:N_TRAINING])

print(f"held-out R²: {model.score(X[N_TRAINING:], y[N_TRAINING:]):.3f}")
for name, share in zip(X.columns, model.feature_importances_, strict=True):
    print(f"{name}: {share:.0%} of the gain")
assert model.feature_importances_[1] < 0.01  # the receipt number is not memorised

shops = [f"shop {effects.argmin()}", f"shop {effects.argmax()}", "a new shop"]
predictions = model.predict(pd.DataFrame({"shop": shops, "receipt": N_ROWS, "price": 0.0}))
print("the worst, the best and a new shop:", predictions.round(2))
assert predictions[0] < predictions[2] < predictions[1]
