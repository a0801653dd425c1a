"""Compare vector leaves with a tree for each class, on scikit-learn's handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from gpuboost import GPUBoostClassifier

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

losses = {}
for strategy, n_rounds in ("one_output_per_tree", 100), ("multi_output_tree", 200):
    model = GPUBoostClassifier(multi_strategy=strategy, n_estimators=n_rounds, max_depth=5).fit(X_train, y_train)
    losses[strategy] = log_loss(y_test, model.predict_proba(X_test))
    print(f"{strategy}: {model.booster_.n_trees} trees, and a held-out log loss of {losses[strategy]:.3f}.")

assert losses["multi_output_tree"] < losses["one_output_per_tree"]
