"""Long runs, killed processes, threads, forks and fits that diverge."""

import contextlib
import gc
import itertools
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import psutil
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, cv, scalar, train
from gpuboost.callbacks import Checkpoint
from gpuboost.objectives import OBJECTIVES
from gpuboost.utils.files import write_atomically
from tests.support.helpers import Recorder, make_table
from tests.support.losses import rows_for
from tests.support.paths import CHECKOUT

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

X, Y = make_table(1200, 3, missing=0.1)
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=(np.argsort(np.argsort(Y + Y[::-1])) // 25).astype(str))
LABELS = np.array(["a", "b", "c"])[np.digitize(Y, [-1, 1])]
FORK = multiprocessing.get_context("fork")


def fresh_loss():
    """A new function object each time, as in a notebook cell or a tuning loop."""
    return scalar(lambda y, margin: (margin - y, 1.0))


def refused_fit(**params):
    with contextlib.suppress(FloatingPointError):
        GPUBoostRegressor(learning_rate=1e300, **params).fit(X, Y)


FITS = {
    "frame": lambda **params: GPUBoostClassifier(**params).fit(FRAME, LABELS).predict_proba(FRAME),
    "callbacks": lambda **params: GPUBoostRegressor(callbacks=[Recorder()], **params).fit(X, Y, eval_set=[(X, Y)]),
    "scalar": lambda **params: GPUBoostRegressor(objective=fresh_loss(), **params).fit(X, Y),
    "cv": lambda **params: cv(Dataset(X, Y, device=params["device"]), 2, **params),
    "diverging": refused_fit,
}


@contextlib.contextmanager
def no_cycle_collector():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.slow
def test_200_fits_leak_no_host_memory():
    def fit_each(n_times):
        for _, run in itertools.product(range(n_times), FITS.values()):
            run(n_estimators=2, max_depth=2, device="cpu", n_jobs=1)
        gc.collect()
        process = psutil.Process()
        return np.array([tracemalloc.get_traced_memory()[0], process.memory_info().rss, process.num_fds()])

    fit_each(2)
    tracemalloc.start()
    growth = np.diff([fit_each(40 // len(FITS)) for _ in range(6)], axis=0)
    tracemalloc.stop()

    # A leak grows in every stretch of 40 fits, by 190 kB for one column of each; Python's own tables grow only once.
    np.testing.assert_array_less(np.median(growth, axis=0), [60_000, 1_000_000, 1])


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_device_memory_comes_back_without_the_cycle_collector(emulated, name):
    with no_cycle_collector():
        before = emulated.bytes_in_use
        FITS[name](n_estimators=2, max_depth=2, device="cuda")

        assert emulated.bytes_in_use == before < emulated.peak_bytes


def count_calls(action, fatal_call=None):
    """Run it, and have the system kill this process as the given call or return happens."""
    calls = itertools.count()

    def watch(*_):
        if next(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    action()
    sys.setprofile(None)
    return next(calls)


def run_until_killed(target, *arguments):
    child = FORK.Process(target=target, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("estimator", "n_rows", "params", "interval"),
    [
        (GPUBoostClassifier, 1200, {"n_estimators": 12, "subsample": 0.6, "max_depth": 3}, 2),
        (GPUBoostClassifier, 1200, {"early_stopping_rounds": 4, "learning_rate": 0.6}, 1),
        (GPUBoostRegressor, 1200, {"n_estimators": 6, "early_stopping_rounds": 9, "objective": "reg:absoluteerror"}, 1),
        (GPUBoostRegressor, 90, {}, 100),
        (GPUBoostRegressor, 1200, {}, 40),
    ],
    ids=["sampled", "stopping early", "never stopping", "fixed defaults", "tuned defaults"],
)
@pytest.mark.slow
def test_a_fit_killed_at_any_moment_resumes_to_the_same_file(estimator, n_rows, params, interval, tmp_path):
    rows = FRAME[:n_rows], (LABELS if estimator is GPUBoostClassifier else Y)[:n_rows], np.arange(n_rows) % 7 / 2
    checkpoint, final = tmp_path / "checkpoint.json", tmp_path / "final.json"

    def run():
        model = estimator(callbacks=[Checkpoint(checkpoint, interval)], device="cpu", n_jobs=1, **params)
        model.fit(*rows, init_model=checkpoint if checkpoint.exists() else None).save_model(final)
        return final.read_bytes()

    expected = run()
    checkpoint.unlink()
    n_calls, n_resumed = count_calls(run), 0
    for share in (0.5, 0.7, 0.85, 0.93):
        checkpoint.unlink()
        run_until_killed(count_calls, run, int(share * n_calls))
        n_resumed += checkpoint.exists()
        assert run() == expected
    assert n_resumed
    assert run() == expected  # as if killed after the last checkpoint


def test_a_save_killed_at_any_moment_leaves_one_whole_file(tmp_path):
    path = tmp_path / "m.json"

    def save():
        write_atomically(path, b"new" * 10_000)

    path.write_bytes(b"old")
    found = set()
    for fatal_call in np.linspace(0, 0.95 * min(count_calls(save), count_calls(save)), 25).astype(int):
        path.write_bytes(b"old")
        run_until_killed(count_calls, save, fatal_call)
        found.add(path.read_bytes())

    assert found == {b"old", b"new" * 10_000}
    assert all(litter.name.startswith(".gpuboost-") for litter in set(tmp_path.iterdir()) - {path})


def default_fit(seed):
    model = GPUBoostRegressor(random_state=seed, device="cpu").fit(FRAME, Y)
    return model.predict(pd.concat([FRAME] * 3))


def test_forked_workers_fit_after_a_default_fit():
    expected = [default_fit(seed) for seed in (0, 1)]

    with FORK.Pool(2) as pool:
        np.testing.assert_array_equal(pool.map_async(default_fit, (0, 1)).get(120), expected)


def test_threads_share_data_models_and_a_first_compilation():
    data, start = Dataset(FRAME, Y), Barrier(4)
    shared = train(data, n_estimators=5)
    unseen_loss = scalar(lambda y, margin: (math.tanh(margin - y) / 1.25, 1.0))
    jobs = [
        lambda: train(data, objective=unseen_loss, n_estimators=3).predict(FRAME),
        lambda: train(data, objective="reg:quantileerror", n_estimators=3).predict(FRAME),
        lambda: train(data, n_estimators=2, init_model=shared).predict(FRAME),
        lambda: cv(data, 2, n_estimators=3, eval_metric="mae").predictions,
        lambda: shared.predict(FRAME),
        lambda: default_fit(0)[: len(Y)],
    ]

    def run_all(_):
        start.wait()
        return [job() for job in jobs]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run_all, range(4)))

    np.testing.assert_array_equal(together, [[job() for job in jobs]] * 4)


WITHOUT_A_CACHE = """
from gpuboost import Booster
from gpuboost.backends.cpu.grow.gradients import compile_derivatives

compile_derivatives(None, False, True)
print(*Booster.load("tests/version_1/model_version_1.json").predict([[0, 0, float("nan")]], output_margin=True))
"""


def test_numba_needs_no_place_for_its_cache():
    """The null device stands in for a read-only folder, which root could write to."""
    environment = os.environ | {"NUMBA_CACHE_DIR": os.devnull, "XDG_CACHE_HOME": os.devnull}
    command, root = [sys.executable, "-c", WITHOUT_A_CACHE], CHECKOUT

    assert subprocess.check_output(command, env=environment, cwd=root, text=True) == "-0.25\n"


RECKLESS = {"reg_lambda": 0, "min_child_weight": 0, "max_depth": 3, "n_jobs": 1}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_reckless_fit_raises_or_predicts_numbers(objective, tmp_path):
    data, wrong = Dataset(X[:200], **rows_for(objective, Y[:200])), []
    for rate, n_rounds, step in itertools.product([5, 1e3, 1e30, 1e300, 1.7e308], [1, 2, 40], [0, 1]):
        params = RECKLESS | {"learning_rate": rate, "n_estimators": n_rounds, "max_delta_step": step}
        try:
            booster = train(data, objective=objective, **params)
        except FloatingPointError as error:
            assert "diverged" in str(error)  # noqa: PT017 (not raising is right too)
            continue
        if not np.isfinite(booster.predict(X[:200])).all():
            wrong.append(params)
            continue
        booster.save_model(tmp_path / "m.json")
        Booster.load(tmp_path / "m.json")
    assert wrong == []


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("part", [0, 1], ids=["gradient", "hessian"])
@pytest.mark.parametrize("params", [{}, {"subsample": 0.3}, {"max_delta_step": 1}], ids=str)
def test_one_bad_derivative_in_the_last_round_is_an_error(device, params, part, bad):
    calls = itertools.count()

    def loss(y, margin):
        derivatives = margin - y, margin * 0 + 1
        if next(calls) == 1:
            derivatives[part][7] = bad
        return derivatives

    with pytest.raises(FloatingPointError, match="diverged"):
        train(Dataset(X[:64], Y[:64]), objective=loss, base_score=0, n_estimators=2, device=device, **params)
