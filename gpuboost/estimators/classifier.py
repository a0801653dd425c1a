"""Binary, multiclass and multi-label classification."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from gpuboost.booster import Booster
from gpuboost.data.classes import encode_classes, encode_known
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import read_column, read_columns, read_weights
from gpuboost.data.input.tables import row_layout_of
from gpuboost.estimators.base import FitRequest, GPUBoostEstimator, on_host
from gpuboost.metrics.scoring import read_scoring
from gpuboost.model.model import Model
from gpuboost.objectives import OBJECTIVES
from gpuboost.params import describe_params
from gpuboost.training.class_weights import weigh_rows
from gpuboost.utils.arrays import Array, beside, device_of, namespace, shape_of, to_host
from gpuboost.utils.errors import blaming

BINARY, MULTICLASS = "binary:logistic", "multi:softprob"


class GPUBoostClassifier(ClassifierMixin, GPUBoostEstimator):
    __doc__ = f"""Gradient-boosted classification trees. A parameter that is None is unset.

    A 2-D y of 0 and 1 holds several labels for each row, with NaN where one is unknown.
    {describe_params()}"""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _translate(self, request: FitRequest, earlier: Model | None) -> FitRequest:
        rows, params = request.rows, request.params
        if shape_of(rows.y)[1:] not in ((), (1,)):
            _check_indicators(rows.y)
            return request._replace(params={"objective": BINARY} | params)
        labels = read_column(rows.y, "y", rows.X.n_rows)
        if earlier is None:
            classes, codes = encode_classes(labels, rows.weight, rows.X.row_layout)
        else:
            classes = _classes_of(earlier)
            codes = encode_known(labels, classes)
        objective = params.get("objective", BINARY if len(classes) == 2 else MULTICLASS)
        has_many = OBJECTIVES[objective].is_softmax if objective in OBJECTIVES else len(classes) > 2
        if (n_expected := params.get("num_class", len(classes) if has_many else 2)) != len(classes):
            raise ValueError(f"y has {len(classes)} classes, but objective or num_class asks for {n_expected}.")
        params = params | {"objective": objective} | ({"num_class": len(classes)} if has_many else {})
        if callable(objective):  # its margins will be read as log odds
            params.setdefault("eval_metric", "mlogloss" if has_many else "logloss")
        if "eval_metric" in params:
            params["eval_metric"] = _for_codes(params["eval_metric"], classes)

        sets = {name: _encode_set(name, held, classes) for name, held in request.eval_sets.items()}
        rows, class_weight = rows._replace(y=codes), params.pop("class_weight", None)
        if class_weight is not None:  # before binning, so that it equals the same sample weights
            rows, class_weight = weigh_rows(rows, class_weight, classes)
        return FitRequest(rows, sets, params, classes, class_weight)

    def _adopt(self, booster: Booster) -> None:
        super()._adopt(booster)
        self.classes_ = _classes_of(booster.model)

    def _is_multilabel(self) -> bool:
        model = self.booster_.model
        return model.forest.n_outputs > 1 and model.params["num_class"] is None

    def decision_function(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Margins: of shape (n_rows,) and in favour of `classes_[1]` for two classes, else (n_rows, n_classes)."""
        margins = super().predict(X, True, base_margin=base_margin, iteration_range=iteration_range)
        with device_of(margins):
            return margins[:, 1] - margins[:, 0] if self.booster_.model.params["num_class"] == 2 else margins

    def predict_proba(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Float64 probabilities of shape (n_rows, n_classes), in the order of `classes_`, where X lives."""
        booster, table = self._reader(X)
        params = booster.model.params
        if params["objective"] not in (BINARY, MULTICLASS):  # its margins may have no link of their own
            linked = params | {"objective": MULTICLASS if params["num_class"] else BINARY}
            booster.model = dataclasses.replace(booster.model, params=linked)
        shares = booster.predict_outputs(table, base_margin=base_margin, iteration_range=iteration_range)
        with device_of(shares):
            return namespace(shares).concatenate([1 - shares, shares], axis=1) if shares.shape[1] == 1 else shares

    def predict(
        self, X: Any, output_margin: bool = False, *, base_margin: Any = None, iteration_range: Any = None
    ) -> Array:
        """The likeliest class of each row, where X lives. Labels that are not numbers come back on the host."""
        if output_margin:
            return super().predict(X, True, base_margin=base_margin, iteration_range=iteration_range)
        margins = self.decision_function(X, base_margin=base_margin, iteration_range=iteration_range)
        with device_of(margins):
            if self._is_multilabel():
                return (margins > 0).astype(np.int64)
            codes = (margins > 0).astype(np.int32) if margins.ndim == 1 else margins.argmax(axis=1)
            if self.classes_.dtype.kind in "biuf":
                return beside(self.classes_, codes)[codes]
            return self.classes_[to_host(codes)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """The accuracy. A row with several labels is right if all that are known are."""
        predicted = to_host(self.predict(X, base_margin=base_margin))
        if predicted.ndim == 2:
            labels = to_host(_check_indicators(y))
            is_right = ((predicted == labels) | np.isnan(labels)).all(axis=1)
        else:
            is_right = predicted == to_host(read_column(y, "y", len(predicted)))
        return float(np.average(is_right, weights=on_host(sample_weight)))


def _classes_of(model: Model) -> np.ndarray:
    """For several labels a row, their indices, as in scikit-learn."""
    return np.arange(max(model.forest.n_outputs, 2)) if model.classes is None else model.classes


def _for_codes(metric: Any, classes: np.ndarray) -> Any:
    """Metrics see the classes' indices, so a scorer's `pos_label` must be one too."""
    if isinstance(metric, list):
        return [_for_codes(member, classes) for member in metric]
    return metric if (scoring := read_scoring(metric)) is None else scoring.for_codes(classes)


def _check_indicators(y: Any) -> Array:
    labels = read_columns(y, "y", shape_of(y)[0]).T
    with device_of(labels):
        if not bool(((labels == 0) | (labels == 1) | (labels != labels)).all()):
            raise ValueError("Unknown label type: a 2-D y holds several labels a row, each 0, 1 or NaN for unknown.")
    return labels


def _encode_set(name: str, held: EvalSet, classes: np.ndarray) -> EvalSet:
    """A training fold may lack a class. No round can score that class's rows better than another, so they weigh 0."""
    with blaming(f"the eval_set {name}"):
        labels, row_layout = read_column(held.y, "y", shape_of(held.y)[0]), row_layout_of(held.X)
        codes = encode_known(labels, classes, allows_strays=True, row_layout=row_layout)
        with device_of(codes):
            if n_strays := row_layout.global_sum(int((codes < 0).sum())):
                text = f"The eval_set {name} has {n_strays} rows of classes that y lacks. Its metrics leave them out."
                warnings.warn(text, stacklevel=2)
                weights = 1 if held.weight is None else beside(read_weights(held.weight, len(codes)), codes)
                held = held._replace(weight=(codes >= 0) * weights)
    return held._replace(y=codes)
