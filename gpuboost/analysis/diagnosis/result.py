"""The result of a diagnosis, as plain data and in words."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.causes import DRAW, NO_SIGNAL, UNEXPLAINED
from gpuboost.analysis.diagnosis.verdict import ROUNDS, SILENT, Finding
from gpuboost.analysis.display import Displayed, Listing

TRAIN = "train"
UNCHANGED = "unchanged"
REASONS = (
    *("max_depth", "max_leaves", "gamma", "reg_lambda", "reg_alpha", "min_child_weight", "min_samples_leaf"),
    *("constraint", NO_SIGNAL),
)
REASON_OF = dict.fromkeys([*SILENT, DRAW], "constraint") | {UNEXPLAINED: NO_SIGNAL}


class Refit(NamedTuple):
    """The held-out loss of a fit with one control loosened."""

    value: Any  # of the loosened control; None for "unchanged"
    loss: float  # on held-out rows


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Displayed):
    """Why a model's trees stopped growing, and whether it under-fits. `Booster.diagnose` returns it.

    Print it, or show it in a notebook, to read the verdict and its tables.

    Attributes
    ----------
    verdict : str
        The finding and the advice, in a few sentences.
    is_underfitting : bool
        Whether loosening a parameter clearly lowered the loss on held-out rows.
    loosen_first : str or None
        That parameter's name, if the model is under-fitting.
    stop_reasons : dict
        The number of leaves by what refused their best split. All nine reasons are there, and add up to all leaves.
    causes : dict
        The counts above 0 of `stop_reasons`, with each constraint under its own name and "unexplained" leaves apart.
    leaves_per_tree, depth_per_tree : int64 arrays of shape (n_trees,)
        The size of each tree.
    accepted_gains : float64 array of shape (n_splits,)
        The gain of each split, before `gamma`. With post-pruning some may be 0 or below.
    refused_gains : float64 array of shape (n_leaves,)
        The gain of each leaf's best legal split, or 0 if none gains. It is above `gamma` only where a cap refused it.
    gamma : float
        The model's minimum gain for a split.
    curves : dict
        ``{set: {metric: a value after each round}}``. The rows given as X and y are "train".
    refits : dict or None
        With ``refit=True``, a named tuple ``(value, loss)`` for "unchanged" and then for each loosened parameter.
    loss_name : str
        The metric of those losses.
    n_foreign_trees : int
        The number of trees that were not grown on these rows with the model's parameters.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost
    >>> X = np.linspace(0, 1, 200)[:, None]
    >>> y = X[:, 0]
    >>> booster = gpuboost.train(gpuboost.Dataset(X, y), n_estimators=3, gamma=1000, device="cpu")
    >>> diagnosis = booster.diagnose(X, y)
    >>> diagnosis.stop_reasons["gamma"], diagnosis.loosen_first
    (3, 'gamma')
    """

    stop_reasons: dict[str, int]
    leaves_per_tree: np.ndarray
    depth_per_tree: np.ndarray
    accepted_gains: np.ndarray
    refused_gains: np.ndarray
    gamma: float
    curves: dict[str, dict[str, list[float]]]
    is_underfitting: bool
    loosen_first: str | None
    verdict: str
    refits: dict[str, Refit] | None = None
    loss_name: str = "loss"
    causes: dict[str, int] = field(default_factory=dict)
    n_foreign_trees: int = 0

    def _parts(self) -> list[str | Listing]:
        """Return the verdict and its tables, for display."""
        parts: list[str | Listing] = [self.verdict]
        if n_leaves := sum(self.causes.values()):
            stops = [(name, count, f"{count / n_leaves:.1%}") for name, count in self.causes.items()]
            sizes_and_gains = {
                "leaves per tree": self.leaves_per_tree,
                "depth per tree": self.depth_per_tree,
                "accepted gain": self.accepted_gains,
                "refused gain": self.refused_gains,
            }
            ranges = [
                (name, values.min(), np.median(values), values.max())
                for name, values in sizes_and_gains.items()
                if len(values)
            ]
            ends = [
                (name, metric, curve[0], curve[-1])
                for name, curves in self.curves.items()
                for metric, curve in curves.items()
            ]
            parts += [
                Listing(["Stopped by", "Leaves", "Share"], stops),
                Listing([f"Sizes and gains (gamma={self.gamma:g})", "Least", "Median", "Most"], ranges),
                Listing(["Rows", "Metric", "First round", "Last round"], ends),
            ]
        if self.refits:
            refits = [
                (name, "" if name == UNCHANGED else str(refit.value), refit.loss) for name, refit in self.refits.items()
            ]
            parts.append(Listing(["Refit", "Value", f"Held-out {self.loss_name}"], refits))
        return parts


def count_reasons(causes: dict[str, int]) -> dict[str, int]:
    """Fold the counts by cause into the nine public reasons."""
    return {name: sum(n for cause, n in causes.items() if REASON_OF.get(cause, cause) == name) for name in REASONS}


def describe_verdict(
    finding: Finding | None, overshoot: str, params: dict[str, Any], loss_name: str, set_name: str | None
) -> str:
    """Word the verdict.

    `overshoot` is the sentence on over-fitting, or empty. `set_name` names the evaluation set that scored the trials.
    """
    if finding and finding.is_clear:
        advice = _advise(finding, params[finding.control])
        return f"The model is under-fitting. {advice}: {_describe_trial(finding, loss_name, set_name)}."
    if overshoot:
        return f"The model needs no looser control: it over-fits. {overshoot}"
    if finding is None:
        return "The model is fine: it has finished learning, and no trial did better on held-out rows."
    size = "could be chance" if finding.is_large else f"is only {finding.missing:.0%} of what can be learned"
    return (
        f"The model is fine, as far as held-out rows show. The best trial was of {finding.control}: "
        f"{_describe_trial(finding, loss_name, set_name)}, which {size}."
    )


def _advise(finding: Finding, current: Any) -> str:
    if finding.control == ROUNDS:
        return f"It ran out of rounds, so raise {ROUNDS} first, from {current} to {finding.value} or more"
    values = "" if finding.value is None else f", from {current:g} towards {finding.value:g}"
    others = f", together with {' and '.join(finding.others)}" if finding.others else ""
    return f"Loosen {finding.control} first{values}{others}"


def _describe_trial(finding: Finding, loss_name: str, set_name: str | None) -> str:
    if finding.is_refit:
        trial = "a refit"
    else:
        trial = "a few more rounds" if finding.control == ROUNDS else "a few more rounds with it loosened"
    rows = set_name or "training rows that the trial left out"
    return f"{trial} took {loss_name} from {finding.before:.4g} to {finding.after:.4g} on {rows}"


def describe_stops(causes: dict[str, int], depths: np.ndarray) -> str:
    """Word the trees' depth and the commonest cause, which must come first in `causes`."""
    if not causes:
        return "It has no trees."
    name, count = next(iter(causes.items()))
    how = {
        NO_SIGNAL: "had nothing left to gain",
        UNEXPLAINED: "have a split that no rule refuses",
        DRAW: "did not draw a column or threshold that would have paid",
    }.get(name, f"were stopped by {name}")
    fraction = count / sum(causes.values())
    return f"Its trees are {depths.mean():.1f} deep on average, and {fraction:.0%} of their leaves {how}."


def describe_foreign(n_foreign: int, n_trees: int, n_unexplained: int) -> str:
    """Word the warning that the replay does not account for some trees."""
    text = (
        f"{n_foreign:,} of the {n_trees:,} trees were not grown on these rows with the model's parameters: the rows, "
        "their order or their weights differ, or the model was continued, compressed or imported. Their counts say "
        "what would refuse a split now, not what did, and any advice is for boosting on from here."
    )
    if n_unexplained:
        text += f" Nothing refuses {n_unexplained:,} of their leaves, which count as {NO_SIGNAL}."
    return text


def describe_average(n_fits: int) -> str:
    """Word the warning that a model is an average, whose trees no replay accounts for."""
    return (
        f"The model is the average of {n_fits} fits, and its parameters describe only the first. The counts of leaves "
        "say what would refuse a split now, not what did, and any advice is for boosting on from here with init_model."
    )


def describe_overshoot(name: str, metric: str, curve: list[float], best: int) -> str:
    return (
        f"On {name}, {metric} was best after round {best + 1} of {len(curve)}, at {curve[best]:.4g} against "
        f"{curve[-1]:.4g} in the end, so stop earlier."
    )
