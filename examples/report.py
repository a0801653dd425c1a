"""Fit made-up house prices with too large a `gamma`, and write a report that finds it to report.html."""

import numpy as np
import pandas as pd

from gpuboost import GPUBoostRegressor

N_TRAINING, N_ROWS = 6000, 8000
DISTRICTS = {"Harbour": 70, "Old town": 45, "University": 15, "Riverside": 0, "Airport": -35, "Industrial": -55}

rng = np.random.default_rng(0)
area = rng.lognormal(4.5, 0.35, N_ROWS).round()
X = pd.DataFrame(
    {
        "area (m²)": area,
        "district": rng.choice(list(DISTRICTS), N_ROWS),
        "year built": rng.integers(1900, 2025, N_ROWS),
        "km to station": rng.gamma(2, 0.9, N_ROWS).round(2),
        "rooms": (area / 28 + rng.normal(0, 0.7, N_ROWS)).round().clip(1),
        "energy score": rng.uniform(0, 100, N_ROWS).round(),
        "floor": rng.integers(0, 9, N_ROWS),
        "has lift": rng.integers(0, 2, N_ROWS),
    }
)
y = (
    24 * area**0.6
    + X["district"].map(DISTRICTS) * area / 90
    + 0.014 * (X["year built"] - 1955) ** 2
    + 110 * np.exp(-X["km to station"])
    + 0.35 * X["energy score"]
    + 7 * X["floor"] * (X["has lift"] - 0.5)
    + rng.normal(0, 18, N_ROWS)
)
X.loc[rng.random(N_ROWS) < 0.15, "energy score"] = np.nan

training, held_out = (X[:N_TRAINING], y[:N_TRAINING]), (X[N_TRAINING:], y[N_TRAINING:])
model = GPUBoostRegressor(n_estimators=120, learning_rate=0.1, max_depth=6, gamma=20_000).fit(*training)
print(model.report(*training, eval_set={"held-out": held_out}, path="report.html"))
