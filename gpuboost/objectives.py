"""The objectives: which formulas each uses, which labels it takes and where it starts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.arrays import Array
from gpuboost.data.targets import Targets
from gpuboost.formulas import losses
from gpuboost.formulas.elementary import log

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

MAX_CLASSES = 10_000
RAREST_SHARE = 1e-9  # stands in for a class with no rows, whose best margin is infinite
# Gradients are float32; labels outside these spans would make them overflow or vanish.
SMALLEST_SPAN, LARGEST_LABEL = 1e-30, 1e30


@dataclass(frozen=True)
class Objective:
    """A loss with one output and no link; the others override what differs."""

    derivatives: Callable[..., Any]
    inverse_link: Callable[..., Any] | None = None
    settings: tuple[float, ...] = ()  # the last argument of `derivatives`
    spare_bits: int = 64  # see `choose_scale`
    is_softmax: bool = False  # the kernels turn a row's margins into shares before either formula sees them
    is_classifier: bool = False
    predicts_class: bool = False

    def transform(self, margins: Array, backend: "Backend") -> None:
        """Turn margins of shape (n_rows, n_outputs) into predictions, in place."""
        if self.inverse_link:
            backend.each(self.inverse_link, len(margins), margins, margins.shape[1])

    def check_labels(self, targets: Targets) -> None:
        if max(-targets.lowest, targets.highest) > LARGEST_LABEL or 0 < targets.span < SMALLEST_SPAN:
            raise ValueError(
                f"y runs from {targets.lowest:g} to {targets.highest:g}. Rescale it: it must stay within "
                f"±{LARGEST_LABEL:g} and vary by at least {SMALLEST_SPAN:g}."
            )

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        if num_class is not None:
            raise ValueError("num_class goes only with the objectives multi:softprob and multi:softmax.")
        return 1

    def best_constant(self, targets: Targets, n_outputs: int) -> float | list[float]:
        """The `base_score` with the least loss."""
        return targets.mean

    def link(self, score: float) -> float:
        return score

    def intercept(self, base_score: float | list[float], n_outputs: int) -> np.ndarray:
        """The margins, of shape (n_outputs,), that `base_score` stands for."""
        scores = np.atleast_1d(base_score)
        if len(scores) not in (1, n_outputs):
            raise ValueError(f"base_score has {len(scores)} values, but the model has {n_outputs} outputs.")
        return np.resize([self.link(score) for score in scores.tolist()], n_outputs)


class Logistic(Objective):
    def check_labels(self, targets: Targets) -> None:
        if targets.lowest < 0 or targets.highest > 1:
            raise ValueError(
                f"binary:logistic needs labels from 0 to 1, but y runs from {targets.lowest:g} to "
                f"{targets.highest:g}. GPUBoostClassifier takes any labels."
            )

    def best_constant(self, targets: Targets, n_outputs: int) -> float:
        return min(max(targets.mean, RAREST_SHARE), 1 - RAREST_SHARE)

    def link(self, score: float) -> float:
        if not 0 < score < 1:
            raise ValueError(f"base_score is a probability for binary:logistic: above 0 and below 1, not {score}.")
        return log(score / (1 - score))


class Softmax(Objective):
    def check_labels(self, targets: Targets) -> None:
        if targets.lowest < 0 or targets.highest >= MAX_CLASSES or not targets.labels_are_whole:
            raise ValueError(
                f"Softmax needs labels that are whole numbers from 0 to {MAX_CLASSES - 1}, one for each class. "
                "GPUBoostClassifier takes any labels."
            )

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        if num_class is not None and targets.highest >= num_class:
            raise ValueError(f"num_class is {num_class}, but y holds the label {targets.highest:g}.")
        return num_class or max(int(targets.highest) + 1, 2)

    def best_constant(self, targets: Targets, n_outputs: int) -> list[float]:
        logs = [log(max(share, RAREST_SHARE)) for share in targets.class_shares(n_outputs).tolist()]
        centre = math.fsum(logs) / n_outputs
        return [value - centre for value in logs]


# Their gradients are bounded, and those far below the largest belong to rows that are already learnt.
_CLASSIFIER: dict[str, Any] = {"spare_bits": 4, "is_classifier": True}
_SOFTMAX = Softmax(losses.softmax, losses.apply_softmax, is_softmax=True, **_CLASSIFIER)

OBJECTIVES: dict[str, Objective] = {
    "reg:squarederror": Objective(losses.squared_error),
    "binary:logistic": Logistic(losses.logistic, losses.apply_sigmoid, **_CLASSIFIER),
    "multi:softprob": _SOFTMAX,
    "multi:softmax": replace(_SOFTMAX, predicts_class=True),
}


def make_objective(params: Mapping[str, Any]) -> Objective:
    return OBJECTIVES[params["objective"]]
