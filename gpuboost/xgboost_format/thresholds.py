"""Converts thresholds from float64 to float32. XGBoost casts each value to float32 before it compares."""

import warnings

import numpy as np

from gpuboost.data.input.times import as_time, time_text
from gpuboost.model.file import split_forest
from gpuboost.model.model import Model
from gpuboost.utils.arrays import round_up
from gpuboost.utils.rounding import is_edge

LARGEST = np.finfo(np.float32).max
OLD_THRESHOLDS = (
    "This model stems from gpuboost 0.1.0, so a float64 value within a float32 step of a threshold may change sides in "
    "XGBoost. Fit it again for an exact export, or pass allow_merging=True."
)


def narrow(values: np.ndarray) -> np.ndarray:
    """Round to the nearest finite float32 numbers."""
    return values.clip(-LARGEST, LARGEST).astype(np.float32)


def narrow_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Return float32 thresholds that send every float32 value the same way as the given ones.

    They are finite, since converters cannot read others.
    """
    return round_up(np.ascontiguousarray(thresholds), np.dtype(np.float32)).clip(-LARGEST, LARGEST) + np.float32(0)


def _cuts_off_edges(nodes: np.ndarray) -> np.ndarray:
    """Return the feature and threshold of each split whose threshold is finite and no edge."""
    splits = np.flatnonzero((nodes["left"] >= 0) & (nodes["set"] < 0))
    thresholds = nodes["threshold"][splits]
    return nodes[["feature", "threshold"]][splits[np.isfinite(thresholds) & ~is_edge(thresholds)]]


def check_resolution(model: Model) -> None:
    """Refuse features on which the model tells apart values that are one float32.

    A fit puts every other threshold on an edge. Version 0.1.0 did not, so its models show only some such values.
    """
    blocks = [block.nodes for block in split_forest(model.forest)] or [model.forest.nodes]
    cuts = np.unique(np.concatenate([_cuts_off_edges(nodes) for nodes in blocks]))
    features = cuts["feature"]
    thresholds = cuts["threshold"]
    is_merged = np.ones(len(cuts), bool)
    if model.schema.traits is None:
        narrowed = narrow_thresholds(thresholds)
        is_merged = np.abs(thresholds) > LARGEST
        is_apart = np.diff(thresholds) > np.abs(np.spacing(thresholds[1:]))  # by more than a midpoint's rounding
        is_merged[1:] |= (np.diff(features) == 0) & (np.diff(narrowed) == 0) & is_apart
        if not is_merged.any() and (narrowed != thresholds).any():
            warnings.warn(OLD_THRESHOLDS, stacklevel=6)
    if is_merged.any():
        feature, threshold = cuts[is_merged][0].item()
        shown = time_text(as_time(threshold, model.schema.kind(feature)))
        raise ValueError(
            f"XGBoost reads values as float32, which is too coarse for the feature {model.names[feature]!r}: the "
            f"model tells apart values near {shown} that would merge. Round the feature, subtract an offset or "
            "rescale it, and fit again. If you will score only float32 values, pass allow_merging=True."
        )
