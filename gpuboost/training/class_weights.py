"""Applies the `class_weight` parameter, by multiplying it into the rows' weights."""

from typing import Any

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import read_weights
from gpuboost.data.input.tables import row_layout_of
from gpuboost.data.targets import Targets
from gpuboost.utils.arrays import Array, beside, device_of


def resolve_class_weight(class_weight: Any, classes: np.ndarray, targets: Targets) -> list[float]:
    """Turn `class_weight` into a weight for each class. The labels are indices into `classes`. Collective."""
    if targets.labels.ndim > 1:
        raise ValueError("class_weight needs one label for each row. For several, use scale_pos_weight.")
    if class_weight == "balanced":
        fractions = targets.global_class_fractions(len(classes)).tolist()
        return [1 / (fraction * np.count_nonzero(fractions)) if fraction else 1.0 for fraction in fractions]
    if isinstance(class_weight, dict):
        known = list(classes)
        # A fold may lack a class, so a stray key is an error only where it might be a slip for one that is left out.
        strays = [label for label in class_weight if label not in known]
        if strays and set(known) - set(class_weight):
            raise ValueError(f"class_weight names {strays}, but the classes are {classes.tolist()}.")
        return [class_weight.get(label, 1.0) for label in known]
    if len(class_weight) != len(classes):
        raise ValueError(f"class_weight has {len(class_weight)} weights for {len(classes)} classes.")
    return class_weight


def recordable(class_weight: Any, weights: list[float]) -> str | list[float]:
    """Return `class_weight` as a model file can hold it: a dict by class becomes the list `weights`."""
    return class_weight if isinstance(class_weight, str) else weights


def weigh_classes(data: Dataset, weights: list[float]) -> tuple[Dataset, Array]:
    """Weight a Dataset by class, and return it with the indices of the rows that still count. Collective."""
    labels = data.targets.labels
    factors = beside(np.array(weights), labels)[labels.astype(np.int32)]
    rows = data.targets.xp.flatnonzero(factors)
    if not data.targets.row_layout.global_any(len(rows)):
        raise ValueError("class_weight is 0 for every class that has rows.")
    return data.select(rows, factors[rows]), rows


def weigh_rows(rows: EvalSet, class_weight: Any, classes: np.ndarray) -> tuple[EvalSet, Any]:
    """Weight raw rows by class, and return them with `class_weight` as a file holds it. Collective.

    The rows' labels are indices into `classes`.
    """
    codes = rows.y
    with device_of(codes):
        weights = None if rows.weight is None else beside(read_weights(rows.weight, len(codes)), codes)
        targets = Targets(codes, weights, row_layout=row_layout_of(rows.X))
        by_class = resolve_class_weight(class_weight, classes, targets)
        factors = beside(np.array(by_class), codes)[codes.clip(0, len(classes) - 1)]
        weighted = rows._replace(weight=factors if weights is None else weights * factors)
        return weighted, recordable(class_weight, by_class)
