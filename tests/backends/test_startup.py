"""What a new process compiles. This one has loaded everything already."""

import subprocess
import sys

from tests.support.paths import CHECKOUT

AFTER_A_FIRST_FIT = """
import numpy as np
from gpuboost import GPUBoostClassifier
from gpuboost.utils.compiler.cache import KernelCache

wanted, load = [], KernelCache.load_overload
KernelCache.load_overload = lambda cache, *key: wanted.append(key) or load(cache, *key)

def fit(shape, order="C", **params):
    X = np.asarray(np.random.default_rng(0).normal(size=shape), order=order)
    model = GPUBoostClassifier(device="cpu", **params).fit(X, X[:, 0] > 0)
    model.warm_up().predict(X), model.predict(X[:1])

fit((2000, 10))
assert wanted
wanted.clear()
"""


def run(program):
    command = [sys.executable, "-c", AFTER_A_FIRST_FIT + program]
    return subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE, text=True).stdout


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
fit((20_000, 30), n_estimators=20, max_bin=1024)
print(wanted)
""")

    assert output == "[]\n"


def test_a_small_table_of_dummies_compiles_all_that_a_large_one_needs():
    output = run("""
def fit_dummies(n_rows):
    X = (np.random.default_rng(0).random((n_rows, 60)) < 0.03).astype(float)
    GPUBoostClassifier(device="cpu", n_estimators=n_rows // 500).fit(X, X[:, :9].any(axis=1))

fit_dummies(500)
assert wanted
wanted.clear()
fit_dummies(50_000)
print(wanted)
""")

    assert output == "[]\n"
