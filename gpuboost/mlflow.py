"""Log models to MLflow, load them back, and serve them: `gpuboost.mlflow.log_model(model)`.

A logged model is an MLflow `python_function` model. It holds the model file and a copy of gpuboost's code, so it is
served without installing gpuboost, which no package index has.
"""

import contextlib
import importlib.metadata
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuboost.booster import Booster
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor

try:
    import mlflow.pyfunc
    import mlflow.sklearn
    import pandas as pd
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema
except ImportError as error:
    raise ImportError("gpuboost.mlflow needs the packages mlflow and pandas. Install them.") from error

__all__ = ["load_model", "log_model", "save_model"]

PACKAGE = Path(__file__).parent
# The dependencies in pyproject.toml. A copy of the code has no package metadata to read them from.
DEPENDENCIES = [
    "joblib",
    "matplotlib",
    "narwhals",
    "numba",
    "numpy",
    "pysimdjson",
    "scikit-learn",
    "scipy",
    "tabulate",
    "tqdm",
]
METHODS = ("predict", "predict_proba", "decision_function")
# A model file is named for the class that loads it.
CLASSES = {
    kind.__name__: kind for kind in (Booster, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor)
}


def log_model(
    model: Any,
    name: str = "model",
    *,
    method: str = "predict",
    registered_model_name: str | None = None,
    input_example: Any = None,
    extra_pip_requirements: Sequence[str] = (),
    metadata: dict[str, Any] | None = None,
) -> Any:
    """Log a fitted model to MLflow's tracking store, in the active run if there is one.

    Parameters
    ----------
    model : Booster or fitted estimator
        A scikit-learn estimator around ours, such as a `Pipeline`, is pickled in MLflow's scikit-learn flavor.
    name : str, default "model"
        The name of the logged model.
    method : {"predict", "predict_proba", "decision_function"}, default "predict"
        What answers a request, unless the request's `params` name another `method`. A pickle has only this one.
    registered_model_name : str, optional
        Also add the model to the model registry, as a new version of this name.
    input_example : data frame or array, optional
        A few rows to store with the model. MLflow checks that they can be served.
    extra_pip_requirements : sequence of str, optional
        More packages for the serving environment, such as CuPy.
    metadata : dict, optional
        Anything else to record in the MLmodel file.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `load_model` and MLflow's commands take.

    Examples
    --------
    >>> import gpuboost.mlflow
    >>> model = gpuboost.GPUBoostRegressor(n_estimators=50).fit([[0], [1], [2], [3]], [0, 0, 8, 8])
    >>> info = gpuboost.mlflow.log_model(model, registered_model_name="prices")  # doctest: +SKIP
    """
    with _prepare(model, method, extra_pip_requirements) as (flavor, arguments):
        return flavor.log_model(
            name=name,
            registered_model_name=registered_model_name,
            input_example=input_example,
            metadata=metadata,
            **arguments,
        )


def save_model(
    model: Any,
    path: str | os.PathLike[str],
    *,
    method: str = "predict",
    input_example: Any = None,
    extra_pip_requirements: Sequence[str] = (),
    metadata: dict[str, Any] | None = None,
) -> None:
    """Write a fitted model to a folder in MLflow's format, with no tracking store.

    Parameters
    ----------
    model : Booster or fitted estimator
    path : str or path-like
        A new or empty folder.
    method, input_example, extra_pip_requirements, metadata
        As in `log_model`.

    Examples
    --------
    >>> import os, tempfile
    >>> import gpuboost.mlflow
    >>> model = gpuboost.GPUBoostRegressor(n_estimators=50).fit([[0], [1], [2], [3]], [0, 0, 8, 8])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpuboost.mlflow.save_model(model, folder)
    ...     os.listdir(f"{folder}/data")
    ['GPUBoostRegressor.gpuboost']
    """
    with _prepare(model, method, extra_pip_requirements) as (flavor, arguments):
        flavor.save_model(path=os.fspath(path), input_example=input_example, metadata=metadata, **arguments)


def load_model(model_uri: str | os.PathLike[str]) -> Any:
    """Load the estimator or `Booster` of an MLflow model. It runs none of the code that was logged with it.

    Parameters
    ----------
    model_uri : str or path-like
        A folder, or any URI that MLflow takes, such as "models:/prices/1".

    Returns
    -------
    Booster or estimator
        Of gpuboost's own class, also if a subclass or a Dask estimator was logged.

    Examples
    --------
    >>> import tempfile
    >>> import gpuboost.mlflow
    >>> model = gpuboost.GPUBoostRegressor(n_estimators=50).fit([[0], [1], [2], [3]], [0, 0, 8, 8])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gpuboost.mlflow.save_model(model, folder)
    ...     gpuboost.mlflow.load_model(folder).predict([[3]]).round()
    array([8.])
    """
    folder = mlflow.artifacts.download_artifacts(os.fspath(model_uri))
    flavor = mlflow.models.Model.load(folder).flavors.get(mlflow.pyfunc.FLAVOR_NAME, {})
    if flavor.get("loader_module") == mlflow.sklearn.__name__:
        raise ValueError(f"The MLflow model {os.fspath(model_uri)!r} is a pickle. Use mlflow.sklearn.load_model.")
    if flavor.get("loader_module") != __name__:
        raise ValueError(f"The MLflow model {os.fspath(model_uri)!r} was not written by gpuboost.mlflow.")
    return _read_model(Path(folder, flavor["data"]))


