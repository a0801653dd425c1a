"""Which rows to hold out. It is worked out where the labels live, and alike on every device."""

import numpy as np

from gpuboost.arrays import Array, device_of, namespace
from gpuboost.data.dataset import Dataset
from gpuboost.data.spread import ALONE, Spread, count_values
from gpuboost.data.targets import Targets
from gpuboost.hashing import random_bits
from gpuboost.objectives import Objective
from gpuboost.training.evaluation import HeldRows, held_rows
from gpuboost.training.plan import Plan

ROW_BITS = 31
GOLDEN_STEP = 1327217885  # 2 ** 31 over the golden ratio, whose multiples fall in with no period of the rows
HELD_OUT = "held_out"  # the name of an evaluation set that comes from the training rows


def query_groups(targets: Targets) -> Array | None:
    """Each row's group, numbered from 0, or None if there are none."""
    if targets.group_starts is None:
        return None
    xp = targets.xp
    return xp.searchsorted(targets.group_starts, xp.arange(len(targets)), side="right") - 1


def class_strata(targets: Targets, objective: Objective) -> Array | None:
    """The classes, or for Cox whether there was an event."""
    if objective.name == "survival:cox":
        return (targets.labels > 0).astype(np.int64)
    if not objective.is_classifier or targets.labels.ndim > 1:
        return None
    return targets.xp.rint(targets.labels).astype(np.int64)


def split_off(data: Dataset, plan: Plan, turn: int = 0) -> tuple[Dataset, HeldRows] | None:
    """The rows to train on and those held out, or None if there are too few groups or rows of each class."""
    params, xp = plan.params, data.targets.xp
    with device_of(data.location):
        is_held = hold_out(data.targets, plan.objective, params.validation_fraction, params.random_state, turn)
        kept, held = xp.flatnonzero(~is_held), xp.flatnonzero(is_held)
        if not (data.targets.spread.any(len(kept)) and data.targets.spread.any(len(held))):
            return None
        return data.select(kept), held_rows(data, held, params.scale_pos_weight)


def thin_out(data: Dataset, share: float) -> Dataset:
    """About that share of the rows, or of the queries. It needs no sort, and so little memory."""
    with device_of(data.location):
        xp, groups = data.targets.xp, query_groups(data.targets)
        count, spread = _units(data.targets)
        lots = spread.ids(count, xp) if groups is None else spread.ids(count, xp)[groups]
        lots *= GOLDEN_STEP
        lots &= (1 << ROW_BITS) - 1
        return data.select(xp.flatnonzero(lots < int(share * 2**ROW_BITS)))


def hold_out(targets: Targets, objective: Objective, fraction: float, seed: int, turn: int = 0) -> Array:
    """A mask of about `fraction` of the rows: whole query groups, or else that share of each class.

    Turn 0 rounds down, so it leaves some of each class. The next turns take other rows.
    """
    xp, groups = targets.xp, query_groups(targets)
    strata = class_strata(targets, objective) if groups is None else None
    count, spread = _units(targets)
    places = _places(count, strata, seed, targets.labels, spread)
    if strata is not None:
        sizes = spread.add(count_values(strata, least=int(spread.bounds_of(strata)[1]) + 1))
        places -= xp.asarray(np.cumsum(sizes) - sizes)[strata]
    is_held = xp.floor((places + turn + 1) * fraction) > xp.floor((places + turn) * fraction)
    return is_held if groups is None else is_held[groups]


def deal_folds(targets: Targets, n_folds: int, strata: Array | None, groups: Array | None, seed: int) -> Array:
    """Each row's fold. Groups, numbered from 0, stay whole; without them each stratum is spread evenly."""
    n_units = len(targets) if groups is None else int(groups.max()) + 1
    if n_folds > n_units:
        raise ValueError(f"There are {n_units} {'rows' if groups is None else 'groups'}, too few for {n_folds} folds.")
    folds = _places(n_units, strata if groups is None else None, seed, targets.labels) % n_folds
    return folds if groups is None else folds[groups]


def _units(targets: Targets) -> tuple[int, Spread]:
    """How many groups, or else rows, are here, and their spread."""
    if targets.group_starts is None:
        return len(targets), targets.spread
    return len(targets.group_starts) - 1, targets.spread.select(targets.group_starts[:-1])


def _places(count: int, strata: Array | None, seed: int, near: Array, spread: Spread = ALONE) -> Array:
    """A random order of `count` things, in which each stratum stands together."""
    keys, mask = spread.ids(count, namespace(near)), (1 << ROW_BITS) - 1
    for bits in random_bits(seed, np.arange(4)).tolist():  # each step is a permutation, so no two keys tie
        keys = ((keys ^ (bits & mask)) * (bits >> 33 | 1)) & mask
        keys ^= keys >> 15
    return spread.order(keys if strata is None else strata << ROW_BITS | keys)
