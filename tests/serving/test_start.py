"""A new process answers without Numba, and compiles on the side. Each test runs one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from gpuboost import Dataset, train
from tests.support.derived import fit_derived, make_shops
from tests.support.paths import CHECKOUT

RECORDS = [{"area": area, "town": town} for area in (1.5, 2.5, None) for town in ("Lima", "Oslo", None)]
HEAVY = "joblib", "llvmlite", "matplotlib", "narwhals", "numba", "pandas", "scipy", "sklearn", "tqdm"
PRELUDE = f"""
import json, os, sys, threading
import gpuboost
from gpuboost.serving import row_predictor

booster, records = gpuboost.Booster.load(sys.argv[1]), {RECORDS}

def answer():
    return [booster.predict(record).tolist()[0] for record in records]

def is_compiling():
    return any(thread.name == "gpuboost-compiler" for thread in threading.enumerate())
"""


@pytest.fixture(scope="module")
def booster():
    y = np.arange(len(RECORDS) * 10) % 9 % 4 % 3
    return train(Dataset(RECORDS * 10, y), objective="multi:softprob", n_estimators=5, n_jobs=1).warm_up()


@pytest.fixture
def run(booster, tmp_path):
    booster.save_model(tmp_path / "model.json")

    def run(program, **variables):
        command = [sys.executable, "-W", "error", "-c", PRELUDE + program, tmp_path / "model.json"]
        done = subprocess.run(command, cwd=CHECKOUT, env=os.environ | variables, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return run


def test_the_first_answers_import_nothing_heavy(run, booster, in_batches):
    one, many, loaded = run(f"""
import numpy as np
one, many = booster.predict(records[0]), booster.predict(records * 100)
booster.predict(np.full((1, 2), np.nan), output_margin=True, iteration_range=(0, 2))
assert not is_compiling()
print(json.dumps([one.tolist(), many.tolist(), [name for name in {HEAVY} if name in sys.modules]]))
""")

    assert loaded == []
    assert one + many == in_batches(booster.predict, RECORDS[:1] + RECORDS * 100).tolist()


def test_nor_do_those_of_a_model_with_derived_features(run, tmp_path):
    frame, y = make_shops()
    model = fit_derived(frame, y)
    model.save_model(tmp_path / "model.json")
    record = frame.dropna().to_dict("records")[0]

    answers, loaded = run(f"""
answers = [*booster.predict({record}), *booster.predict([{record}] * 100)]
print(json.dumps([answers, [name for name in {HEAVY} if name in sys.modules]]))
""")

    assert (answers, loaded) == (model.predict([record] * 101).tolist(), [])


def test_no_request_waits_for_the_compiler_and_the_kernel_takes_over(run, booster):
    answers = run("""
may_compile, compile = threading.Event(), row_predictor.row_kernels._work
row_predictor.row_kernels._work = lambda: (may_compile.wait(), compile())
answers = [answer(), answer()]
assert is_compiling()
may_compile.set()
while is_compiling():
    answers[1] = answer()
del row_predictor.numpy_walk.add_trees
print(json.dumps([*answers, answer()]))
""")

    assert answers == [booster.predict(RECORDS).tolist()] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_compiling_serves(run, booster):
    answers = run("""
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of the thread, which may not have ended yet
answer()
assert is_compiling()
if os.fork() == 0:
    row_predictor.row_kernels.run()
    del row_predictor.numpy_walk.add_trees
    print(json.dumps(answer()))
    sys.exit()
assert os.wait()[1] == 0
""")

    assert answers == booster.predict(RECORDS).tolist()


def test_an_exit_stops_the_compiler_cleanly_even_with_no_place_for_a_cache(run):
    """The null device stands in for a read-only folder, which root could write to."""
    program = """
import atexit
from numba.core import event
from gpuboost.serving import background

class Pause(event.RecordingListener):
    def on_start(self, started):
        has_begun.set()
        background._is_exiting.wait()

def report():
    print(json.dumps(row_predictor.row_kernels.is_done))

has_begun = threading.Event()
event.register("numba:run_pass", Pause())
atexit.register(report)
answer()
has_begun.wait()
"""

    assert run(program, NUMBA_CACHE_DIR=os.devnull, XDG_CACHE_HOME=os.devnull) is False


def test_requests_are_answered_if_compiling_fails(run, booster):
    answers, logged = run("""
import logging, logging.handlers
log = logging.handlers.BufferingHandler(9)
logging.getLogger("gpuboost").addHandler(log)
sys.modules["numba"] = None
while not log.buffer:
    answer()
print(json.dumps([answer(), [record.getMessage() for record in log.buffer]]))
""")

    assert answers == booster.predict(RECORDS).tolist()
    assert logged == ["gpuboost could not compile, so small requests stay slower."]
