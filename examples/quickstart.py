"""Fit scikit-learn's handwritten digits, and print the device, the time and the held-out accuracy."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from gpuboost import GPUBoostClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

print("Warming up: the first run on a machine compiles the kernels.", flush=True)
GPUBoostClassifier(early_stopping_rounds=1, learning_rate=1, multi_strategy="multi_output_tree").fit(X_train, y_train)

start = time.perf_counter()
model = GPUBoostClassifier().fit(X_train, y_train)
seconds = time.perf_counter() - start

print(f"device: {model.booster_.device}")
print(f"time: {seconds:.2f} s for {model.booster_.n_trees} trees")
print(f"held-out accuracy: {(accuracy := model.score(X_test, y_test)):.3f}")
assert accuracy > 0.95
