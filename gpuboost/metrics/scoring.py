"""Metric functions that take predictions, as scikit-learn's do, and scikit-learn's scorers."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import scipy.special

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.metrics.base import Measure, Metric
from gpuboost.objectives.classification import Logistic
from gpuboost.objectives.user.custom import Custom, for_user
from gpuboost.objectives.user.scalars import is_scalar
from gpuboost.utils.arrays import Array, to_host

Response = Literal["predictions", "probabilities", "classes", "margins"]
PREDICTION_NAMES = re.compile(r"pred|prob|hat$|forecast|^y_?scores?$|^(y_?)?p$")
GAINS = re.compile(r"(score|corrcoef)$|(^|_)(auc|accuracy|acc|f1|r2|precision|recall|gini|kappa|ndcg)(_|$)")
LOSSES = re.compile(r"(loss|error|deviance)$")


@dataclasses.dataclass(frozen=True)
class Scoring:
    """A function of labels and predictions, with what gpuboost has inferred about it.

    Attributes
    ----------
    function : function
    keywords : mapping
        Arguments that a scorer or `functools.partial` had bound.
    response : str
        What the function takes as its second argument.
    higher_is_better : bool
    sign : int
        -1 for a scorer that negates a loss.
    has_classes : bool
        Whether it serves a classifier.
    """

    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    response: Response
    higher_is_better: bool
    sign: int = 1
    has_classes: bool = False

    def __call__(self, y: np.ndarray, predictions: np.ndarray, **more: Any) -> float:
        return self.sign * self.function(y, predictions, **{**more, **self.keywords})

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"neg_{name}" if self.sign < 0 else name

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def for_codes(self, classes: np.ndarray) -> "Scoring":
        """Return a copy for labels that are indices into `classes`, with `pos_label` and `labels` translated."""
        codes = {label: code for code, label in enumerate(classes.tolist())}
        keywords = dict(self.keywords)
        default = getattr(self.parameters.get("pos_label"), "default", None)
        if len(codes) == 2 and default in codes:
            keywords.setdefault("pos_label", default)
        try:
            if keywords.get("pos_label") is not None:
                keywords["pos_label"] = codes[keywords["pos_label"]]
            if keywords.get("labels") is not None:
                keywords["labels"] = [codes[label] for label in keywords["labels"]]
        except KeyError as error:
            raise ValueError(f"The metric {self.name} names {error}, but the classes are {list(codes)}.") from error
        return dataclasses.replace(self, keywords=keywords, has_classes=True)


def read_scoring(spec: Any) -> Scoring | None:
    """Infer what a metric function or scorer takes, and whether higher is better, from its name and signature.

    Return None for the name of a built-in metric, and for a function that takes margins.
    """
    if isinstance(spec, Scoring):
        return spec
    if isinstance(spec, str) or is_scalar(spec):
        return None
    is_scorer = hasattr(spec, "_score_func")
    function, keywords = (spec._score_func, dict(spec._kwargs)) if is_scorer else (spec, {})
    while isinstance(function, functools.partial) and not function.args:
        keywords = function.keywords | keywords
        function = function.func
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    second = _second_parameter(function)
    if is_scorer:
        return Scoring(function, keywords, _scorer_response(spec._response_method), True, spec._sign)
    is_gain = getattr(spec, "higher_is_better", _names_a_gain(name))
    if module.startswith("sklearn.metrics"):
        return Scoring(function, keywords, _scikit_response(module, name, second), bool(is_gain))
    if not PREDICTION_NAMES.search(second):
        return None
    called = getattr(getattr(function, "__code__", None), "co_names", ())
    if not hasattr(spec, "higher_is_better") and any(map(_names_a_gain, called)):
        is_gain = _rewards_the_truth(spec, is_gain)  # it may return the score, or 1 minus it
    return Scoring(function, keywords, "predictions", bool(is_gain))


def _names_a_gain(name: str) -> bool:
    return GAINS.search(name) is not None and not LOSSES.search(name)


def _rewards_the_truth(function: Callable[..., Any], otherwise: bool) -> bool:
    """Return whether the function scores good predictions of made-up labels above bad ones.

    The result is `otherwise` if the function takes neither two classes nor three, or scores both alike.
    """
    for n_classes in (2, 3):
        y = np.arange(12) % n_classes
        good = 0.1 + 0.8 * y if n_classes == 2 else 0.1 + 0.7 * np.eye(n_classes)[y]
        with contextlib.suppress(ValueError, IndexError, TypeError):
            lead = float(function(y, good) - function(y, np.roll(good, 1, axis=0)))
            if abs(lead) > 0:
                return lead > 0
    return otherwise


def _second_parameter(function: Callable[..., Any]) -> str:
    try:
        return list(inspect.signature(function).parameters)[1].lower()
    except (IndexError, TypeError, ValueError):
        return ""


def _scorer_response(methods: Any) -> Response:
    """Return what a scorer's function takes, from the estimator methods that the scorer would call."""
    methods = np.atleast_1d(methods).tolist()
    if "predict_proba" in methods:
        return "probabilities"
    return "margins" if "decision_function" in methods else "classes"


