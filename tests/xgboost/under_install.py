"""Tests of other libraries with the emulation as `xgboost`. test_install.py runs them in a process of their own."""

import copy
import importlib.metadata
import importlib.util
import logging
import pickle
import pickletools
import sys
from pathlib import Path

import mlflow.xgboost
import numpy as np
import onnxmltools
import onnxruntime
import optuna
import pandas as pd
import pytest
import shap
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from optuna_integration import XGBoostPruningCallback

import gpuboost.xgboost

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
X[::7, 1] = np.nan
y = (X[:, 0] + X[:, 2] * X[:, 3] > 0).astype(int)
THREE_CLASSES = y + (X[:, 2] > 0.5)
FRAME = pd.DataFrame(X, columns=list("abcd"))
PARAMS = {"objective": "binary:logistic", "max_depth": 3}


def test_every_way_to_look_for_xgboost_finds_the_emulation():
    import xgboost.callback
    from xgboost.core import Booster
    from xgboost.sklearn import XGBModel

    gpuboost.xgboost.install()  # a second call

    assert xgboost is gpuboost.xgboost
    assert (Booster, XGBModel) == (gpuboost.xgboost.Booster, gpuboost.xgboost.XGBModel)
    public_files = {path.stem for path in Path(xgboost.__file__).parent.glob("[a-z]*.py")} - {"dask", "spark"}
    for name in public_files:
        assert importlib.import_module(f"xgboost.{name}") is sys.modules[f"gpuboost.xgboost.{name}"]
    assert importlib.util.find_spec("xgboost").origin == gpuboost.xgboost.__file__
    assert importlib.metadata.version("xgboost") == xgboost.__version__
    with pytest.raises(ImportError, match=r"use gpuboost\.dask"):
        import xgboost.dask


@pytest.mark.parametrize("kind", ["estimator", "booster"])
def test_a_pickle_does_not_need_install(kind):
    estimator = xgboost.XGBClassifier(n_estimators=3).fit(X, y)
    model, rows = (estimator, X) if kind == "estimator" else (estimator.get_booster(), xgboost.DMatrix(X))

    pickled = pickle.dumps(model)

    texts = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
    assert [text for text in texts if text.startswith("xgboost")] == []
    for twin in pickle.loads(pickled), copy.deepcopy(model), copy.copy(model):
        np.testing.assert_array_equal(twin.predict(rows), model.predict(rows))


def test_a_pickle_of_the_real_xgboost_is_refused_with_advice():
    with pytest.raises(xgboost.core.XGBoostError, match=r"pickle of the real XGBoost.*save_model"):
        pickle.loads(Path("real.pickle").read_bytes())


@pytest.mark.parametrize("labels", [y, THREE_CLASSES], ids=["binary", "multiclass"])
def test_shap_explains_a_classifier(labels):
    model = xgboost.XGBClassifier(n_estimators=5, max_depth=3).fit(FRAME, labels)

    # With a background, shap reads the trees itself. Without one, it asks the model.
    for explainer in shap.TreeExplainer(model), shap.TreeExplainer(model, FRAME[:20]):
        explanation = explainer(FRAME)

        sums = explanation.values.sum(axis=1) + explanation.base_values
        np.testing.assert_allclose(sums, model.predict(FRAME, output_margin=True), atol=1e-5)


def test_shap_explains_a_booster_with_categories():
    frame = FRAME.assign(e=pd.Categorical(np.where(y, "up", "down")))
    matrix = xgboost.DMatrix(frame, X[:, 0] + 5 * y, enable_categorical=True)
    booster = xgboost.train({"max_depth": 3}, matrix, 5)
    explainer = shap.TreeExplainer(booster)

    values, interactions = explainer.shap_values(matrix), explainer.shap_interaction_values(matrix)

    np.testing.assert_allclose(values.sum(axis=1) + explainer.expected_value, booster.predict(matrix), atol=1e-5)
    np.testing.assert_allclose(interactions.sum(axis=2), values, atol=1e-5)
    assert np.abs(values).mean(axis=0).argmax() == 4


