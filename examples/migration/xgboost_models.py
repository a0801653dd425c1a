"""Export a model with categories to XGBoost, import it again and train it further."""

import numpy as np
import pandas as pd
import xgboost

from gpuboost import GPUBoostRegressor

N_ROWS = 1000

rng = np.random.default_rng(0)
towns = pd.Categorical(rng.choice(["Lima", "Oslo", "Pune"], N_ROWS))
X = pd.DataFrame({"town": towns, "area": rng.uniform(30, 200, N_ROWS).round()})
y = X["area"] * (2 + (X["town"] == "Oslo")) + rng.normal(0, 10, N_ROWS)
model = GPUBoostRegressor(n_estimators=20).fit(X, y)

exported: xgboost.Booster = model.to_xgboost(categories=X)
assert np.allclose(exported.inplace_predict(X), model.predict(X), rtol=1e-5)

imported = GPUBoostRegressor.from_xgboost(exported)
longer = GPUBoostRegressor(n_estimators=20).fit(X, y, init_model=imported)
print(f"training R²: {imported.score(X, y):.3f} as imported, {longer.score(X, y):.3f} after 20 more rounds")
assert longer.score(X, y) > imported.score(X, y)
