"""Tests that take the `cuda` fixture run on a GPU where there is one, and otherwise under the emulator."""

import importlib.util
import os
import signal
import sys

import pytest


def _has_gpu():
    return bool(importlib.util.find_spec("cupy")) and importlib.import_module("cupy").cuda.is_available()


HAS_GPU = _has_gpu()
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before any test imports MLflow, or starts a process that does


def pytest_addoption(parser):
    parser.addoption("--no-memory-pool", action="store_true", help="let compute-sanitizer see where each array ends")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would leave the files with the fewest tests, however slow, to last
    if config.getoption("--no-memory-pool"):
        sys.modules["cupy"].cuda.set_allocator(None)


def pytest_report_header():
    return f"CUDA tests run {'on the GPU' if HAS_GPU else 'under the emulator'}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        if "cuda" in item.fixturenames or parameters.get("device") == "cuda":
            item.add_marker("cuda")
    items.sort(key=lambda item: item.get_closest_marker("runs_first") is None)


@pytest.fixture(scope="session", autouse=True)
def _emulator_installed(tmp_path_factory):
    if not HAS_GPU:
        own = tmp_path_factory.getbasetemp()
        whole_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        importlib.import_module("tests.emulator").install(whole_run / "kernels")


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts a background job with SIGINT ignored, and Python then leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def cuda(monkeypatch):
    """The cupy module, real or emulated. Without this fixture, the emulated machine has no GPU."""
    cupy = sys.modules["cupy"]
    if HAS_GPU:
        yield cupy
        return
    monkeypatch.setattr(cupy.machine, "is_plugged_in", True)
    monkeypatch.setattr(cupy.machine, "faults", [])
    yield cupy
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    assert not cupy.machine.faults


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def emulated(request):
    """The emulated machine's counters and settings."""
    if HAS_GPU:
        pytest.skip("looks inside the emulator")
    machine = request.getfixturevalue("cuda").machine
    machine.reset_counts()
    return machine


@pytest.fixture
def large_gpu(emulated, monkeypatch):
    """The emulated machine with as many multiprocessors as an H100, so that small tables cannot fill its grids."""
    from gpuboost.backends.cuda.gpu import get_gpu

    monkeypatch.setattr(get_gpu(0), "n_multiprocessors", 132)
    return emulated


@pytest.fixture
def real_gpu(cuda):
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return cuda


@pytest.fixture
def xgb():
    return pytest.importorskip("xgboost")
