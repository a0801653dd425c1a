"""Record the regularisation path of a compression, and choose its alpha."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuboost.analysis.display import Displayed, Listing

CAUTION = 3  # standard errors: about 2 for the validation rows and as many new ones together
PATIENCE, PATIENCE_AFTER_MATCH = 5, 2  # steps
MIN_GAIN = 0.2  # standard errors
EARLY_RULES = 200  # with fewer, the loss may stall and then fall again
FREE_RULES = 20  # an overfitted model is matched by two or three, which would say little
VALIDATIONS = {
    "eval_set": "Losses are on the eval_set.",
    "held_out": "Losses are on rows of X that the rules were not fitted on.",
    "refits": "Losses are estimates: the model was refitted and compressed on most of X, and scored on the rest.",
}


class Step(NamedTuple):
    """One point of the path, with its validation loss."""

    alpha: float
    n_rules: int
    loss: float
    standard_error: float  # of `loss` less the original's

    @property
    def cautious_loss(self) -> float:
        return self.loss + CAUTION * self.standard_error


@dataclass(frozen=True, repr=False)
class Compression(Displayed):
    """The size and the validation loss of a compressed model. It is the `compression` of what `compress` returns.

    Attributes
    ----------
    original_leaves, n_rules : int
        The size of the model before and after. A vector leaf counts once for each output.
    metric : str
        The loss that the model minimises, as a weighted mean.
    original_loss, loss : float
        The validation loss before and after.
    standard_error : float
        That of the difference between the two losses.
    validation : {"eval_set", "held_out", "refits"}
        Where the losses come from: the `eval_set`, rows of X that the rules were not fitted on, or cross-validation
        in which the model too was fitted again.
    tolerance : float
        The fraction by which the loss was allowed to rise.
    is_matched : bool
        Whether `loss` is within `tolerance` of `original_loss`.
    alpha : float
        The lasso's penalty that was chosen.
    path : tuple
        A named tuple ``(alpha, n_rules, loss, standard_error)`` for every alpha that was tried, from the largest.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost
    >>> X = np.arange(100.0)[:, None]
    >>> y = 1.0 * (X[:, 0] >= 50)
    >>> booster = gpuboost.train(gpuboost.Dataset(X, y), n_estimators=5, max_depth=1, device="cpu")
    >>> report = booster.compress(X, y, eval_set=(X + 0.25, y)).compression
    >>> report.original_leaves, report.n_rules, report.is_matched
    (10, 1, True)
    """

    original_leaves: int
    n_rules: int
    metric: str
    validation: str
    original_loss: float
    loss: float
    standard_error: float
    tolerance: float
    is_matched: bool
    alpha: float
    path: tuple[Step, ...]

    @property
    def summary(self) -> str:
        """The sizes and the losses in two sentences, as a str."""
        losses = f"The validation {self.metric} is {self.loss:.5g}, against the original's {self.original_loss:.5g}"
        if self.original_loss > 0:
            losses += f" ({self.loss / self.original_loss - 1:+.1%} ± {self.standard_error / self.original_loss:.1%})"
        verdict = f"{'within' if self.is_matched else 'not within'} the tolerance of {100 * self.tolerance:g}%"
        return f"{self.n_rules:,} rules stand for {self.original_leaves:,} leaves. {losses}: {verdict}."

    def _parts(self) -> Sequence[str | Listing]:
        rows = [[*step, "chosen" if step.alpha == self.alpha else ""] for step in self.path]
        return [self.summary, VALIDATIONS[self.validation], Listing(["alpha", "rules", self.metric, "±", ""], rows)]


@dataclass(frozen=True)
class Goal:
    """The loss that the rules must reach, which decides where the path stops and which step is kept."""

    loss: float  # the highest that matches
    few_rules: float  # up to so many may be spent on being sure of a match

    def is_settled(self, path: Sequence[Step]) -> bool:
        """Whether to stop lowering alpha: the match is sure, the loss has stalled, or the rules are too many."""
        last = path[-1]
        is_sure = last.cautious_loss <= self.loss and last.n_rules >= FREE_RULES
        is_matched = any(step.loss <= self.loss for step in path)
        patience = PATIENCE_AFTER_MATCH if is_matched else PATIENCE
        losses = [step.cautious_loss for step in path]
        gain = min(losses[:-patience], default=math.inf) - min(losses[-patience:])
        is_stale = gain < MIN_GAIN * last.standard_error and (is_matched or last.n_rules > EARLY_RULES)
        return is_sure or is_stale or (is_matched and last.n_rules > self.few_rules) or not math.isfinite(last.loss)

    def choose(self, path: Sequence[Step]) -> Step:
        """Return the surest match with few rules, or else the first match, or else the step of the lowest loss."""
        if not (matches := [step for step in path if step.loss <= self.loss]):
            return min(path, key=lambda step: step.loss)
        few = [step for step in matches if step.n_rules <= self.few_rules]
        return min(few, key=lambda step: step.cautious_loss, default=matches[0])
