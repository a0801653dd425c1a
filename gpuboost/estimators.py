"""The scikit-learn estimators."""

import dataclasses
import inspect
import os
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from gpuboost.arrays import Array, as_array, device_of, namespace, to_host
from gpuboost.data.classes import encode_classes
from gpuboost.data.dataset import Dataset
from gpuboost.data.tables import Table, beside, read_column, read_table
from gpuboost.model.booster import Booster
from gpuboost.objectives import OBJECTIVES
from gpuboost.params import FIELDS, check_names, check_params, describe_params
from gpuboost.training import train

UNSET = dict.fromkeys(FIELDS) | {"device": "auto", "max_bin": FIELDS["max_bin"].default}


class GPUBoostEstimator(BaseEstimator):
    """What the regressor and the classifier share."""

    _is_classifier: bool

    def __init__(self, **params: Any) -> None:
        check_names(params)
        self.__dict__.update(UNSET | params)

    # scikit-learn, and help(), read an estimator's parameters from this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in UNSET.items()),
        ]
    )

    def set_params(self, **params: Any) -> Self:
        check_names(params)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array or data frame, on the host or a GPU. NaN in X means missing."""
        params = check_params(self.get_params())
        if "objective" in params:
            self._check_objective(params["objective"])
        table = read_table(X)
        table.check_trainable()
        labels = read_column(y, "y", len(table.values))
        if len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) == 2:
            warning = "A column-vector y was passed when a 1d array was expected; it is read as one."
            warnings.warn(warning, DataConversionWarning, stacklevel=2)
        self._adopt(self._train(table, labels, sample_weight, params))
        return self

    def _train(self, table: Table, labels: Array, weights: Any, params: dict[str, Any]) -> Booster:
        binning = {name: params[name] for name in ("max_bin", "n_jobs") if name in params}
        return train(Dataset(table, labels, weights, device=params.get("device", "auto"), **binning), **params)

    def _check_objective(self, name: str) -> None:
        if OBJECTIVES[name].is_classifier != self._is_classifier:
            other = "GPUBoostRegressor" if self._is_classifier else "GPUBoostClassifier"
            raise ValueError(f"The objective {name} needs {other}, not {type(self).__name__}.")

    def _adopt(self, booster: Booster) -> None:
        self.booster_ = booster
        self.n_features_in_ = booster.n_features
        self.__dict__.pop("feature_names_in_", None)
        if booster.feature_names is not None:
            self.feature_names_in_ = np.array(booster.feature_names, object)

    def _predict_outputs(self, X: Any, output_margin: bool) -> Array:
        check_is_fitted(self)
        table = read_table(X, self.booster_.feature_names)
        table.check_width(self.n_features_in_, type(self).__name__)
        machine = check_params({"device": self.device, "n_jobs": self.n_jobs})
        return Booster(self.booster_.model, **machine).predict_outputs(table, output_margin)

    def trees_to_dataframe(self) -> Any:
        """See `Booster.trees_to_dataframe`."""
        check_is_fitted(self)
        return self.booster_.trees_to_dataframe()

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its parameters, feature names and classes, as JSON."""
        check_is_fitted(self)
        self.booster_.save_model(path)

    def load_model(self, path: str | os.PathLike[str]) -> Self:
        """Take over a saved model and the parameters that were set for it. `device` and `n_jobs` stay."""
        booster = Booster.load(path)
        self._check_objective(booster.params["objective"])
        self.set_params(**(booster.params | dict.fromkeys(booster.model.unset)))
        self._adopt(booster)
        return self


class GPUBoostRegressor(RegressorMixin, GPUBoostEstimator):
    _is_classifier = False
    __doc__ = f"Gradient-boosted regression trees. A parameter that is None is unset.\n{describe_params()}"

    def predict(self, X: Any) -> Array:
        """Float64 predictions of shape (n_rows,): a CuPy array if X is on a GPU, else a NumPy array."""
        return self._predict_outputs(X, output_margin=False)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        return float(r2_score(_on_host(y), to_host(self.predict(X)), sample_weight=_on_host(sample_weight)))


class GPUBoostClassifier(ClassifierMixin, GPUBoostEstimator):
    _is_classifier = True
    __doc__ = f"Gradient-boosted classification trees. A parameter that is None is unset.\n{describe_params()}"

    def _train(self, table: Table, labels: Array, weights: Any, params: dict[str, Any]) -> Booster:
        classes, codes = encode_classes(labels, weights)
        objective = params.get("objective", "binary:logistic" if len(classes) == 2 else "multi:softprob")
        n_expected = params.get("num_class", len(classes) if OBJECTIVES[objective].is_softmax else 2)
        if n_expected != len(classes):
            raise ValueError(f"y has {len(classes)} classes, but objective or num_class asks for {n_expected}.")
        booster = super()._train(table, codes, weights, params | {"objective": objective})
        unset = [name for name in booster.params if name not in params]
        booster.model = dataclasses.replace(booster.model, classes=classes, unset=unset)
        return booster

    def _adopt(self, booster: Booster) -> None:
        super()._adopt(booster)
        classes = booster.model.classes
        self.classes_ = np.arange(booster.params["num_class"] or 2) if classes is None else classes

    def decision_function(self, X: Any) -> Array:
        """Margins: of shape (n_rows,) and in favour of `classes_[1]` for two classes, else (n_rows, n_classes)."""
        margins = self._predict_outputs(X, output_margin=True)
        if margins.shape[1] > 2:
            return margins
        with device_of(margins):
            return margins[:, 0] if margins.shape[1] == 1 else margins[:, 1] - margins[:, 0]

    def predict_proba(self, X: Any) -> Array:
        """Float64 probabilities of shape (n_rows, n_classes), in the order of `classes_`, where X lives."""
        shares = self._predict_outputs(X, output_margin=False)
        with device_of(shares):
            return namespace(shares).concatenate([1 - shares, shares], axis=1) if shares.shape[1] == 1 else shares

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, where X lives. Labels that are not numbers come back on the host."""
        margins = self.decision_function(X)
        with device_of(margins):
            codes = (margins > 0).astype(np.int32) if margins.ndim == 1 else margins.argmax(axis=1)
            if self.classes_.dtype.kind in "biuf":
                return beside(self.classes_, codes)[codes]
            return self.classes_[to_host(codes)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        predicted = to_host(self.predict(X))
        is_right = predicted == to_host(read_column(y, "y", len(predicted)))
        return float(np.average(is_right, weights=_on_host(sample_weight)))


def _on_host(column: Any) -> np.ndarray | None:
    return None if column is None else to_host(as_array(column))
