"""`python -m gpuboost check`, on shrunken tables."""

import contextlib
import copy
import dataclasses
import getpass
import os
import re
import signal
import sys
import time
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest

from gpuboost import Booster, Dataset, train
from gpuboost.__main__ import main
from gpuboost.check import command, comparison, system, trial
from gpuboost.check.cases import CASES
from gpuboost.check.differences import array_difference, model_difference
from gpuboost.check.redaction import redact
from gpuboost.check.worker import Worker, WorkerError
from gpuboost.trees.forest import CategorySet
from tests.support.helpers import make_table
from tests.support.paths import CHECKOUT

SMALL = {case.name: dataclasses.replace(case, n_rows=400, n_rounds=2, n_explained=40) for case in CASES}


class InlineWorker:
    """Runs the GPU's half in this process, which has the emulator and a test's patches."""

    def submit(self, function, *arguments):
        self.value = function(*arguments)

    def result(self):
        return self.value

    def stop(self):
        pass


@pytest.fixture
def check(monkeypatch, capsys):
    """Runs the command on some cases, and returns its exit status and its report."""
    monkeypatch.setattr(command, "Worker", InlineWorker)
    monkeypatch.setattr(command, "driver_version", lambda: "580.65.06")

    def run(*names, device="cuda"):
        monkeypatch.setattr(command, "CASES", [SMALL[name] for name in names])
        return main(["check", "--device", device]), capsys.readouterr().out

    return run


def outcomes(report, name):
    """The last column of a case's lines."""
    return [line.split()[-1] for line in report.splitlines() if line.startswith(f"{name} ")]


@pytest.mark.slow
def test_a_sound_gpu_passes_every_kind_of_table(check, cuda):
    status, report = check(*SMALL)

    assert (status, report.splitlines()[-1][:6]) == (0, "PASSED")
    assert list(SMALL) == ["dense", "categorical", "sparse", "multiclass", "vectors", "ranking"]
    assert [outcomes(report, name) for name in SMALL] == [["identical"] * 3] * 6
    assert cuda.cuda.runtime.getDeviceProperties(0)["name"].decode() in report
    assert re.search(rf"numpy {np.__version__}.*Driver +580.65.06.*NVRTC \d+\.\d", report, re.DOTALL)


@pytest.mark.parametrize("name", SMALL)
def test_the_gpu_does_each_step_even_for_a_small_table(emulated, monkeypatch, name):
    timing, launches = trial.Trial.timing, {}

    @contextlib.contextmanager
    def counting_launches(self, step):
        emulated.reset_counts()
        with timing(self, step):
            yield
        launches[step] = {launch.kernel for launch in emulated.launches}

    monkeypatch.setattr(trial.Trial, "timing", counting_launches)

    result = trial.run_trial(SMALL[name], "cuda:1")

    assert (result.error, result.results["fit"].device) == (None, "cuda:1")
    assert (result.results["fit"].model.forest.nodes["left"] > 0).sum() > 5
    assert launches["fit"]
    assert launches["predict"] & {"predict_by_row", "predict_sparse_by_row", "add_leaf_values"}
    assert ("each" if name == "vectors" else "add_shap") in launches["SHAP"]  # vector leaves are explained by formulas


def test_only_the_second_run_is_timed(check, cuda, monkeypatch):
    times = iter([9.0, 9.0, 0.25, 0.125])

    def run_trial(*arguments):
        return dataclasses.replace(trial.run_trial(*arguments), seconds=dict.fromkeys(trial.STEPS, next(times)))

    monkeypatch.setattr(comparison, "run_trial", run_trial)

    assert re.search(r"dense +400 +2 +fit +250\.0 +125\.0 +2\.0x", check("dense")[1])


@pytest.mark.parametrize("faulty_runs", [{0, 1}, {0}, {1}], ids=["always", "first run", "second run"])
def test_one_wrong_bit_in_a_model_is_found_and_named(check, cuda, monkeypatch, faulty_runs):
    gpu_fits, values = [], []

    def faulty_train(data, **params):
        booster = train(data, **params)
        if params["device"] != "cpu":
            if len(gpu_fits) in faulty_runs:
                nodes = booster.model.forest.nodes[booster.model.forest.offsets[1] :]
                values[:] = float(nodes["value"][2]), float(np.nextafter(nodes["value"][2], np.inf))
                nodes["value"][2] = values[1]
            gpu_fits.append(booster)
        return booster

    monkeypatch.setattr(trial, "train", faulty_train)

    status, report = check("dense")

    assert (status, outcomes(report, "dense")) == (1, ["DIFFERENT", "identical", "identical"])
    assert re.search(rf"tree 1, node 2, value: CPU {values[0]!r} \(0x\w+\), GPU {values[1]!r} \(0x\w+\)", report)
    assert report.splitlines()[-1].startswith("FAILED: dense.")


