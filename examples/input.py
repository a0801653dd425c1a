"""Fit a frame of text, times and missing values as it is, and show the errors for two common mistakes."""

import numpy as np
import pandas as pd

from gpuboost import GPUBoostRegressor

N_ROWS = 1000

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "town": rng.choice(["Lima", "Oslo", "Pune"], N_ROWS),
        "area": rng.uniform(30, 200, N_ROWS).round(1),
        "sold": pd.date_range("2022-01-01", periods=N_ROWS, tz="Europe/Oslo"),
    }
)
y = 2 * X["area"] + 100 * (X["town"] == "Oslo") + 0.1 * np.arange(N_ROWS)
X.loc[::10, "area"] = np.nan

model = GPUBoostRegressor(n_estimators=50).fit(X, y)

# Another order of the columns, an extra column, a new town, a missing area and a time with no zone are all fine.
new = pd.DataFrame({"sold": pd.Timestamp("2024-06-01"), "agent": 7, "area": [80, None], "town": ["Oslo", "Baku"]})
predictions = model.predict(new)
print("predictions:", predictions.round())
assert abs(predictions[0] - 350) < 30  # 160 for the area, 100 for Oslo and about 90 for the date

try:
    model.predict(new.drop(columns="area"))
except ValueError as error:
    print("an absent column:", error)

try:
    model.fit(X.assign(area=X["area"].astype(str).where(X["area"].notna(), "n/a")), y)
except ValueError as error:
    print("numbers as text:", error)
