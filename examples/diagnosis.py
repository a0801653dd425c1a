"""Find the parameter that holds a model back, loosen it, and check that the held-out score rises."""

from sklearn.datasets import make_friedman1

from gpuboost import GPUBoostRegressor

X, y = make_friedman1(3000, noise=1, random_state=0)
X_valid, y_valid = make_friedman1(1000, noise=1, random_state=1)
model = GPUBoostRegressor(n_estimators=60, max_depth=4, min_child_weight=800).fit(X, y)

diagnosis = model.diagnose(X, y, eval_set=[(X_valid, y_valid)], refit=True)
print(diagnosis)
assert diagnosis.loosen_first == "min_child_weight"

before = model.score(X_valid, y_valid)
looser = diagnosis.refits["min_child_weight"].value
after = model.set_params(min_child_weight=looser).fit(X, y).score(X_valid, y_valid)
print(f"With min_child_weight={looser}, the held-out R² goes from {before:.3f} to {after:.3f}.")
assert after > before + 0.1
