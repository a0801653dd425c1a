"""A GPU that cannot work is found out before a fit or a prediction relies on it, and only once."""

import multiprocessing
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost import GPUBoostRegressor, backends
from gpuboost.backends import NoGpuError, probe, select_backend
from tests.support.helpers import assert_same_trees, fit, make_table

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(probe, "_failures", {})
    probe._probe.cache_clear()
    backends._announce_fallback.cache_clear()


def raising(message):
    def fail(*_):
        raise RuntimeError(message)

    return fail


@pytest.fixture
def openings(cuda, emulated, monkeypatch):
    """Counts the calls that need a context. They fail while `is_busy`, and in a forked child."""
    state, parent = SimpleNamespace(count=0, is_busy=False), os.getpid()

    def mem_info(_):
        state.count += 1
        if state.is_busy or os.getpid() != parent:
            raise RuntimeError("cudaErrorDevicesUnavailable" if state.is_busy else "cudaErrorInitializationError")
        return emulated.free_bytes, emulated.total_bytes

    monkeypatch.setattr(cuda.cuda.Device, "mem_info", property(mem_info))
    return state


FAULTS = {
    "NVRTC cannot be loaded .libnvrtc": lambda cuda: (nvrtc, "nvrtcVersion", raising("libnvrtc is absent")),
    "cannot compile for this GPU, sm_90": lambda cuda: (nvrtc, "nvrtcGetSupportedArchs", lambda: (0, [75, 80])),
    "a CUDA 11 driver cannot run": lambda cuda: (cuda.cuda.runtime, "driverGetVersion", lambda: 11080),
    "cannot be opened .busy": lambda cuda: (cuda.cuda.Device, "mem_info", property(raising("busy"))),
    "cannot be opened .forked": lambda cuda: (cuda.cuda.runtime, "getDeviceCount", raising("forked")),
    "the oldest supported is sm_100": lambda cuda: (probe, "OLDEST_GPU", 100),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_auto_falls_back_to_the_cpu_and_cuda_names_the_reason(cuda, emulated, monkeypatch, caplog, reason):
    X, y = make_table(100, 3)
    expected = fit(X, y, n_estimators=2)
    monkeypatch.setattr(*FAULTS[reason](cuda))
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 0)

    booster = fit(X, y, device="auto", n_estimators=2)

    assert booster.device == "cpu"
    assert_same_trees(booster, expected)
    booster.device = "cuda"
    np.testing.assert_array_equal(booster.predict(X), expected.predict(X))
    assert not emulated.launches
    assert caplog.text.count("gpuboost is using the CPU") == 1
    with pytest.raises(NoGpuError, match=reason):
        GPUBoostRegressor(device="cuda").fit(X, y)


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_gpu_is_probed_once(openings, is_busy):
    openings.is_busy = is_busy

    names = {select_backend("auto", 1).name for _ in range(3)}

    assert (names, openings.count) == ({"cpu" if is_busy else "cuda:0"}, 1)


def test_asking_for_cuda_tries_a_failed_gpu_again(openings):
    openings.is_busy = True
    assert select_backend("auto", 1).name == "cpu"
    openings.is_busy = False

    assert [select_backend(device, 1).name for device in ("auto", "cuda", "auto")] == ["cpu", "cuda:0", "cuda:0"]


def test_a_forked_child_does_not_trust_its_parents_probe(openings):
    assert select_backend("auto", 1).name == "cuda:0"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(select_backend("auto", 1).name != "cpu")
    )

    child.start()
    child.join()

    assert child.exitcode == 0


def test_a_machine_without_a_gpu_gives_cudas_reason_and_logs_nothing(emulated, caplog):
    assert select_backend("auto", 1).name == "cuda:0"
    emulated.is_plugged_in = False

    assert select_backend("auto", 1).name == "cpu"
    assert not caplog.text
    with pytest.raises(NoGpuError, match=r"CuPy finds no GPU \(cudaErrorNoDevice"):
        select_backend("cuda", 1)


def test_a_failed_import_of_cupy_is_not_repeated_for_each_fit(cuda, monkeypatch):
    attempts = []

    def find_spec(name, *_):
        if name == "cupy":
            attempts.append(name)
            raise ImportError("libcudart is absent")

    monkeypatch.delitem(sys.modules, "cupy")
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])

    assert {select_backend("auto", 1).name for _ in range(3)} == {"cpu"}
    assert len(attempts) == 1
    sys.modules["cupy"] = cuda  # the user has repaired and imported it
    assert select_backend("auto", 1).name == "cuda:0"
