"""The evaluation metrics, under XGBoost's names.

Users choose metrics with the parameter `eval_metric`. `METRICS` maps each built-in name to how it is made, and
`make_metric` turns a name or a function into a `Metric`. Start with `base.Metric`, and then `means`: a metric that is a
mean over rows needs only a formula in `formulas.scores` and a line in `METRICS`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpuboost import peer_names
from gpuboost.metrics import label_checks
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
from gpuboost.utils.jit import Formula
from gpuboost.utils.param_domains import PROPER_FRACTION, Domain, reals
from gpuboost.utils.suggestions import suggest

__all__ = ["METRICS", "Metric", "make_metric"]


class Entry(NamedTuple):
    """One line of `METRICS`."""

    make: Callable[..., Metric]  # takes the name, the objective and the number after an @
    suits: Callable[[Objective], bool]  # whether the metric means something for an objective
    setting: Domain | None = None  # what may follow an @


def _is_numeric(objective: Objective) -> bool:
    return not (objective.is_softmax or objective.is_ranking or isinstance(objective, Cox))


def _mean(loss: Formula, setting: Domain | None = None, **fields: Any) -> Entry:
    """Return the entry of a `MeanLoss` with these fields, for objectives that predict a number."""
    return Entry(partial(MeanLoss, loss=loss, **fields), _is_numeric, setting)


def _is_logistic(objective: Objective) -> bool:
    return isinstance(objective, Logistic | Custom)


def _is_multiclass(objective: Objective) -> bool:
    return objective.is_softmax or isinstance(objective, Custom)


_POWER = reals("a number from 1 to below 2", lambda value: 1 <= value < 2)
_DEPTH = reals("a whole number above 0", lambda value: 1 <= value < 2**53 and value.is_integer())
_TWEEDIE = {"labels": label_checks.NOT_NEGATIVE, "parameter": "tweedie_variance_power", "default": 1.5}
_PINBALL = _mean(scores.pinball_loss, PROPER_FRACTION, parameter="quantile_alpha", default=0.5)
_RANKING = Entry(RankingScore, lambda objective: not objective.is_softmax, _DEPTH)

METRICS: dict[str, Entry] = {
    "rmse": _mean(scores.squared_residual, takes_root=True),
    "rmsle": _mean(scores.squared_log_residual, labels=label_checks.ABOVE_MINUS_ONE, takes_root=True),
    "mae": _mean(scores.absolute_residual),
    "mape": _mean(scores.relative_residual, labels=label_checks.NOT_ZERO),
    "mphe": _mean(scores.pseudo_huber_loss, parameter="huber_slope", default=1.0),
    "quantile": _PINBALL,
    "pinball": _PINBALL,
    "poisson-nloglik": _mean(scores.poisson_loss, labels=label_checks.NOT_NEGATIVE, label_term=scores.log_factorial),
    "poisson-deviance": _mean(scores.poisson_deviance, labels=label_checks.NOT_NEGATIVE),
    "gamma-nloglik": _mean(scores.gamma_loss, labels=label_checks.POSITIVE),
    "gamma-deviance": _mean(scores.gamma_deviance, labels=label_checks.POSITIVE),
    "tweedie-nloglik": _mean(scores.tweedie_loss, _POWER, **_TWEEDIE),
    "tweedie-deviance": _mean(scores.tweedie_deviance, _POWER, **_TWEEDIE),
    "logloss": Entry(partial(MarginLoss, loss=scores.log_loss, labels=label_checks.PROBABILITIES), _is_logistic),
    "error": Entry(
        partial(ErrorRate, loss=scores.misclassified, labels=label_checks.PROBABILITIES), _is_logistic, PROPER_FRACTION
    ),
    "mlogloss": Entry(partial(ClassLoss, loss=scores.log_of_total, labels=label_checks.CLASSES), _is_multiclass),
    "merror": Entry(partial(ClassLoss, loss=scores.wrong_class, labels=label_checks.CLASSES), _is_multiclass),
    "auc": Entry(partial(Area, area=roc_area, weighs_classes=True), lambda objective: not objective.is_ranking),
    "aucpr": Entry(partial(Area, area=precision_area), lambda objective: not objective.is_ranking),
    "cox-nloglik": Entry(CoxLoss, lambda objective: isinstance(objective, Cox | Custom)),
    "aft-nloglik": Entry(FailureTimeLoss, lambda objective: isinstance(objective, AcceleratedFailureTime)),
    "ndcg": _RANKING,
    "map": _RANKING,
}


def make_metric(spec: str | Callable[..., Any], objective: Objective) -> Metric:
    """Return the metric of a name or of a user's function.

    Parameters
    ----------
    spec : str or function
        One entry of `eval_metric`: a name such as "auc" or "ndcg@10", a function, or a scikit-learn scorer.
    objective : Objective
        The model's objective, which decides how margins become predictions.

    Returns
    -------
    Metric

    Raises
    ------
    ValueError
        If the name is unknown, or the metric does not suit the objective.

    Examples
    --------
    >>> from gpuboost.metrics import make_metric
    >>> from gpuboost.objectives import make_objective
    >>> metric = make_metric("ndcg@10", make_objective({"objective": "rank:ndcg"}))
    >>> metric.setting, metric.higher_is_better
    (10.0, True)
    """
    if scoring := read_scoring(spec):
        return ScoredMetric(scoring.name, objective, scoring=scoring)
    if not isinstance(spec, str):
        return CustomMetric(getattr(spec, "__name__", type(spec).__name__), objective, function=spec)
    is_ranking = spec.startswith(("ndcg", "map@", "map-"))  # these may end in "-", which `RankingScore` reads
    name, separator, text = (spec.removesuffix("-") if is_ranking else spec).partition("@")
    suitable = [known for known, entry in METRICS.items() if entry.suits(objective)]
    if name not in suitable:
        fault = f"does not suit the objective {objective.name}" if name in METRICS else "is unknown"
        advice = suggest(name.removeprefix("neg_").removesuffix("_score"), suitable, _aliases(objective))
        advice = advice or f" Pass a function, such as one of sklearn.metrics, or one of {', '.join(suitable)}."
        raise ValueError(f"The metric {spec!r} {fault}.{advice}")
    return METRICS[name].make(spec, objective, _read_setting(name, text) if separator else None)


def _aliases(objective: Objective) -> dict[str, str]:
    """Return other libraries' names for our metrics, as hints for this objective.

    Scikit-learn has one name for the binary and the multiclass form of a metric, so the objective picks the form.
    """
    forms = {"logloss": "mlogloss", "error": "merror"}
    forms = forms if objective.is_softmax else {many: two for two, many in forms.items()}
    return {alias: forms.get(ours, ours) for alias, ours in peer_names.METRICS.items()} | forms


def _read_setting(name: str, text: str) -> float:
    """Parse and check the text after the @ in a metric's name."""
    domain = METRICS[name].setting or Domain("nothing", lambda value: False)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not domain.holds(value):
        raise ValueError(f"The metric {name} takes {domain.text} after an @, not {text!r}.")
    return value
