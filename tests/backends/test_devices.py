"""Where arrays live, and where the work is done."""

import importlib
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.backends import select_backend
from gpuboost.training.plan import make_plan
from gpuboost.training.run import BoostingRun
from tests.support.helpers import assert_same_model, fit, make_table
from tests.support.sliced_jobs import Fit, scattered


class ForeignTensor:
    """A GPU array of another library, which must be told the stream that will read it."""

    def __init__(self, array):
        self.array, self.streams = array, []
        self.__cuda_array_interface__ = array.__cuda_array_interface__

    def __dlpack_device__(self):
        return 2, self.array.device.id

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array


def test_device_in_device_out_and_host_in_host_out(cuda):
    X, signal = make_table(300, 3)
    y = np.digitize(signal, [-1, 1]) * 10

    model = GPUBoostClassifier(n_estimators=2, learning_rate=1)
    model.fit(cuda.asarray(X), cuda.asarray(y), cuda.asarray(np.ones(300)))

    assert model.booster_.device == "cuda:0"
    for method in (model.predict, model.predict_proba, model.decision_function):
        assert (type(method(X)), type(method(cuda.asarray(X)))) == (np.ndarray, cuda.ndarray)
        np.testing.assert_array_equal(method(cuda.asarray(X)).get(), method(X))
    assert model.score(cuda.asarray(X), cuda.asarray(y)) == model.score(X, y) > 0.7
    assert model.predict_proba(cuda.asarray(X[:0])).shape == (0, 3)


def test_text_labels_of_device_rows_come_back_on_the_host(cuda):
    X, signal = make_table(200, 3)
    model = GPUBoostClassifier(n_estimators=2).fit(cuda.asarray(X), np.where(signal > 0, "yes", "no"))

    np.testing.assert_array_equal(model.predict(cuda.asarray(X)), model.predict(X))
    np.testing.assert_array_equal(model.predict_proba(cuda.asarray(X)).get(), model.predict_proba(X))


@pytest.mark.parametrize("dtype", ["i1", "f2", "i8", "?"])
def test_device_arrays_of_any_type_and_stride(cuda, dtype):
    X, y = make_table(200, 6)
    X = (X * 3).round().astype(dtype)

    booster = fit(cuda.asarray(X)[:, ::2], y, device="cuda", n_estimators=2)

    assert_same_model(booster, fit(X[:, ::2].astype(float), y, n_estimators=2))


def test_foreign_arrays_are_read_in_place_and_on_the_current_stream(cuda, emulated):
    X, y = make_table(60_000, 4)
    tensors = [ForeignTensor(cuda.asarray(array)) for array in (X, y, np.abs(y))]

    with cuda.cuda.Stream() as stream:
        booster = train(Dataset(*tensors), n_estimators=2, max_depth=2)
        booster.predict(tensors[0])

    assert [set(tensor.streams) for tensor in tensors] == [{stream.ptr}] * 3
    assert {launch.stream for launch in emulated.launches} == {stream.ptr}
    assert emulated.bytes_read < len(X)


@pytest.mark.slow
def test_a_fit_and_a_prediction_run_every_kernel(cuda, emulated):
    from gpuboost.backends.cuda.structs import KERNEL_SOURCE

    X, y = make_table(100, 20)

    controls = {"objective": "reg:absoluteerror", "subsample": 0.5, "max_leaves": 3, "pruning": "post"}

    for params in ({"colsample_bytree": 0.5}, controls | {"early_stopping_rounds": 1}):
        fit(X, y, device="cuda", n_estimators=1, **params).predict(cuda.asarray(X))
    sparse = importlib.import_module("cupyx.scipy.sparse").csr_matrix(scipy.sparse.csr_matrix(X * (X > 2)))
    fit(sparse, y, device="cuda", n_estimators=1).predict(sparse)
    many = np.tile(X, (20, 1))
    for rows in (cuda.asarray(many), type(sparse)(scipy.sparse.csr_matrix(many))):
        fit(X, y, device="cuda", n_estimators=1, max_depth=17).predict(rows)
    fit(X[:, :3], np.exp(y), device="cuda", n_estimators=1, objective="survival:cox")
    fit(X, y, n_estimators=1).shap_values(cuda.asarray(X))
    mixed = scipy.sparse.csr_array(np.column_stack([X, X[:, 0] > 2]))
    fit(mixed, y, device="cuda", n_estimators=1, max_depth=1)
    Fit(mixed, y, subsample=0.5, max_depth=2).check(scattered(len(X)), "cuda")

    launched = {launch.kernel for launch in emulated.launches}
    assert launched == set(re.findall(r"^KERNEL \S+\(.*?\) (\w+)", KERNEL_SOURCE, re.M))