@contextlib.contextmanager
def _prepare(model: Any, method: str, extra_requirements: Sequence[str]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Write the model and the code to a temporary folder. Yield MLflow's flavor module for them, and its arguments."""
    class_name = next((name for name, kind in CLASSES.items() if isinstance(model, kind)), None)
    if class_name is None and not isinstance(model, BaseEstimator):
        raise TypeError(f"model must be a gpuboost Booster or fitted estimator, not {type(model).__name__}.")
    if isinstance(extra_requirements, str):
        raise TypeError(f"extra_pip_requirements must be a list of requirements, not the text {extra_requirements!r}.")
    with tempfile.TemporaryDirectory() as folder:
        if class_name is None:
            check_is_fitted(model)
            _check_method(model, method)
            flavor, packages = mlflow.sklearn, [*DEPENDENCIES, "cloudpickle", "pandas"]
            arguments = {"sk_model": model, "serialization_format": "cloudpickle", "pyfunc_predict_fn": method}
        else:
            model_file = Path(folder, f"{class_name}.gpuboost")
            model.save_model(model_file)
            signature = _signature(_read_model(model_file), method)
            flavor, packages = mlflow.pyfunc, DEPENDENCIES
            arguments = {"loader_module": __name__, "data_path": str(model_file), "signature": signature}
        code = Path(folder, PACKAGE.name)
        shutil.copytree(PACKAGE, code, ignore=shutil.ignore_patterns("__pycache__"))
        if not (code / "cuda_kernels").is_dir():  # a checkout has them beside the package
            shutil.copytree(PACKAGE.with_name("cuda_kernels"), code / "cuda_kernels")
        pins = [f"{name}=={importlib.metadata.version(name)}" for name in packages]
        yield flavor, arguments | {"code_paths": [str(code)], "pip_requirements": [*pins, *extra_requirements]}


def _check_method(model: Any, method: str) -> None:
    if method not in (offered := [name for name in METHODS if hasattr(model, name)]):
        raise ValueError(f"method must be one of {offered} for a {type(model).__name__}, not {method!r}.")


def _signature(model: Any, method: str) -> ModelSignature:
    """Describe the model's columns, its answer and the parameter `method` to MLflow.

    The columns may have any type, and gpuboost checks them. MLflow's own types would refuse a category column, and
    integers where the fit had floats.
    """
    booster = getattr(model, "booster_", model)
    names = booster.feature_names
    blank_row = pd.DataFrame(np.full((1, booster.n_features), np.nan), columns=names)
    with warnings.catch_warnings(action="ignore"):  # MLflow's hint about integer inputs, given for integer classes
        outputs = infer_signature(model_output=_ServedModel(model).answer(blank_row, method)).outputs
    inputs = Schema([ColSpec(AnyType(), name) for name in names]) if names else None
    return ModelSignature(inputs, outputs, ParamSchema([ParamSpec("method", "string", method)]))


def _read_model(path: Path) -> Any:
    kind: Any = CLASSES[path.stem]
    return Booster.load(path) if kind is Booster else kind().load_model(path)


def _load_pyfunc(data_path: str) -> "_ServedModel":
    """Load a model for `mlflow.pyfunc.load_model`, which calls this function by name."""
    # MLflow has put the logged code on `sys.path`. If another gpuboost was imported first, this process runs that one,
    # and its workers must too.
    logged_code = (Path(data_path).parents[1] / "code").resolve()
    if logged_code != PACKAGE.parent.resolve():
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != logged_code]
    return _ServedModel(_read_model(Path(data_path)))


class _ServedModel:
    """A model with the interface of MLflow's `python_function` flavor."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def get_raw_model(self) -> Any:
        return self.model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        try:
            return self.answer(model_input, (params or {}).get("method", "predict"))
        except (TypeError, ValueError) as error:  # the server tells its client only the text of MLflow's own errors
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error

    def answer(self, rows: Any, method: str) -> Any:
        """Call one of the model's methods. Probabilities come as a frame with a column for each class."""
        _check_method(self.model, method)
        answer = getattr(self.model, method)(rows)
        if method == "predict_proba":
            return pd.DataFrame(answer, columns=[str(label) for label in self.model.classes_.tolist()])
        return answer
