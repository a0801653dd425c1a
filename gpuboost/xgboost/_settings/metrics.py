"""Finds the metric for each of XGBoost's names. XGBoost applies any metric to any objective's predictions."""

import dataclasses
import math
import re

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.input.tables import MAX_ROWS
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.formulas.elementary import log64
from gpuboost.metrics import METRICS, Metric, make_metric
from gpuboost.metrics.base import Measure
from gpuboost.metrics.means import MeanLoss
from gpuboost.objectives import OBJECTIVES
from gpuboost.objectives.formulas.links import apply_link
from gpuboost.utils.arrays import Array, to_host
from gpuboost.xgboost._settings.losses import expectile_loss
from gpuboost.xgboost._settings.parameters import METRIC_PARAMS, Settings
from gpuboost.xgboost._settings.ranking import Precision, QueryArea, QueryPrecisionArea, Significance
from gpuboost.xgboost.config import unsupported, warn

MIN_PROBABILITY = 1e-16
UNDEFINED_WITHOUT_ROWS = ("auc", "mlogloss", "merror")
# The objective whose margins a metric reads. The others read plain numbers.
READS = {
    **dict.fromkeys(["logloss", "error"], "binary:logistic"),
    **dict.fromkeys(["mlogloss", "merror"], "multi:softprob"),
}


@dataclasses.dataclass(frozen=True)
class OfPredictions(Metric):
    """Applies a metric that was made for another objective to this objective's predictions.

    Where `inner` reads logits, the predictions are taken as probabilities and turned into those.
    """

    inner: Metric = dataclasses.field(kw_only=True)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        measure = self.inner.bind(targets, backend)
        reader = self.inner.objective

        def measure_predictions(trace: Array) -> Array:
            values = self.predictions(trace, backend)
            if not reader.predicts_margins and self.name != "merror":
                values = values.clip(MIN_PROBABILITY, np.inf if reader.is_softmax else 1 - MIN_PROBABILITY)
                values = values if reader.is_softmax else values / (1 - values)
                backend.each(apply_link, values.size, log64, values)
            return measure(values)

        return measure_predictions


@dataclasses.dataclass(frozen=True)
class Undefined(Metric):
    """A metric that is NaN in every round, such as the AUC of one class."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        return lambda trace: np.full(len(trace), math.nan)


class WithinBounds(Metric):
    """`interval-regression-accuracy`: the fraction of predicted times that lie within their bounds."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        rows = WeightedRows(targets, backend)
        lower = rows.labels[0]
        upper = rows.labels[1]
        weight = float(rows.known_weights()[0])

        def measure(trace: Array) -> np.ndarray:
            times = self.predictions(trace, backend)
            return to_host(rows.total(((lower <= times) & (times <= upper)).astype(np.float64)))[:, 0] / weight

        return measure


def metric_names(settings: Settings) -> list[str]:
    """Return the metrics to report: those that were asked for, or the objective's default."""
    if settings["eval_metric"] or settings["disable_default_eval_metric"]:
        return list(settings["eval_metric"])
    objective = settings.native_objective()
    if objective.is_ranking:
        depth = "" if settings.draws_pairs else f"@{settings['lambdarank_num_pair_per_sample']}"
        return [_stem(objective.default_metric) + depth]
    return ["rmse" if objective.name == "reg:logistic" else objective.default_metric]


def reads_queries(name: str, has_groups: bool) -> bool:
    """Return whether a metric is computed query by query."""
    return _stem(name) in ("ndcg", "map", "pre") or (has_groups and name.startswith("auc"))


def score_of_no_rows(name: str) -> float:
    """Return the score that XGBoost reports for an empty set."""
    return {"ndcg": 1.0, "map": 1.0}.get(_stem(name), math.nan if name.startswith(UNDEFINED_WITHOUT_ROWS) else 0.0)


def _stem(name: str) -> str:
    """Return a metric's name without its `@k` and its trailing minus."""
    return name.removesuffix("-").partition("@")[0]


def choose_metric(name: str, settings: Settings, targets: Targets, has_groups: bool) -> Metric:
    """Return the metric that computes what XGBoost means by this name, for these settings and labels."""
    objective = settings.native_objective()
    stem = _stem(name)
    if match := re.fullmatch(r"pre(?:@([1-9][0-9]*))?", name):
        return Precision(name, objective, float(match[1]) if match[1] else None)
    if match := re.fullmatch(r"ams@([01]?\.?[0-9]+)", name):
        return Significance(name, objective, float(match[1]))
    if name in ("auc", "aucpr") and has_groups:
        return (QueryArea if name == "auc" else QueryPrecisionArea)(name, objective)
    if name == "expectile":
        return _with_setting(MeanLoss(name, objective, loss=expectile_loss, parameter="expectile_alpha"), settings)
    if name == "interval-regression-accuracy" and objective.name == "survival:aft":
        return WithinBounds(name, objective)
    if stem not in METRICS:
        advice = f"Use custom_metric, or one of {', '.join(METRICS)}, expectile, pre and ams@share."
        raise unsupported(f"The metric {name!r} with {objective.name}", advice)
    if stem in ("auc", "aucpr") and targets.span == 0:
        warn("Dataset is empty, or contains only positive or negative samples.", settings["verbosity"])
        return Undefined(name, objective)
    if METRICS[stem].suits(objective) or objective.is_softmax or stem in ("cox-nloglik", "aft-nloglik"):
        return _with_setting(make_metric(name, objective), settings)
    inner = make_metric(name, OBJECTIVES[READS.get(stem, "reg:squarederror")])
    return OfPredictions(name, objective, inner=_with_setting(inner, settings))


def _with_setting(metric: Metric, settings: Settings) -> Metric:
    """Give a metric the parameter that it has in common with an objective, also if that is not the one in use."""
    if metric.name.removesuffix("-") in ("ndcg", "map"):  # with no @k, they read whole queries
        return dataclasses.replace(metric, setting=MAX_ROWS)
    parameter = METRIC_PARAMS.get(metric.name)
    if parameter is None or parameter == metric.objective.setting_name:
        return metric
    if np.size(value := settings[parameter]) > 1:
        raise unsupported(f"The metric {metric.name} with several alphas and {settings.objective}")
    return dataclasses.replace(metric, setting=float(np.ravel(value)[0]))
