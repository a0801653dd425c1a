"""What a new process compiles. This one has loaded everything already."""

import subprocess
import sys
from pathlib import Path

AFTER_A_FIRST_FIT = """
import numpy as np
from numba.core.caching import FunctionCache
from gpuboost import GPUBoostClassifier

wanted, load = [], FunctionCache.load_overload
FunctionCache.load_overload = lambda cache, *key: wanted.append(cache) or load(cache, *key)

def fit(shape, order="C", **params):
    X = np.asarray(np.random.default_rng(0).normal(size=shape), order=order)
    model = GPUBoostClassifier(device="cpu", **params).fit(X, X[:, 0] > 0)
    model.predict(X), model.predict(X[:1])

fit((2000, 10))
assert wanted
wanted.clear()
"""


def run(program):
    command = [sys.executable, "-c", AFTER_A_FIRST_FIT + program]
    return subprocess.run(command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_other_sizes_and_parameters_compile_nothing():
    output = run("""
fit((50, 1))
fit((70_000, 33), "F", n_estimators=2, n_jobs=2)
for params in [
    {"max_depth": 0, "max_leaves": 9, "grow_policy": "lossguide"},
    {"subsample": 0.5, "sampling_method": "gradient_based", "colsample_bytree": 0.5, "colsample_bynode": 0.5},
    {"min_samples_leaf": 5, "reg_alpha": 1, "gamma": 1, "pruning": "post", "max_delta_step": 1},
    {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1]], "max_bin": 700},
]:
    fit((900, 4), n_estimators=3, **params)
print(wanted)
""")

    assert output == "[]\n"
