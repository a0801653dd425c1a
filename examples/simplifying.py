"""Compare a boosted model with two short lists of rules: its compression, and a tree lasso fitted directly."""

import numpy as np
from sklearn.model_selection import train_test_split

from gpuboost import GPUBoostRegressor, TreeLassoRegressor

rng = np.random.default_rng(0)
X = rng.integers(0, 10, (2000, 4)).astype(float)
y = 3 * (X[:, 0] >= 5) + 2 * ((X[:, 1] >= 3) & (X[:, 2] < 7)) + rng.normal(size=len(X))
X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=0)

boosted = GPUBoostRegressor(n_estimators=100, max_depth=2).fit(X_train, y_train)
compressed = boosted.compress(X_train, y_train, eval_set=(X_valid, y_valid))
lasso = TreeLassoRegressor(alpha=100, max_depth=2).fit(X_train, y_train)

for name, model in {"boosted": boosted, "compressed": compressed, "tree lasso": lasso}.items():
    score, complexity = model.score(X_valid, y_valid), model.complexity().upper
    print(f"{name}: {len(model.rules())} rules, complexity {complexity:.2f}, validation R² {score:.3f}")
    assert score > 0.75
assert len(compressed.rules()) < len(boosted.rules()) / 3

print("The truth is 3 * (f0 >= 5) + 2 * (f1 >= 3 and f2 < 7). The compressed model is:")
print(compressed.rules())