def test_work_happens_on_the_gpu_that_holds_the_data(cuda, emulated):
    X, signal = make_table(300, 20)
    with cuda.cuda.Device(1):
        X_there, y_there = cuda.asarray(X), cuda.asarray(signal > 0)

    there = GPUBoostClassifier(n_estimators=2, device="cuda").fit(X_there, y_there)
    moved = GPUBoostClassifier(n_estimators=2, device="cuda:0").fit(X_there, y_there)

    assert (there.booster_.device, moved.booster_.device) == ("cuda:1", "cuda:0")
    assert moved.predict(X_there).device.id == moved.predict_proba(X_there).device.id == 1
    assert_same_model(there.booster_, moved.booster_)
    assert fit(X, signal > 0, objective="multi:softmax", n_estimators=1).predict(X_there).device.id == 1


def test_a_host_array_that_would_crowd_the_gpu_streams_through_it(emulated, monkeypatch):
    X, y = make_table(40_000, 30, levels=9)
    monkeypatch.setattr(emulated, "free_bytes", X.nbytes)
    monkeypatch.setattr("gpuboost.data.input.tables.BLOCK_BYTES", X.nbytes // 16)
    before = emulated.bytes_in_use

    data = Dataset(X, y, device="cuda")

    assert emulated.peak_bytes - before < 0.6 * X.nbytes
    assert_same_model(train(data, n_estimators=1, device="cpu"), fit(X, y, n_estimators=1))


def test_100_million_rows_of_13_features_need_under_6_gb(cuda, emulated, monkeypatch):
    monkeypatch.setattr("gpuboost.data.binning.cuts.SAMPLE_ROWS", 1000)

    def peak(n_rows):
        X, signal = make_table(n_rows, 13)
        X, y = cuda.asarray(X), cuda.asarray((signal > 0).astype("f4"))
        emulated.peak_bytes = before = emulated.bytes_in_use
        GPUBoostClassifier(n_estimators=1, max_depth=2).fit(X, y)
        return emulated.peak_bytes - before

    bytes_per_row = (peak(200_000) - peak(100_000)) / 100_000

    assert 13 < bytes_per_row < 59.5  # the rest is room for histograms


def test_a_fit_gives_its_device_memory_back(emulated):
    X, y = make_table(300, 3)
    before = emulated.bytes_in_use

    GPUBoostRegressor(n_estimators=2, device="cuda").fit(X, y)

    assert emulated.bytes_in_use == before < emulated.peak_bytes


def test_a_fit_survives_a_spoilt_capture(cuda, emulated, monkeypatch):
    def spoilt(stream):
        raise RuntimeError("cudaErrorStreamCaptureInvalidated")

    X, y = make_table(300, 3)
    monkeypatch.setattr(cuda.cuda.Stream, "end_capture", spoilt)

    with pytest.warns(RuntimeWarning, match="graph could not be captured"):
        booster = fit(X, y, device="cuda", n_estimators=2)

    assert_same_model(booster, fit(X, y, n_estimators=2))


@pytest.mark.parametrize("params", [{}, {"objective": "reg:absoluteerror"}, {"max_depth": 20}])
def test_a_round_is_captured_as_a_graph(cuda, params):
    X, y = make_table(300, 3)
    data, backend = Dataset(X, y), select_backend("cuda", 1)

    with backend.active():
        run = BoostingRun(data, make_plan(params | {"n_estimators": 1}, data), {}, backend)

    assert isinstance(run.grower.rounds.first.graph, cuda.cuda.Graph)


def test_large_host_arrays_are_predicted_on_the_gpu(emulated, monkeypatch):
    X, y = make_table(500, 3)
    booster = fit(X, y, n_estimators=4)
    expected = booster.predict(X)
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 1000)
    booster.device = "cuda"

    np.testing.assert_array_equal(booster.predict(X[:10]), expected[:10])
    assert not emulated.launches
    np.testing.assert_array_equal(booster.predict(X), expected)
    assert emulated.launches


