"""Picks the rounds of `booster[index]` and `booster[start:stop:step]`."""

import dataclasses
import numbers
from typing import Any

from gpuboost.model.model import Model
from gpuboost.trees.forest import join_forests
from gpuboost.xgboost._settings.translation import in_float32
from gpuboost.xgboost.config import XGBoostError


def slice_model(model: Model, index: Any, n_parallel: int) -> Model:
    """Return the model with only the rounds of XGBoost that an index picks."""
    picked = _pick_rounds(index, model.forest.n_rounds // n_parallel)
    spans = [(picked.start, picked.stop)] if picked.step == 1 else [(start, start + 1) for start in picked]
    forests = [model.forest.rounds(start * n_parallel, stop * n_parallel) for start, stop in spans]
    return dataclasses.replace(model, forest=in_float32(join_forests(forests)))


def _pick_rounds(index: Any, n_rounds: int) -> range:
    """Check an index by XGBoost's rules: nothing is negative, and a bound beyond the end is an error."""
    if isinstance(index, tuple):
        raise ValueError("Only supports slicing through 1 dimension.")
    if isinstance(index, numbers.Integral):
        index = slice(int(index), int(index) + 1)
    elif index is ...:
        index = slice(None)
    if not isinstance(index, slice):
        raise TypeError(f"Expecting an integer or a slice of rounds, got {type(index)}.")
    start, stop = (0 if bound in (None, ...) else bound for bound in (index.start, index.stop))
    step = 1 if index.step is None else index.step
    if start < 0 or stop < 0 or step < 1 or (index.stop not in (None, ...) and stop < start):
        raise XGBoostError(f"Invalid slice {index}: its bounds must be >= 0 and ascend, and its step >= 1.")
    if stop > n_rounds or start > n_rounds:
        raise IndexError(f"Layer index out of range: the booster has {n_rounds} rounds.")
    if step > (stop or n_rounds) - start:
        raise XGBoostError(f"Empty slice, or a step longer than it: {index}.")
    return range(start, stop or n_rounds, step)