@pytest.mark.parametrize(("method", "index"), [("predict", [7]), ("shap_values", [7, 3])])
def test_one_wrong_bit_in_a_prediction_or_a_shap_value_is_found(check, cuda, monkeypatch, method, index):
    sound = getattr(Booster, method)

    def faulty(booster, X):
        values = sound(booster, X)
        if isinstance(values, cuda.ndarray):
            values = values.get()
            values.view(np.int64)[tuple(index)] ^= 1
        return values

    monkeypatch.setattr(Booster, method, faulty)

    status, report = check("dense")

    assert (status, outcomes(report, "dense").count("DIFFERENT")) == (1, 1)
    assert re.search(rf"1 of [\d,]+ values, first at {re.escape(str(index))}: CPU", report)


def test_a_kernel_that_raises_is_reported_without_private_details_and_the_other_cases_run(check, cuda, monkeypatch):
    def faulty_train(data, **params):
        if params["device"] != "cpu" and params["objective"] == "binary:logistic":
            raise RuntimeError(f"cudaErrorIllegalAddress in {Path.home() / 'secret' / 'histogram.cubin'}")
        return train(data, **params)

    monkeypatch.setattr(trial, "train", faulty_train)

    status, report = check("dense", "multiclass")

    assert (status, outcomes(report, "dense"), outcomes(report, "multiclass")) == (1, ["ERROR"], ["identical"] * 3)
    assert "RuntimeError: cudaErrorIllegalAddress in .../histogram.cubin" in report
    assert "in gpuboost.check.trial.run_trial, line" in report
    assert not re.search(rf"secret|{re.escape(str(CHECKOUT))}/", report)


def test_warnings_are_reported_once(check, cuda, monkeypatch):
    def warning_train(data, **params):
        if params["device"] != "cpu":
            warnings.warn("No graph was captured.", RuntimeWarning, stacklevel=1)
        return train(data, **params)

    monkeypatch.setattr(trial, "train", warning_train)

    status, report = check("dense")

    assert (status, report.count("GPU, RuntimeWarning: No graph was captured.")) == (0, 1)
    assert "PASSED, with warnings" in report


broken = []


def trial_that_breaks_its_process(case, device, *reference):
    """The CPU stands in for the GPU. As in CUDA, after one fault every later call of the process fails."""
    if device != "cpu" and case.name == "dense":
        os.kill(os.getpid(), signal.SIGKILL)
    if device != "cpu" and (broken or case.name == "categorical"):
        broken.append(case)
        return trial.Trial(error="cudaErrorIllegalAddress")
    return trial.run_trial(case, "cpu", *reference)


def describe_no_gpu(*_):
    return {}


def test_a_crashed_or_broken_process_is_replaced(check, monkeypatch):
    monkeypatch.setattr(command, "Worker", Worker)
    monkeypatch.setattr(command, "describe_gpu", describe_no_gpu)
    monkeypatch.setattr(comparison, "run_trial", trial_that_breaks_its_process)

    status, report = check("dense", "categorical", "multiclass")

    assert (status, outcomes(report, "multiclass")) == (1, ["identical"] * 3)
    assert "killed by signal 9" in report
    assert "FAILED: dense, categorical." in report


def test_a_hung_process_is_an_error(monkeypatch):
    monkeypatch.setattr("gpuboost.check.worker.TIMEOUT_SECONDS", 0.1)
    worker = Worker()
    worker.submit(time.sleep, 600)

    with pytest.raises(WorkerError, match=r"no answer in 0\.1 s"):
        worker.result()
    worker.stop()


