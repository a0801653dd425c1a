"""Fits, predicts and explains one case on one device, and times each step."""

import contextlib
import importlib
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from gpuboost.api import train
from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.booster import Booster
from gpuboost.check.cases import Case
from gpuboost.check.redaction import format_error, redact
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet
from gpuboost.utils.arrays import to_host

STEPS = "fit", "predict", "SHAP"
MAX_DEPTH = 6


@dataclass
class Trial:
    """The results of one run of a case on one device. After an error, the later steps are missing."""

    results: dict[str, Any] = field(default_factory=dict)  # by step: a Booster, and then two host arrays
    seconds: dict[str, float] = field(default_factory=dict)  # by step
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    @contextlib.contextmanager
    def timing(self, step: str) -> Iterator[None]:
        """Time a step. gpuboost's calls return only when the GPU has finished, so the host's clock is enough."""
        start = time.perf_counter()
        yield
        self.seconds[step] = time.perf_counter() - start


def run_trial(case: Case, device: str, reference: Booster | None = None) -> Trial:
    """Run a case, and record its errors and warnings instead of raising them.

    A `reference` model predicts in place of the fitted one, so that a fault of the fit does not show in all steps.
    """
    trial = Trial()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            _run_steps(trial, case, select_backend(device, -1), reference)
        except Exception as error:
            trial.error = format_error(error)
    trial.warnings = [redact(f"{warning.category.__name__}: {warning.message}") for warning in caught]
    return trial


def _run_steps(trial: Trial, case: Case, backend: Backend, reference: Booster | None) -> None:
    """Time a fit, predictions and SHAP values. The last two are of `reference`, if it is given."""
    X, y, qid, categorical_features = case.make_rows()
    head = slice(case.n_explained)
    eval_set = [EvalSet(X[head], y[head], qid=None if qid is None else qid[head])]
    params = case.params | {"n_estimators": case.n_rounds, "max_depth": MAX_DEPTH, "device": backend.name}

    with trial.timing("fit"):
        data = Dataset(X, y, qid=qid, categorical_features=categorical_features, device=backend.name)
        trial.results["fit"] = train(data, eval_set=eval_set if "eval_metric" in params else None, **params)

    booster = trial.results["fit"] if reference is None else reference
    for step, method, rows in ("predict", booster.predict, X), ("SHAP", booster.shap_values, X[head]):
        table = _move_to(backend, rows)
        with trial.timing(step):
            values = method(table)
        trial.results[step] = to_host(values)


def _move_to(backend: Backend, X: Any) -> Any:
    """Copy a table to the backend's device.

    That forces the device: a `Booster` may send host rows to the CPU, but it predicts a GPU's rows on that GPU.
    """
    if backend.xp is np:
        return X
    with backend.active():
        if scipy.sparse.issparse(X):
            return importlib.import_module("cupyx.scipy.sparse").csr_matrix(X)
        return backend.xp.asarray(X)
