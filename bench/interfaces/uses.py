"""The cases of `bench.interfaces` that use a fitted model: on a table of the given size, or in a file."""

import functools
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.interfaces.cases import BOOSTER, INTERFACES, N_FEATURES, PANDAS, POLARS, Case, Rows, settings
from bench.interfaces.fits import N_TARGETS, NATIVE, UNTUNED, fit, fit_lightgbm
from gpuboost import Booster, GPUBoostRegressor

TRAINING_ROWS = 3000
LEVELS = 3, 10, 50, 200
ROWS_PER_TREE = 50  # a larger size also means a larger model, where the case is about its file
EXPLAINED_FRACTION = 50


def request_rows(n_rows: int) -> int:
    """Return the rows of a service's request, at this size."""
    return max(n_rows // 2000, 1)


def on_rows(title: str, method: str, models: dict[str, Any], rows: Rows, count: int, beside: str) -> Case:
    """Return the case of a method on the first `count` rows. `models` has one for each interface, and for `beside`."""
    calls = {
        name: functools.partial(getattr(model, method), rows.by_interface.get(name, rows.pandas)[:count])
        for name, model in models.items()
    }
    return Case(title, calls, beside, calls.pop(beside))


def predictions(n_rows: int, device: str) -> Iterator[Case]:
    """Yield predictions from categories, records and times."""
    training, rows, plain = Rows(TRAINING_ROWS, LEVELS), Rows(n_rows, LEVELS), settings(device)
    models = {name: fit(name, training, plain) for name in (*INTERFACES, "XGBoost")}
    models[BOOSTER].warm_up()
    yield on_rows("Categories: predict", "predict", models, rows, n_rows, "XGBoost")
    yield on_rows("Categories: a request", "predict", models, rows, request_rows(n_rows), "XGBoost")

    def predict_as_frame(request: Any) -> Any:
        return models[PANDAS].predict(pd.DataFrame(request))

    for title, form in ("Predict a list of dicts", "records"), ("Predict a dict of lists", "list"):
        request = rows.pandas.to_dict(form)
        calls = {PANDAS: functools.partial(models[PANDAS].predict, request)}
        yield Case(title, calls, "a frame of it", functools.partial(predict_as_frame, request))

    dated = Rows(n_rows).pandas.assign(x0=pd.date_range("2020-01-01", periods=n_rows, freq="min"))
    model = GPUBoostRegressor(**plain).fit(dated[:TRAINING_ROWS], rows.y[:TRAINING_ROWS])
    text = dated.assign(x0=dated["x0"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
    calls = {PANDAS: functools.partial(model.predict, text)}
    parse = functools.partial(text.assign, x0=lambda frame: pd.to_datetime(frame["x0"]))
    yield Case("Predict times as text", calls, "`to_datetime`", lambda: model.predict(parse()))


def vector_leaves(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the uses of a model with vector leaves."""
    plain = settings(device)
    training, rows = Rows(TRAINING_ROWS), Rows(n_rows)
    y = training.y[:, None] + training.array[:, :N_TARGETS]
    shared = plain | {"multi_strategy": "multi_output_tree"}
    models = {name: fit(name, training, shared, y) for name in (*INTERFACES, "XGBoost")}
    yield on_rows("Vector leaves: predict", "predict", models, rows, n_rows, "XGBoost")
    models = {name: models[name] for name in NATIVE} | {"a tree a target": fit(PANDAS, training, plain, y)}
    yield on_rows(
        "Vector leaves: SHAP values", "shap_values", models, rows, n_rows // EXPLAINED_FRACTION, "a tree a target"
    )


@functools.cache
def fit_derived(device: str) -> dict[str, Any]:
    """Return a high effort's model for each interface, and a plain one with as many trees of the same depth."""
    rows = Rows(TRAINING_ROWS, LEVELS)
    rows.y += 3 * rows.array[:, 0] * rows.array[:, 1]  # so that a derived feature is kept
    high = settings(device) | UNTUNED | {"effort": "high", "max_depth": 6}
    booster, estimator = (fit(name, rows, high).warm_up() for name in (BOOSTER, PANDAS))
    assert booster.derived_features
    plain = fit(PANDAS, rows, settings(device) | {"n_estimators": booster.n_rounds})
    return {BOOSTER: booster, PANDAS: estimator, POLARS: estimator, "without them": plain}


def derived_features(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the uses of a model with derived features."""
    rows, models = Rows(n_rows, LEVELS), fit_derived(device)
    few = n_rows // EXPLAINED_FRACTION
    yield on_rows("Derived features: predict", "predict", models, rows, n_rows, "without them")
    yield on_rows("Derived features: a request", "predict", models, rows, request_rows(n_rows), "without them")
    yield on_rows("Derived features: SHAP values", "shap_values", models, rows, few, "without them")
    with tempfile.TemporaryDirectory() as folder:

        def save_and_load(model: Any) -> Booster:
            model.save_model(f"{folder}/model.gpuboost")
            return Booster.load(f"{folder}/model.gpuboost")

        for title, step in ("save and load", save_and_load), ("export to ONNX", lambda model: model.to_onnx()):
            calls = {name: functools.partial(step, models[name]) for name in (BOOSTER, PANDAS, "without them")}
            yield Case(f"Derived features: {title}", calls, "without them", calls.pop("without them"))
    calls = {name: functools.partial(models[name].explain, rows.by_interface[name][:few]) for name in NATIVE}
    yield Case("`explain`", calls, "`shap_values`", functools.partial(models[PANDAS].shap_values, rows.pandas[:few]))


def fit_sized(interface: str, n_rows: int, device: str) -> Any:
    """Fit a model whose number of trees grows with `n_rows`."""
    return fit(interface, Rows(TRAINING_ROWS), settings(device) | {"n_estimators": max(n_rows // ROWS_PER_TREE, 1)})


def onnx_export(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the export to ONNX and a run of its graph, beside onnxmltools's conversion of the same trees."""
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    booster = fit_sized(BOOSTER, n_rows, device)
    inputs = [("X", FloatTensorType([None, N_FEATURES]))]
    theirs = functools.partial(onnxmltools.convert_xgboost, booster.to_xgboost(), initial_types=inputs)
    ours = functools.partial(booster.to_onnx, dtype="float32")
    yield Case("ONNX: export", {BOOSTER: ours}, "onnxmltools", theirs)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = (onnxruntime.InferenceSession(export().SerializeToString(), options) for export in (ours, theirs))
    request = {"X": Rows(n_rows // 10).array.astype(np.float32)}
    own, other = (functools.partial(session.run, None, request) for session in sessions)
    yield Case("ONNX: run the graph", {BOOSTER: own}, "onnxmltools", other)


def lightgbm_import(n_rows: int, device: str) -> Iterator[Case]:
    """Yield the import of LightGBM's text, and predictions by its trees."""
    import lightgbm

    params = settings(device) | {"n_estimators": max(n_rows // ROWS_PER_TREE, 1)}
    theirs = fit_lightgbm(Rows(TRAINING_ROWS, LEVELS), params).booster_
    text, rows = theirs.model_to_string(), Rows(n_rows // 10, LEVELS)
    calls = {BOOSTER: lambda: Booster.from_lightgbm(text), PANDAS: lambda: GPUBoostRegressor.from_lightgbm(text)}
    yield Case("LightGBM's model: import", calls, "LightGBM", lambda: lightgbm.Booster(model_str=text))
    ours = GPUBoostRegressor.from_lightgbm(theirs, frame=rows.pandas).set_params(device=device, n_jobs=1)
    calls = {name: functools.partial(ours.predict, rows.by_interface[name]) for name in (PANDAS, POLARS)}
    yield Case("LightGBM's model: predict", calls, "LightGBM", lambda: theirs.predict(rows.pandas, num_threads=1))


def mlflow_models(n_rows: int, device: str) -> Iterator[Case]:
    """Yield saving to MLflow's format and serving from it, beside its flavor for XGBoost with the same trees."""
    import mlflow.pyfunc
    import mlflow.xgboost

    import gpuboost.mlflow

    ours, X = fit_sized(PANDAS, n_rows, device), Rows(request_rows(n_rows)).pandas
    theirs, signature = ours.to_xgboost(), mlflow.models.infer_signature(X)
    with tempfile.TemporaryDirectory() as root, warnings.catch_warnings(action="ignore"):

        def save(flavor: Any, model: Any, **options: Any) -> Any:
            folder = tempfile.mkdtemp(dir=root)
            flavor.save_model(model, folder, **options)
            return mlflow.pyfunc.load_model(folder)

        own = functools.partial(save, gpuboost.mlflow, ours)
        other = functools.partial(save, mlflow.xgboost, theirs, pip_requirements=["xgboost"], signature=signature)
        yield Case("MLflow: save and load", {PANDAS: own}, "XGBoost", other)
        own, other = (functools.partial(load().predict, X) for load in (own, other))
        yield Case("MLflow: a request", {PANDAS: own}, "XGBoost", other)
