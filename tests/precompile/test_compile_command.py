"""`python -m gpuboost compile` leaves nothing for a later process to compile."""

import os
import subprocess
import sys

import pytest

from gpuboost.__main__ import main
from gpuboost.precompile import command
from tests.support.paths import CHECKOUT

# The other tests have filled the cache, so a miss would prove nothing. This lists the files that a process asks for.
LISTING = """
from gpuboost.utils.kernel_files import KernelFiles
find = KernelFiles.find
KernelFiles.find = lambda files, name: print("wants", name) or find(files, name)
"""
COMPILE = "from gpuboost.__main__ import main; assert main(['compile', '--device', 'cpu']) == 0"
USES = """
import numpy as np, pandas as pd, scipy.sparse
import gpuboost as gb, gpuboost.xgboost as xgb

rng = np.random.default_rng(1)
X = np.asfortranarray(rng.normal(size=(900, 7)).astype("f4"))
y = X[:, 0] + rng.normal(size=900)
X[::9, 1] = np.nan
X.flags.writeable = False
frame = pd.DataFrame({"size": y + X[:, 2], "town": rng.choice(list("abcdef"), 900), "beds": rng.integers(5, size=900)})
sparse = scipy.sparse.random(900, 60, 0.05, format="csc", random_state=1)
grades, few = np.digitize(y, [-1, 0, 1]), {"device": "cpu", "n_estimators": 5}

untuned = gb.GPUBoostClassifier(device="cpu").fit(frame, y > 0)
untuned.warm_up().predict_proba(frame)
gb.GPUBoostRanker(**few).fit(X, grades, qid=np.arange(900) // 15).predict(X)
gb.GPUBoostRegressor(**few, objective="reg:quantileerror", quantile_alpha=[0.2, 0.5]).fit(frame, y).predict(frame)
gb.GPUBoostRegressor(**few, objective="count:poisson").fit(sparse, grades, eval_set=[(sparse, grades)])
gb.GPUBoostClassifier(**few, multi_strategy="multi_output_tree").fit(X, grades).booster_.shap_values(X)
gb.cv(gb.Dataset(X, y > 0), objective="binary:logistic", eval_metric="aucpr", **few)
gb.TreeLassoRegressor(alpha=30, device="cpu").fit(X[:80, 2:4], y[:80])
xgb.XGBClassifier(**few).fit(X, grades).predict(X)
for table in frame, sparse:
    model = gb.GPUBoostRegressor(**few).fit(table, y, sample_weight=grades + 1).booster_
    model.shap_values(table[:1])
    model.shap_values(table), model.diagnose(table, y), model.compress(table, y), model.apply(table)
"""


def kernels_wanted(program):
    output = subprocess.check_output([sys.executable, "-c", LISTING + program], cwd=CHECKOUT, text=True)
    return {line.split()[1] for line in output.splitlines() if line.startswith("wants")}


@pytest.mark.slow
def test_a_later_process_wants_only_kernels_that_the_command_made():
    made, wanted = kernels_wanted(COMPILE), kernels_wanted(USES)

    assert len(wanted) > 50
    assert wanted - made == set()


@pytest.fixture
def devices(monkeypatch):
    """The devices that the command runs its workloads on."""
    names = []
    monkeypatch.setattr(command, "WORKLOADS", {"all": names.append})
    return names


def test_a_gpu_that_is_present_gets_its_kernels_too(cuda, devices):
    assert main(["compile"]) == 0
    assert devices == ["cpu", "cuda:0"]


def test_a_gpu_that_is_named_must_be_usable(devices, capsys):
    assert main(["compile", "--device", "cuda:99"]) == 3
    assert "no usable GPU" in capsys.readouterr().err
    assert devices == []


def test_it_fails_if_no_cache_can_be_written(devices, monkeypatch, capsys):
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.devnull)
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)

    assert main(["compile", "--device", "cpu"]) == 1
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err
    assert devices == []
