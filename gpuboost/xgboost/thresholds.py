"""Thresholds between float64 and float32. XGBoost casts each value to float32 before it compares."""

import numpy as np

from gpuboost.arrays import round_up
from gpuboost.model.file import Model
from gpuboost.rounding import edges_of

LARGEST = np.finfo(np.float32).max
BINS = 256  # what a default fit resolves; a loss of less than one bin in these is ordinary rounding


def narrow(values: np.ndarray) -> np.ndarray:
    """The nearest finite float32 numbers."""
    return values.clip(-LARGEST, LARGEST).astype(np.float32)


def narrow_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Float32 thresholds that part float32 values alike. They are finite, since converters cannot read others."""
    return round_up(np.ascontiguousarray(thresholds), np.dtype(np.float32)).clip(-LARGEST, LARGEST) + np.float32(0)


def check_resolution(model: Model) -> None:
    """Refuse features on which the model tells apart values that are one float32."""
    nodes = model.forest.nodes
    is_cut = (nodes["left"] >= 0) & (nodes["set"] < 0) & np.isfinite(nodes["threshold"])
    features, thresholds = nodes["feature"][is_cut], nodes["threshold"][is_cut]
    order = np.argsort(features, kind="stable")
    used, starts = np.unique(features[order], return_index=True)
    for feature, own in zip(used.tolist(), np.split(thresholds[order], starts[1:]), strict=False):
        if (place := _find_merge(np.unique(own))) is not None:
            raise ValueError(
                f"XGBoost reads values as float32, which is too coarse for the feature {model.names[feature]!r}: the "
                f"model tells apart values near {place!r} that would merge. Subtract an offset from the feature or "
                "rescale it, and fit again. If you will score only float32 values, pass allow_merging=True."
            )


def _find_merge(thresholds: np.ndarray) -> float | None:
    """One of a feature's ascending thresholds that float32 cannot stand for. The rows are gone, so these must tell."""
    if (is_beyond := np.abs(thresholds) > LARGEST).any():
        return float(thresholds[is_beyond][0])
    narrowed = narrow_thresholds(thresholds)
    is_foreign = (thresholds != narrowed) & (thresholds != edges_of(narrowed))  # else from float32, or XGBoost
    foreign, rounded = thresholds[is_foreign], narrowed[is_foreign]
    # Two fits can cut at one place but for the rounding of a midpoint.
    is_lost = (rounded[1:] == rounded[:-1]) & (np.diff(foreign) > np.abs(np.spacing(foreign[1:])))
    if is_lost.sum() > len(thresholds) // BINS:
        return float(foreign[1:][is_lost][0])
    return _find_merged_integers(foreign, float(np.ptp(thresholds)) / len(thresholds))


def _find_merged_integers(thresholds: np.ndarray, mean_gap: float) -> float | None:
    """Times and IDs leave thresholds that are whole or halves. Even a lone one then shows digits that float32 lacks."""
    sizes = np.abs(thresholds)
    thresholds = thresholds[(sizes > 2**24) & (sizes < 2**53)]
    if not len(thresholds) or (2 * thresholds % 1).any():
        return None
    steps = np.abs(np.spacing(thresholds.astype(np.float32))).astype(np.float64)
    grid = np.gcd.reduce(np.diff(thresholds).astype(np.int64))  # the values lie no farther apart; 0 if nothing shows
    # A midpoint of float32 values within a few binades of each other is a multiple of a sixteenth of a step.
    is_finer = (thresholds % 1 != 0) | ((grid < steps) & (thresholds % (steps / 16) != 0))
    merged = thresholds[is_finer & (mean_gap < BINS * steps)]
    return float(merged[0]) if len(merged) else None
