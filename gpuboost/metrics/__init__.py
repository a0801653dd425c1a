"""The metrics, under XGBoost's names."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpuboost import peer_names
from gpuboost.metrics.base import Metric
from gpuboost.metrics.curves import Area
from gpuboost.metrics.custom import CustomMetric
from gpuboost.metrics.formulas import scores
from gpuboost.metrics.formulas.curves import precision_area, roc_area
from gpuboost.metrics.means import ClassLoss, ErrorRate, MarginLoss, MeanLoss
from gpuboost.metrics.ranking import RankingScore
from gpuboost.metrics.scoring import ScoredMetric, read_scoring
from gpuboost.metrics.survival import CoxLoss, FailureTimeLoss
from gpuboost.objectives import Objective
from gpuboost.objectives.classification import Logistic
from gpuboost.objectives.survival import AcceleratedFailureTime, Cox
from gpuboost.objectives.user.custom import Custom
from gpuboost.utils.suggestions import suggest

__all__ = ["METRICS", "Metric", "make_metric"]


class Entry(NamedTuple):
    make: Callable[..., Metric]
    suits: Callable[[Objective], bool]
    setting: tuple[str, Callable[[float], bool]] | None = None  # what may follow an @


def _is_numeric(objective: Objective) -> bool:
    return not (objective.is_softmax or objective.is_ranking or isinstance(objective, Cox))


def _mean(loss: Any, *setting: Any, **options: Any) -> Entry:
    return Entry(partial(MeanLoss, loss=loss, **options), _is_numeric, *setting)


def _is_logistic(objective: Objective) -> bool:
    return isinstance(objective, Logistic | Custom)


def _is_multiclass(objective: Objective) -> bool:
    return objective.is_softmax or isinstance(objective, Custom)


_FRACTION = "a number above 0 and below 1", lambda value: 0 < value < 1
_POWER = "a number from 1 to below 2", lambda value: 1 <= value < 2
_DEPTH = "a whole number above 0", lambda value: 1 <= value < 2**53 and value.is_integer()
_COUNTS, _SHARES, _CLASSES = "labels of 0 or more", "labels from 0 to 1", "labels that are the classes 0, 1, ..."
_TWEEDIE = {"labels": _COUNTS, "parameter": "tweedie_variance_power", "default": 1.5}
_PINBALL = _mean(scores.pinball_loss, _FRACTION, parameter="quantile_alpha", default=0.5)
_RANKING = Entry(RankingScore, lambda objective: not objective.is_softmax, _DEPTH)

METRICS: dict[str, Entry] = {
    "rmse": _mean(scores.squared_residual, takes_root=True),
    "rmsle": _mean(scores.squared_log_residual, labels="labels above -1", takes_root=True),
    "mae": _mean(scores.absolute_residual),
    "mape": _mean(scores.relative_residual, labels="labels other than 0"),
    "mphe": _mean(scores.pseudo_huber_loss, parameter="huber_slope", default=1.0),
    "quantile": _PINBALL,
    "pinball": _PINBALL,
    "poisson-nloglik": _mean(scores.poisson_loss, labels=_COUNTS, label_term=scores.log_factorial),
    "poisson-deviance": _mean(scores.poisson_deviance, labels=_COUNTS),
    "gamma-nloglik": _mean(scores.gamma_loss, labels="labels above 0"),
    "gamma-deviance": _mean(scores.gamma_deviance, labels="labels above 0"),
    "tweedie-nloglik": _mean(scores.tweedie_loss, _POWER, **_TWEEDIE),
    "tweedie-deviance": _mean(scores.tweedie_deviance, _POWER, **_TWEEDIE),
    "logloss": Entry(partial(MarginLoss, loss=scores.log_loss, labels=_SHARES), _is_logistic),
    "error": Entry(partial(ErrorRate, loss=scores.misclassified, labels=_SHARES), _is_logistic, _FRACTION),
    "mlogloss": Entry(partial(ClassLoss, loss=scores.log_of_total, labels=_CLASSES), _is_multiclass),
    "merror": Entry(partial(ClassLoss, loss=scores.wrong_class, labels=_CLASSES), _is_multiclass),
    "auc": Entry(partial(Area, area=roc_area, weighs_classes=True), lambda objective: not objective.is_ranking),
    "aucpr": Entry(partial(Area, area=precision_area), lambda objective: not objective.is_ranking),
    "cox-nloglik": Entry(CoxLoss, lambda objective: isinstance(objective, Cox | Custom)),
    "aft-nloglik": Entry(FailureTimeLoss, lambda objective: isinstance(objective, AcceleratedFailureTime)),
    "ndcg": _RANKING,
    "map": _RANKING,
}


def make_metric(spec: str | Callable[..., Any], objective: Objective) -> Metric:
    """The metric of a name, such as "auc" or "ndcg@10", or of a user's function."""
    if scoring := read_scoring(spec):
        return ScoredMetric(scoring.name, objective, scoring=scoring)
    if not isinstance(spec, str):
        return CustomMetric(getattr(spec, "__name__", type(spec).__name__), objective, function=spec)
    name, at, text = (spec.removesuffix("-") if spec.startswith(("ndcg", "map@", "map-")) else spec).partition("@")
    suitable = [known for known, entry in METRICS.items() if entry.suits(objective)]
    if name not in suitable:
        fault = f"does not suit the objective {objective.name}" if name in METRICS else "is unknown"
        advice = suggest(name.removeprefix("neg_").removesuffix("_score"), suitable, _aliases(objective))
        advice = advice or f" Pass a function, such as one of sklearn.metrics, or one of {', '.join(suitable)}."
        raise ValueError(f"The metric {spec!r} {fault}.{advice}")
    return METRICS[name].make(spec, objective, _read_setting(name, text) if at else None)


def _aliases(objective: Objective) -> dict[str, str]:
    """Scikit-learn has one name for the binary and the multiclass form of a metric."""
    forms = {"logloss": "mlogloss", "error": "merror"}
    forms = forms if objective.is_softmax else {many: two for two, many in forms.items()}
    return {alias: forms.get(own, own) for alias, own in peer_names.METRICS.items()} | forms


def _read_setting(name: str, text: str) -> float:
    wanted, holds = METRICS[name].setting or ("nothing", lambda value: False)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not holds(value):
        raise ValueError(f"The metric {name} takes {wanted} after an @, not {text!r}.")
    return value
