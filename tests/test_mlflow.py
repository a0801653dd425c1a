"""`gpuboost.mlflow` logs native models to a local store, and MLflow loads and serves them."""

import json
import os
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor, train
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.features import Arithmetic, CategoryCount
from tests.support.paths import CHECKOUT

mlflow, pd = pytest.importorskip("mlflow"), pytest.importorskip("pandas")
psutil, requests = pytest.importorskip("psutil"), pytest.importorskip("requests")
flavor = pytest.importorskip("gpuboost.mlflow")

NUMBERS = np.random.default_rng(0).normal(size=(120, 2)).astype(np.float32)
FRAME = pd.DataFrame(
    {
        "city": pd.Categorical(np.tile(["Oslo", "Lima", None], 40)),
        "area": np.where(NUMBERS[:, 0] > 1, np.nan, NUMBERS[:, 0]),
        "rooms": np.arange(120) % 5,
        "sold": pd.date_range("2024-01-01", periods=120, tz="UTC"),
    }
)
TARGET = NUMBERS[:, 0] + 2 * (FRAME["city"] == "Oslo").to_numpy() + FRAME["rooms"].to_numpy() / 3 + np.arange(120) / 40
LABELS = np.where(TARGET > 2.5, "dear", "cheap")
DERIVED = [CategoryCount(0, [30, 50]), Arithmetic("+", 1, 2, 1 / 3)]
RECORDS = [
    {"city": "Oslo", "area": 0.5, "rooms": 4, "sold": "2024-04-01T09:30:00+02:00"},
    {"city": "Paris", "area": None, "rooms": None, "sold": "2024-01-02"},
    {"city": None, "area": -1, "rooms": 0, "sold": None},
]
ROWS = pd.DataFrame(RECORDS).assign(sold=pd.to_datetime(["2024-04-01 07:30", "2024-01-02 00:00", None], utc=True))


@pytest.fixture(scope="module")
def classifier():
    return GPUBoostClassifier(n_estimators=20).fit(FRAME, LABELS)


