"""Chooses hold-outs and folds. They are worked out where the labels live, and are the same on every device."""

import numpy as np

from gpuboost.comm.row_layout import LOCAL, RowLayout
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import Targets
from gpuboost.objectives import Objective
from gpuboost.training.evaluation import HeldRows, held_rows
from gpuboost.training.holdout.units import Units, find_units
from gpuboost.training.plan import Plan
from gpuboost.utils.arrays import Array, count_values, device_of, namespace
from gpuboost.utils.hashing import random_bits

ROW_BITS = 31
GOLDEN_STEP = 1327217885  # 2 ** ROW_BITS over the golden ratio
HELD_OUT = "held_out"  # the name of an evaluation set that comes from the training rows


def query_of_row(targets: Targets) -> Array | None:
    """Return each row's query, numbered from 0, or None if there are no queries."""
    if targets.query_starts is None:
        return None
    xp = targets.xp
    return xp.searchsorted(targets.query_starts, xp.arange(len(targets)), side="right") - 1


def split_off(data: Dataset, plan: Plan, turn: int = 0, units: Units | None = None) -> tuple[Dataset, HeldRows] | None:
    """Split a Dataset into rows to train on and held-out rows, as the plan's parameters ask. Collective.

    It returns None if either side would be empty, for too few groups or rows of each class. See `hold_out` for `turn`.
    """
    params = plan.params
    units = units or find_units(data)
    with device_of(data.location):
        if params.validation_rows == "last":
            is_held = hold_out_last(data.targets, params.validation_fraction, units)
        else:
            is_held = hold_out(
                data.targets, plan.objective, params.validation_fraction, params.random_state, turn, units
            )
    return split_by_mask(data, plan, is_held)


def split_by_mask(data: Dataset, plan: Plan, is_held: Array) -> tuple[Dataset, HeldRows] | None:
    """Return the rows to train on and those that a mask holds out, or None if either would be empty. Collective."""
    xp = data.targets.xp
    with device_of(data.location):
        kept = xp.flatnonzero(~is_held)
        held = xp.flatnonzero(is_held)
        if not (data.targets.row_layout.global_any(len(kept)) and data.targets.row_layout.global_any(len(held))):
            return None
        return data.select(kept), held_rows(data, held, plan.params.scale_pos_weight)


def thin_out(data: Dataset, fraction: float) -> Dataset:
    """Keep about `fraction` of the rows, queries or groups, by golden-ratio (Fibonacci) hashing. Collective.

    Multiples of the golden ratio, modulo 1, are a low-discrepancy sequence: the kept rows are spread evenly, and follow
    no period that the table may have. Only groups need a sort, and with it much memory.
    """
    with device_of(data.location):
        xp = data.targets.xp
        units = Units.declared(data.targets)
        keys = units.row_layout.ids(units.n_local, xp)
        keys *= GOLDEN_STEP
        keys &= (1 << ROW_BITS) - 1
        return data.select(xp.flatnonzero(units.by_row(keys < int(fraction * 2**ROW_BITS))))


def hold_out(
    targets: Targets, objective: Objective, fraction: float, seed: int, turn: int = 0, units: Units | None = None
) -> Array:
    """Mark the rows of about `fraction` of the units, chosen by stratified systematic sampling. Collective.

    The units of each class are shuffled, and one in every 1 / `fraction` is taken. Queries are not stratified. Turn 0
    rounds down, so it leaves some of each class. Each later turn shifts the choice by one place, to other rows.
    """
    xp = targets.xp
    units = units or Units.declared(targets)
    strata = objective.strata(targets) if targets.query_starts is None else None
    strata = None if strata is None else units.by_unit(strata)
    if strata is not None:
        sizes = units.row_layout.global_sum(
            count_values(strata, min_length=int(units.row_layout.global_bounds(strata)[1]) + 1)
        )
        if targets.group_keys is not None and sizes.max() * fraction < 1:  # no class has a group to spare
            strata = None
    places = _shuffle(units.n_local, strata, seed, targets.labels, units.row_layout)
    if strata is not None:
        places -= xp.asarray(np.cumsum(sizes) - sizes)[strata]
    return units.by_row(xp.floor((places + turn + 1) * fraction) > xp.floor((places + turn) * fraction))


def hold_out_last(targets: Targets, fraction: float, units: Units) -> Array:
    """Return a mask of the rows in the `fraction` of the units that begin last. Collective."""
    return units.by_row(
        units.row_layout.ids(units.n_local, targets.xp) >= units.n_total - int(fraction * units.n_total)
    )


def deal_folds(targets: Targets, n_folds: int, strata: Array | None, units: Units, seed: int) -> Array:
    """Return each row's fold, for stratified k-fold cross-validation in which units stay whole."""
    if n_folds > units.n_local:
        kind = "rows" if units.numbers is None else "groups or distinct rows"
        raise ValueError(f"There are {units.n_local} {kind}, too few for {n_folds} folds.")
    strata = None if strata is None else units.by_unit(strata)
    return units.by_row(_shuffle(units.n_local, strata, seed, targets.labels) % n_folds)


def _shuffle(count: int, strata: Array | None, seed: int, near: Array, row_layout: RowLayout = LOCAL) -> Array:
    """Return a place for each of `count` units in a random order, in which each stratum stands together. Collective.

    The result lives where the array `near` does.
    """
    keys = row_layout.ids(count, namespace(near))
    mask = (1 << ROW_BITS) - 1
    for bits in random_bits(seed, np.arange(4)).tolist():  # each step is a permutation, so no two keys tie
        keys = ((keys ^ (bits & mask)) * ((bits >> 33) | 1)) & mask
        keys ^= keys >> 15
    return row_layout.global_positions(keys if strata is None else (strata << ROW_BITS) | keys)