def test_threads_fit_and_predict_at_once(device):
    X, y = make_table(2000 if device == "cuda" else 40_000, 8)

    def predict(depth):
        return fit(X, y, device=device, n_estimators=3, max_depth=depth).predict(X)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predict, [1, 2, 3, 4]))

    np.testing.assert_array_equal(together, [predict(depth) for depth in (1, 2, 3, 4)])


def test_a_gpu_that_does_not_exist_is_an_error(cuda):
    with pytest.raises(RuntimeError, match=r"cuda:99.*GPU\(s\)"):
        fit([[1]], [1], device="cuda:99")


WITHOUT_CUPY = """
import multiprocessing, pickle, sys
sys.modules["cupy"] = sys.modules["cuda"] = None
import numpy as np
from gpuboost import GPUBoostRegressor

X, expected, model = pickle.load(open("model.pkl", "rb"))
assert (model.predict(X) == expected).all()
assert (GPUBoostRegressor().load_model("model.json").predict(X) == expected).all()

def refit(_):
    return GPUBoostRegressor(n_estimators=4, n_jobs=2).fit(X, expected).predict(X).sum()

total = refit(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(refit, [0, 1]) == [total, total]
try:
    model.fit(X, expected)
except RuntimeError as error:
    print(error)
"""


def test_a_model_from_a_gpu_works_on_a_machine_without_cupy(cuda, tmp_path):
    X, y = make_table(300_000, 3)
    model = GPUBoostRegressor(n_estimators=4, device="cuda").fit(X[:300], y[:300])
    expected = model.predict(cuda.asarray(X)).get()
    model.save_model(tmp_path / "model.json")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps((X, expected, model)))
    script = f"import sys; sys.path[:] = {sys.path}\n{WITHOUT_CUPY}"

    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert run.returncode == 0, run.stderr
    assert "device='cuda' cannot be used" in run.stdout
    assert "[cuda12] or [cuda13]" in run.stdout


def test_pytorch_tensors_still_being_written_on_another_stream(real_gpu):
    torch = pytest.importorskip("torch")
    X, y = make_table(50_000, 8)
    source = torch.from_numpy(X).cuda()
    tensor, busy = torch.zeros_like(source), torch.ones(8192, 8192, device="cuda")
    expected = fit(X, y, device="cuda", n_estimators=3)
    torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(10):
            busy = busy @ busy
        tensor.copy_(source)
        booster = fit(tensor.requires_grad_(), y, device="cuda", n_estimators=3)

    assert_same_model(booster, expected)
    np.testing.assert_array_equal(torch.from_dlpack(booster.predict(tensor)).cpu(), expected.predict(X))


def test_jax_arrays(real_gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    X, y = make_table(50_000, 8)
    y = y.astype("f4")

    booster = fit(jnp.asarray(X), jnp.asarray(y), device="cuda", n_estimators=3)

    assert_same_model(booster, fit(X, y, n_estimators=3))
    assert isinstance(booster.predict(jnp.asarray(X)), real_gpu.ndarray)


@pytest.mark.parametrize("shape", [(3_000_000, 13), (1_000_000, 40), (60_000, 1000)])
def test_tables_that_fill_a_real_gpu(real_gpu, shape):
    X, signal = make_table(*shape, missing=0.01)
    params = {"objective": "binary:logistic", "n_estimators": 5, "max_depth": 10}

    expected = fit(X, signal > 0, **params)

    for _ in range(3):
        assert_same_model(fit(X, signal > 0, device="cuda", **params), expected)
