"""Why a model's trees stopped, and whether it would gain from a looser control."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.display import Displayed, Listing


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

    def _parts(self) -> list[str | Listing]:
        return [self.verdict, Listing(["Stopped by", "Leaves"], list(self.stop_reasons.items()))]
