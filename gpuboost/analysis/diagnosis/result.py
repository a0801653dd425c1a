"""A diagnosis as plain data, and in words."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.causes import DRAW, NO_SIGNAL, UNEXPLAINED
from gpuboost.analysis.diagnosis.verdict import ROUNDS, SILENT, Finding
from gpuboost.analysis.display import Displayed, Listing

TRAIN, UNCHANGED = "train", "unchanged"
REASONS = (
    *("max_depth", "max_leaves", "gamma", "reg_lambda", "reg_alpha", "min_child_weight", "min_samples_leaf"),
    *("constraint", NO_SIGNAL),
)
REASON_OF = dict.fromkeys([*SILENT, DRAW], "constraint") | {UNEXPLAINED: NO_SIGNAL}


class Refit(NamedTuple):
    value: Any  # of the loosened control; None for "unchanged"
    loss: float  # on held-out rows


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Displayed):
    """What `diagnose` found.

    Attributes
    ----------
    stop_reasons : dict
        Leaves by what refused their best split. All nine reasons are there, and they add up to all leaves.
    leaves_per_tree, depth_per_tree : int64 arrays of shape (n_trees,)
    accepted_gains : float64 array of shape (n_splits,)
        Before `gamma`. With post-pruning some may be 0 or below.
    refused_gains : float64 array of shape (n_leaves,)
        The gain of each leaf's best legal split, or 0 if none gains. It is above `gamma` only where a cap refused it.
    curves : dict
        {set: {metric: a value after each round}}. The rows given as X and y are "train".
    loosen_first : str or None
        A parameter's name, if the model is under-fitting.
    refits : dict or None
        A `Refit` for "unchanged" and then for each loosened parameter. `loss_name` names their metric.
    causes : dict
        The counts above 0 of `stop_reasons`, with each constraint under its own name and "unexplained" leaves apart.
    n_foreign_trees : int
        Those that were not grown on these rows with the model's parameters.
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
        parts: list[str | Listing] = [self.verdict]
        if n_leaves := sum(self.causes.values()):
            stops = [(name, count, f"{count / n_leaves:.1%}") for name, count in self.causes.items()]
            spreads = {
                "leaves per tree": self.leaves_per_tree,
                "depth per tree": self.depth_per_tree,
                "accepted gain": self.accepted_gains,
                "refused gain": self.refused_gains,
            }
            spread = [(name, of.min(), np.median(of), of.max()) for name, of in spreads.items() if len(of)]
            ends = [(name, key, of[0], of[-1]) for name, curves in self.curves.items() for key, of in curves.items()]
            parts += [
                Listing(["Stopped by", "Leaves", "Share"], stops),
                Listing([f"With gamma {self.gamma:g}", "Least", "Median", "Most"], spread),
                Listing(["Rows", "Metric", "First round", "Last round"], ends),
            ]
        if self.refits:
            refits = [(name, "" if name == UNCHANGED else str(of.value), of.loss) for name, of in self.refits.items()]
            parts.append(Listing(["Refit", "Value", f"Held-out {self.loss_name}"], refits))
        return parts


def count_reasons(causes: dict[str, int]) -> dict[str, int]:
    return {name: sum(n for cause, n in causes.items() if REASON_OF.get(cause, cause) == name) for name in REASONS}


def describe_verdict(finding: Finding | None, overshoot: str, params: dict[str, Any], loss_name: str) -> str:
    if finding and finding.is_clear:
        advice = _advise(finding, params[finding.control])
        return f"The model is under-fitting. {advice}: {_describe_trial(finding, loss_name)}."
    if overshoot:
        return f"The model needs no looser control: it over-fits. {overshoot}"
    if finding is None:
        return "The model is fine: it has finished learning, and no trial did better on held-out rows."
    size = "could be chance" if finding.is_large else f"is only {finding.missing:.0%} of what can be learned"
    return (
        f"The model is fine, as far as held-out rows show. The best trial was of {finding.control}: "
        f"{_describe_trial(finding, loss_name)}, which {size}."
    )


def _advise(finding: Finding, own: Any) -> str:
    if finding.control == ROUNDS:
        return f"It ran out of rounds, so raise {ROUNDS} first, from {own} to {finding.value} or more"
    values = "" if finding.value is None else f", from {own:g} towards {finding.value:g}"
    others = f", together with {' and '.join(finding.others)}" if finding.others else ""
    return f"Loosen {finding.control} first{values}{others}"


def _describe_trial(finding: Finding, loss_name: str) -> str:
    trial = "a refit" if finding.is_refit else "a few more rounds" + " with it loosened" * (finding.control != ROUNDS)
    return f"{trial} took {loss_name} from {finding.before:.4g} to {finding.after:.4g} on rows kept from that trial"


def describe_stops(causes: dict[str, int], depths: np.ndarray) -> str:
    if not causes:
        return "It has no trees."
    name, count = next(iter(causes.items()))
    how = {
        NO_SIGNAL: "had nothing left to gain",
        UNEXPLAINED: "have a split that no rule refuses",
        DRAW: "did not draw a column that would have paid",
    }.get(name, f"were stopped by {name}")
    share = count / sum(causes.values())
    return f"Its trees are {depths.mean():.1f} deep on average, and {share:.0%} of their leaves {how}."


def describe_foreign(n_foreign: int, n_trees: int, n_unexplained: int) -> str:
    text = (
        f"{n_foreign:,} of the {n_trees:,} trees were not grown on these rows with the model's parameters: the rows, "
        "their order or their weights differ, or the model was continued, compressed or imported. Their counts say "
        "what would refuse a split now, not what did, and any advice is for boosting on from here."
    )
    return text + f" Nothing refuses {n_unexplained:,} of their leaves, which count as {NO_SIGNAL}." * bool(
        n_unexplained
    )


def describe_overshoot(name: str, metric: str, curve: list[float], best: int) -> str:
    return (
        f"On {name}, {metric} was best after round {best + 1} of {len(curve)}, at {curve[best]:.4g} against "
        f"{curve[-1]:.4g} in the end, so stop earlier."
    )
