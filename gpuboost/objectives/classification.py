"""The logistic and softmax losses."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas import losses
from gpuboost.formulas.elementary import log, sigmoid
from gpuboost.formulas.gradients import SoftmaxScratch, softmax_gradients
from gpuboost.objectives.base import Objective, require_labels, require_one_column
from gpuboost.objectives.formulas.links import apply_softmax
from gpuboost.params import MAX_CLASSES
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid, row_blocks

MIN_CLASS_FRACTION = 1e-9  # stands in for a class with no rows, whose best margin is infinite
SPARE_BITS = 4  # gradients are bounded, and those far below the largest belong to rows that are already learnt
SOFTMAX_HESSIANS = {"diagonal": losses.softmax, "residual": losses.softmax_residual, "doubled": losses.softmax_doubled}


class CrossEntropy(Objective):
    """What the logistic and softmax losses share."""

    other_params: ClassVar[tuple[str, ...]] = ("margin_scale",)
    spare_bits = SPARE_BITS

    def with_margin_scale(self, scale: float) -> Self:
        return dataclasses.replace(self, margin_scale=scale)


class Logistic(CrossEntropy):
    """The binary cross-entropy, with the logit link. `settings` holds `scale_pos_weight`."""

    inverse_link: ClassVar[Any] = staticmethod(sigmoid)

    @property
    def kernel_settings(self) -> tuple[float, ...]:
        return self.settings[0], 1 / self.margin_scale

    def check_labels(self, targets: Targets) -> None:
        advice = "GPUBoostClassifier takes any labels." if targets.n_columns == 1 else ""
        require_labels(targets.lowest >= 0 and targets.highest <= 1, self.name, "labels from 0 to 1", targets, advice)

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        positive = self.settings[0] * column.global_mean()
        best = _clip_probability(positive / (1 + (positive - column.global_mean())))
        if self.margin_scale == 1:
            return best
        return _clip_probability(sigmoid(log(best / (1 - best)) * self.margin_scale))

    def link(self, score: float) -> float:
        if not 0 < score < 1:
            raise ValueError(f"base_score is a probability for {self.name}: above 0 and below 1, not {score}.")
        return log(score / (1 - score))


class RawLogistic(Logistic):
    """The logistic loss, but predictions and `base_score` are margins, not probabilities."""

    inverse_link = None

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        return super().link(super().best_for_column(column, backend))

    def link(self, score: float) -> float:
        return score


class Softmax(CrossEntropy):
    """The multiclass cross-entropy, with one output for each class."""

    is_softmax = True
    other_params = ("softmax_hessian", "margin_scale")

    @property
    def kernel_settings(self) -> tuple[float, ...]:
        return (1 / self.margin_scale,)

    def configure(self, params: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, derivatives=SOFTMAX_HESSIANS[params.get("softmax_hessian") or "diagonal"])

    def check_labels(self, targets: Targets) -> None:
        require_one_column(self.name, targets)
        if targets.lowest < 0 or targets.highest >= MAX_CLASSES or not targets.global_labels_are_whole():
            raise ValueError(
                f"Softmax needs labels that are whole numbers from 0 to {MAX_CLASSES - 1}, one for each class. "
                "GPUBoostClassifier takes any labels."
            )

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        if num_class is not None and targets.highest >= num_class:
            raise ValueError(f"num_class is {num_class}, but y holds the label {targets.highest:g}.")
        return num_class or max(int(targets.highest) + 1, 2)

    def best_constant(self, targets: Targets, n_outputs: int, backend: Backend) -> list[float]:
        """Return the logarithms of the classes' fractions, centred on 0."""
        logs = [
            log(max(fraction, MIN_CLASS_FRACTION))
            for fraction in targets.on(backend).global_class_fractions(n_outputs).tolist()
        ]
        centre = math.fsum(logs) / n_outputs
        return [(value - centre) * self.margin_scale for value in logs]

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        labels = WeightedRows(targets, backend).labels.astype(np.float32)
        scratch = SoftmaxScratch(*(backend.xp.empty(len(targets), dtype) for dtype in ("f8", "f4", "f4")))
        settings = put_floats(self.kernel_settings, backend)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            blocks, block_rows = row_blocks(len(margins), len(targets), cost=2)
            sizes = *margins.shape, block_rows
            backend.each(
                softmax_gradients, blocks, self.derivatives, labels, margins, *sizes, settings, scratch, grad_hess
            )

        return write_gradients

    @property
    def predicts_margins(self) -> bool:
        return False

    def transform_trace(self, trace: Array, backend: Backend) -> None:
        n_lines, n_outputs, n_rows = trace.shape
        backend.each(apply_softmax, Grid(n_lines, n_rows, cost=4 * n_outputs), trace, n_outputs, n_rows)


def _clip_probability(probability: float) -> float:
    return min(max(probability, MIN_CLASS_FRACTION), 1 - MIN_CLASS_FRACTION)
