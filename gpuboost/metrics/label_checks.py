"""The labels that each metric accepts."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpuboost.data.targets import Targets
from gpuboost.objectives.base import require_labels


class LabelCheck(NamedTuple):
    """A set of valid labels, all of which are finite."""

    text: str  # what an error says that the metric needs
    holds: Callable[[Targets], bool]

    def require(self, name: str, targets: Targets) -> None:
        """Raise `ValueError` unless all known labels are valid for the metric `name`. Collective."""
        require_labels(targets.highest < math.inf and self.holds(targets), name, self.text, targets)


def _all_not_zero(targets: Targets) -> bool:
    return not targets.row_layout.global_any((targets.labels == 0).any())


def _all_binary(targets: Targets) -> bool:
    is_other = (targets.labels != 1) & (abs(targets.labels) > 0)  # false for NaN, an unknown label
    return not targets.row_layout.global_any(is_other.any())


FINITE = LabelCheck("finite labels", lambda targets: True)
ABOVE_MINUS_ONE = LabelCheck("labels above -1", lambda targets: targets.lowest > -1)
NOT_NEGATIVE = LabelCheck("labels of 0 or more", lambda targets: targets.lowest >= 0)
POSITIVE = LabelCheck("labels above 0", lambda targets: targets.lowest > 0)
NOT_ZERO = LabelCheck("labels other than 0", _all_not_zero)
PROBABILITIES = LabelCheck("labels from 0 to 1", lambda targets: targets.lowest >= 0 and targets.highest <= 1)
BINARY = LabelCheck("labels that are 0 or 1", _all_binary)
CLASSES = LabelCheck(
    "labels that are the classes 0, 1, ...", lambda targets: targets.lowest >= 0 and targets.global_labels_are_whole()
)


def check_classes(name: str, targets: Targets, n_classes: int) -> None:
    """Raise `ValueError` if a label is not one of a model's classes."""
    if targets.highest >= n_classes:
        raise ValueError(f"{name}: y holds the label {targets.highest:g}, but the model has {n_classes} classes.")