@pytest.mark.parametrize("key", ["valid-logloss", "validation_0-logloss", "test-logloss"])
def test_optuna_prunes_a_trial(key):
    def objective(trial):
        callbacks, matrix = [XGBoostPruningCallback(trial, key)], xgboost.DMatrix(X, y)
        if key == "valid-logloss":
            xgboost.train(PARAMS, matrix, 30, evals=[(matrix, "valid")], callbacks=callbacks)
        elif key == "test-logloss":
            xgboost.cv(PARAMS, matrix, 30, callbacks=callbacks)
        else:
            xgboost.XGBClassifier(n_estimators=30, callbacks=callbacks).fit(X, y, eval_set=[(X, y)])
        return 0

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=0.5))
    study.optimize(objective, n_trials=1)

    *earlier, last = study.trials[0].intermediate_values.values()
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert min(earlier) >= 0.5 > last


@pytest.mark.parametrize("kind", ["regressor", "binary", "multiclass", "booster"])
def test_onnxmltools_converts_a_model(kind):
    if kind == "regressor":
        model = xgboost.XGBRegressor(n_estimators=5).fit(X, X[:, 0] + 3)
        expected = model.predict(X)[:, None]
    else:
        model = xgboost.XGBClassifier(n_estimators=5).fit(X, THREE_CLASSES if kind == "multiclass" else y)
        expected = model.predict_proba(X)

    source = model.get_booster() if kind == "booster" else model
    graph = onnxmltools.convert_xgboost(source, initial_types=[("X", FloatTensorType([None, 4]))])

    outputs = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
    np.testing.assert_allclose(outputs[-1], expected, atol=1e-5)


@pytest.fixture
def autolog(monkeypatch):
    """Autologging to a local store. It reports its failures only in a log, which must not tell of any."""
    records, handler = [], logging.Handler(logging.WARNING)
    handler.emit = records.append
    monkeypatch.setattr(logging.getLogger("mlflow"), "handlers", [handler])
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.autolog(exclude_flavors=["sklearn"])  # it calls mlflow.xgboost.autolog
    yield
    mlflow.autolog(disable=True, exclude_flavors=["sklearn"])
    messages = [record.getMessage() for record in records]
    assert [message for message in messages if "fail" in message.lower() or "error" in message.lower()] == []


def last_logged():
    uri = mlflow.last_logged_model().model_uri
    requirements = Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text().split()
    return mlflow.get_run(mlflow.last_active_run().info.run_id).data, uri, requirements


def test_mlflow_autologs_an_estimator_as_plain_xgboost(autolog):
    model = xgboost.XGBClassifier(n_estimators=4, max_depth=3).fit(FRAME, y, eval_set=[(FRAME, y)])

    run, uri, requirements = last_logged()
    assert run.params["max_depth"] == "3"
    assert run.metrics["validation_0-logloss"] == pytest.approx(model.evals_result_["validation_0"]["logloss"][-1])
    assert mlflow.models.Model.load(uri).flavors["xgboost"]["model_class"] == "xgboost.sklearn.XGBClassifier"
    assert f"xgboost=={xgboost.__version__}" in requirements
    assert [line for line in requirements if "gpuboost" in line] == []
    np.testing.assert_array_equal(mlflow.xgboost.load_model(uri).predict_proba(FRAME), model.predict_proba(FRAME))
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(uri).predict(FRAME), model.predict(FRAME))


def test_mlflow_autologs_train(autolog, monkeypatch):
    # Inferring the requirements takes a new process, and the test above covers it.
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *arguments, fallback: fallback)
    matrix, held_out = xgboost.DMatrix(FRAME[:150], y[:150]), xgboost.DMatrix(FRAME[150:], y[150:])

    booster = xgboost.train(PARAMS, matrix, 60, evals=[(held_out, "valid")], early_stopping_rounds=2)

    run, uri, _ = last_logged()
    assert (run.params["num_boost_round"], run.metrics["best_iteration"]) == ("60", booster.best_iteration)
    assert run.metrics["valid-logloss"] == pytest.approx(booster.best_score)
    artifacts = mlflow.artifacts.list_artifacts(run_id=mlflow.last_active_run().info.run_id)
    assert "feature_importance_weight.json" in [artifact.path for artifact in artifacts]
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(uri).predict(FRAME[150:]), booster.predict(held_out))


def test_the_real_xgboost_was_never_loaded():
    assert "libxgboost" not in Path("/proc/self/maps").read_text()