def _scikit_response(module: str, name: str, second: str) -> Response:
    """Return what a function of `sklearn.metrics` takes, from its module, its name and its second parameter."""
    if second == "pred_decision":
        return "margins"
    if "log_loss" in name or "prob" in second or "score" in second:
        return "probabilities"
    return "predictions" if module.endswith("_regression") else "classes"


@dataclasses.dataclass(frozen=True)
class ScoredMetric(Metric):
    """A metric that calls a `Scoring` for each round, on the host, where scikit-learn works."""

    scoring: Scoring = dataclasses.field(kw_only=True)

    @property
    def higher_is_better(self) -> bool:
        return self.scoring.higher_is_better

    @property
    def needs_all_rows(self) -> bool:
        return True

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        scoring = self.scoring
        extra: dict[str, Any] = {}
        y = for_user(to_host(targets.labels).astype(np.float64).reshape(targets.n_columns, -1))
        if self._reads_log_odds and not np.isnan(y).any() and (y == np.rint(y)).all():
            y = y.astype(np.int64)
        if targets.weights is not None and "sample_weight" in scoring.parameters:
            extra["sample_weight"] = to_host(targets.weights).astype(np.float64) / targets.weight_scale

        def measure_round(values: np.ndarray) -> float:
            options = extra
            if scoring.response == "probabilities" and targets.n_columns == 1:  # a set may lack a class
                options = options | self._class_options(len(values))
            value = scoring(y.copy(), self._respond(values, targets.n_columns), **options)
            if np.ndim(value):
                raise TypeError(f"The metric {self.name} must return one number, not {type(value).__name__}.")
            return float(value)

        def measure(trace: Array) -> np.ndarray:
            values = (
                trace if self._reads_log_odds or scoring.response == "margins" else self.predictions(trace, backend)
            )
            return np.array([measure_round(of_round) for of_round in to_host(values)])

        return measure

    @property
    def _reads_log_odds(self) -> bool:
        """Whether `_respond` turns margins into classes or probabilities. A custom objective has no link."""
        objective = self.objective
        has_classes = self.scoring.has_classes or self.scoring.response == "probabilities"
        is_classifier = objective.is_classifier or (isinstance(objective, Custom) and has_classes)
        return is_classifier or (isinstance(objective, Logistic) and self.scoring.response == "probabilities")

    def _class_options(self, n_outputs: int) -> dict[str, Any]:
        """Return the keywords that tell the function all classes, as far as it takes them."""
        options = {"labels": np.arange(max(n_outputs, 2)), "multi_class": "ovr"}
        return {name: value for name, value in options.items() if name in self.scoring.parameters}

    def _respond(self, values: np.ndarray, n_columns: int) -> np.ndarray:
        """Convert one round's values, of shape (n_outputs, n_rows), to what the function takes."""
        response = self.scoring.response
        has_classes = len(values) > n_columns  # an output for each class
        values = for_user(values)
        if not self._reads_log_odds:
            return values
        if response == "classes":
            return values.argmax(axis=1) if has_classes else (values > 0).astype(np.int64)
        if has_classes and values.shape[1] == 2:
            values, has_classes = values[:, 1] - values[:, 0], False
        if self.scoring.keywords.get("pos_label") == 0 and not has_classes:
            values = -values
        if response == "margins":
            return values
        return scipy.special.softmax(values, axis=1) if has_classes else scipy.special.expit(values)