@pytest.fixture(scope="module")
def store(classifier, tmp_path_factory):
    """The URI of a local store, in whose registry the classifier is version 1 of "houses"."""
    folder = tmp_path_factory.mktemp("store")
    uri = f"sqlite:///{folder}/mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        mlflow.set_tracking_uri(uri)
        with mlflow.start_run():
            flavor.log_model(classifier, registered_model_name="houses", input_example=FRAME[:3])
        yield uri
        mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def ask(store, tmp_path_factory):
    """Posts JSON to `mlflow models serve`, which runs where the only gpuboost is the one logged with the model."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "gpuboost.py").write_text("raise ImportError('the server must use the logged code')")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": store,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(folder),
    }
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/houses/1", "--env-manager", "local"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with (folder / "log").open("w") as log, requests.Session() as session:
        session.trust_env = False  # no proxy
        server = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
        try:
            deadline = time.monotonic() + 300
            while not is_up(session, port):
                assert server.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield lambda **body: session.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=300)
        finally:
            if server.poll() is None:
                for process in [server, *server.children(recursive=True)]:
                    process.kill()
            server.wait()


def is_up(session, port):
    try:
        return session.get(f"http://127.0.0.1:{port}/ping", timeout=300).ok
    except requests.ConnectionError:
        return False


@pytest.mark.slow
def test_a_server_answers_with_classes_or_probabilities(ask, classifier):
    classes = ask(dataframe_records=RECORDS).json()
    probabilities = ask(dataframe_records=RECORDS, params={"method": "predict_proba"}).json()

    assert classes == {"predictions": classifier.predict(ROWS).tolist()}
    assert set(classes["predictions"]) == {"cheap", "dear"}
    expected = [{"cheap": cheap, "dear": dear} for cheap, dear in classifier.predict_proba(ROWS).tolist()]
    assert probabilities == {"predictions": expected}


@pytest.mark.parametrize("key", ["dataframe_records", "inputs", "instances"])
def test_a_record_alone_gets_the_same_answer_although_whole_columns_are_null(ask, classifier, key):
    answers = [ask(**{key: [record]}, params={"method": "decision_function"}).json() for record in RECORDS]

    assert answers == [{"predictions": [margin]} for margin in classifier.decision_function(ROWS).tolist()]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"dataframe_records": [{"city": "Oslo", "area": 1, "room": 2, "sold": None}]}, "missing inputs ['rooms']"),
        ({"dataframe_records": [RECORDS[0] | {"area": "large"}]}, "column 'area' holds text"),
        ({"dataframe_records": [RECORDS[0] | {"sold": "today"}]}, "column 'sold'"),
        ({"dataframe_records": RECORDS, "params": {"method": "save_model"}}, "method must be one of"),
    ],
)
def test_a_bad_request_is_told_why(ask, body, message):
    response = ask(**body)

    assert response.status_code == 400
    assert message in response.json()["message"]


def test_a_logged_model_loads_as_itself_and_as_a_python_function(store, classifier):
    search_path = list(sys.path)

    native, served = flavor.load_model("models:/houses/1"), mlflow.pyfunc.load_model("models:/houses/1")

    assert type(native) is GPUBoostClassifier
    np.testing.assert_array_equal(native.predict_proba(FRAME), classifier.predict_proba(FRAME))
    np.testing.assert_array_equal(served.predict(FRAME), classifier.predict(FRAME))
    assert sys.path == search_path  # or this process's workers would import the logged code


def test_the_requirements_are_the_dependencies_and_never_gpuboost(store):
    folder = Path(mlflow.artifacts.download_artifacts("models:/houses/1"))
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]

    names = [line.partition("==")[0] for line in (folder / "requirements.txt").read_text().splitlines()]

    assert sorted(names) == sorted(["mlflow", *(requirement.partition(">=")[0] for requirement in declared)])
    assert "gpuboost" not in (folder / "conda.yaml").read_text()
    assert (folder / "code/gpuboost/cuda_kernels/histograms").is_dir()


class Subclass(GPUBoostRegressor):
    pass


@pytest.mark.parametrize(
    ("fit", "rows", "kind"),
    [
        (lambda: train(Dataset(FRAME, TARGET > 2.5), objective="binary:logistic", n_estimators=5), FRAME, Booster),
        (lambda: Subclass(n_estimators=5).fit(NUMBERS, NUMBERS), NUMBERS, GPUBoostRegressor),
        (
            lambda: GPUBoostRanker(n_estimators=5).fit(FRAME, TARGET > 2, qid=np.arange(120) // 20),
            FRAME,
            GPUBoostRanker,
        ),
        (lambda: TreeLassoRegressor(alpha=0.1).fit(NUMBERS, TARGET), NUMBERS, TreeLassoRegressor),
        (lambda: train(with_derived(Dataset(FRAME, TARGET), DERIVED), n_estimators=5), FRAME, Booster),
    ],
    ids=["booster", "subclass", "ranker", "lasso", "derived"],
)
def test_every_kind_of_model_is_saved_and_scores_json(fit, rows, kind, tmp_path):
    from mlflow.pyfunc.scoring_server import invocations

    model = fit()
    body = {"inputs": rows.tolist()} if rows is NUMBERS else {"dataframe_records": RECORDS}

    flavor.save_model(model, tmp_path, extra_pip_requirements=["pandas"])

    assert type(flavor.load_model(tmp_path)) is kind
    served = mlflow.pyfunc.load_model(str(tmp_path))
    np.testing.assert_array_equal(served.predict(rows), model.predict(rows))
    response = invocations(json.dumps(body), "application/json", served, served.metadata.get_input_schema())
    assert json.loads(response.response)["predictions"] == model.predict(rows if rows is NUMBERS else ROWS).tolist()
    assert "pandas" in (tmp_path / "requirements.txt").read_text().split()


def test_probabilities_can_be_the_default_answer(classifier, tmp_path):
    flavor.save_model(classifier, tmp_path, method="predict_proba")

    answer = mlflow.pyfunc.load_model(str(tmp_path)).predict(FRAME)

    pd.testing.assert_frame_equal(answer, pd.DataFrame(classifier.predict_proba(FRAME), columns=["cheap", "dear"]))


@pytest.mark.slow
def test_a_pipeline_is_logged_with_the_code_that_it_needs(store, tmp_path):
    pipeline = make_pipeline(StandardScaler(), GPUBoostClassifier(n_estimators=5)).fit(NUMBERS, LABELS)
    (tmp_path / "gpuboost.py").write_text("raise ImportError('the server must use the logged code')")

    folder = mlflow.artifacts.download_artifacts(flavor.log_model(pipeline, method="predict_proba").model_uri)

    script = f"import mlflow; print(mlflow.pyfunc.load_model({folder!r}).predict({NUMBERS[:3].tolist()}).tolist())"
    served = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(served.stdout) == pipeline.predict_proba(NUMBERS[:3].tolist()).tolist()
    assert "gpuboost" not in Path(folder, "requirements.txt").read_text()
    with pytest.raises(ValueError, match=r"Use mlflow\.sklearn\.load_model"):
        flavor.load_model(folder)


def test_what_cannot_be_served_is_refused_before_anything_is_written(classifier, tmp_path):
    with pytest.raises(TypeError, match="Booster or fitted estimator, not dict"):
        flavor.save_model({}, tmp_path)
    with pytest.raises(ValueError, match="not fitted"):
        flavor.save_model(GPUBoostRegressor(), tmp_path)
    with pytest.raises(ValueError, match=r"one of \['predict'\] for a Booster, not 'predict_proba'"):
        flavor.save_model(classifier.booster_, tmp_path, method="predict_proba")
    with pytest.raises(TypeError, match="must be a list"):
        flavor.save_model(classifier, tmp_path, extra_pip_requirements="pandas")
    assert list(tmp_path.iterdir()) == []


def test_another_kind_of_mlflow_model_is_refused(tmp_path):
    mlflow.models.Model().save(tmp_path / "MLmodel")

    with pytest.raises(ValueError, match=r"not written by gpuboost\.mlflow"):
        flavor.load_model(tmp_path)