@pytest.mark.parametrize(
    ("driver", "advice"),
    [
        ("580.65.06", r"Driver 580.65.06 takes .*cupy-cuda13x"),
        ("550.54", r"Driver 550.54 takes .*cupy-cuda12x"),
        ("470.1", r"Driver 470.1 is too old.*Install driver 580.*cupy-cuda13x"),
        (None, r"No NVIDIA driver.*Install driver 580.*cupy-cuda13x"),
    ],
)
def test_without_cupy_it_says_what_to_install_for_the_driver(check, monkeypatch, driver, advice):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(command, "driver_version", lambda: driver)

    status, report = check("dense")

    assert status == 3
    assert re.search(rf"NO USABLE GPU: .*cupy cannot be imported.*{advice}", report, re.DOTALL)


def test_a_gpu_that_does_not_exist_needs_no_installing(check, cuda):
    status, report = check("dense", device="cuda:99")

    assert (status, "GPU(s), numbered from 0" in report, "pip install" in report) == (3, True, False)


def test_the_advice_names_the_packages_of_the_extras():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

    for extra in system.EXTRAS:
        assert list(extra.requirements) == project["optional-dependencies"][extra.name]


@pytest.mark.parametrize(
    ("script", "version"),
    [("echo 580.65.06; echo 580.65.06", "580.65.06"), ("echo 1.2 failed; exit 9", None), (None, None)],
)
def test_the_drivers_version_comes_from_nvidia_smi(tmp_path, monkeypatch, script, version):
    if script:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert system.driver_version() == version


@pytest.mark.parametrize("arguments", [[], ["chek"], ["check", "--device", "cpu"], ["check", "--device", "cuda:x"]])
def test_bad_arguments_get_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)

    assert "usage: python -m gpuboost" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No access to '/home/Ada Byron/.cache/gpuboost/a.cubin'", "No access to '.../a.cubin'"),
        ("-I/opt/ada/env/cuda_kernels and /scratch/ada", "-I.../cuda_kernels and .../<user>"),
        (r"C:\Users\ada\nvrtc.dll is locked by ada", ".../nvrtc.dll is locked by <user>"),
        ("/scratch/team/project/ is full", ".../ is full"),
        ("1/2 of the bins and/or rows adapt", "1/2 of the bins and/or rows adapt"),
    ],
)
def test_paths_and_the_users_name_are_redacted(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/home/Ada Byron")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")

    assert redact(text) == expected


def test_arrays_are_compared_by_their_bits():
    assert array_difference(np.array([np.nan]), np.array([np.nan])) is None
    assert "first at [1]: CPU 0.0 (0x0), GPU -0.0 (0x8000" in array_difference(np.zeros(2), np.array([0.0, -0.0]))
    assert "CPU float64 (2,), GPU float32 (2,)" in array_difference(np.zeros(2), np.zeros(2, "f4"))


def test_every_part_of_a_model_is_compared():
    X, y = make_table(200, 2, levels=6)
    data = Dataset(X, y, categorical_features=[0, 1])
    booster = train(data, n_estimators=2, max_depth=2, eval_set=[data], device="cpu")
    model, forest = booster.model, booster.model.forest
    history = copy.deepcopy(model.history)
    next(iter(history["evals"].values()))["rmse"][1] += 1

    def difference(history=model.history, **parts):
        changed = dataclasses.replace(model, forest=dataclasses.replace(forest, **parts), history=history)
        return model_difference(booster, Booster(changed))

    assert difference() is None
    assert difference(intercept=forest.intercept + 1).startswith("intercept")
    assert difference(sets=(CategorySet(b"\xff", False), *forest.sets[1:])).startswith("tree 0, node 0, categories")
    assert difference(offsets=forest.offsets - [0, 0, 2]).startswith("tree 1, number of nodes")
    assert difference(offsets=forest.offsets[:2]) == "number of trees: CPU 2, GPU 1"
    assert difference(history).startswith("rmse by round, 1 of 2 values, first at [1]")


def test_a_difference_in_a_leaf_vector_is_found():
    X, y = SMALL["vectors"].make_rows()[:2]
    booster = train(Dataset(X, y), n_estimators=2, device="cpu", **SMALL["vectors"].params)
    forest = dataclasses.replace(booster.model.forest, leaf_vectors=2 * booster.model.forest.leaf_vectors)

    assert model_difference(booster, Booster(dataclasses.replace(booster.model, forest=forest))).startswith("leaf vec")
