"""Which rows to hold out. It is worked out where the labels live, and alike on every device."""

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
GOLDEN_STEP = 1327217885  # 2 ** 31 over the golden ratio, whose multiples fall in with no period of the rows
HELD_OUT = "held_out"  # the name of an evaluation set that comes from the training rows


def query_groups(targets: Targets) -> Array | None:
    """Each row's group, numbered from 0, or None if there are none."""
    if targets.query_starts is None:
        return None
    xp = targets.xp
    return xp.searchsorted(targets.query_starts, xp.arange(len(targets)), side="right") - 1


def split_off(data: Dataset, plan: Plan, turn: int = 0, units: Units | None = None) -> tuple[Dataset, HeldRows] | None:
    """The rows to train on and those held out, or None if there are too few groups or rows of each class."""
    params, xp, units = plan.params, data.targets.xp, units or find_units(data)
    with device_of(data.location):
        if params.validation_rows == "last":
            is_held = hold_out_last(data.targets, params.validation_fraction, units)
        else:
            is_held = hold_out(
                data.targets, plan.objective, params.validation_fraction, params.random_state, turn, units
            )
        kept, held = xp.flatnonzero(~is_held), xp.flatnonzero(is_held)
        if not (data.targets.row_layout.global_any(len(kept)) and data.targets.row_layout.global_any(len(held))):
            return None
        return data.select(kept), held_rows(data, held, params.scale_pos_weight)


def thin_out(data: Dataset, share: float) -> Dataset:
    """About that share of the rows, or of the queries or groups. Only groups need a sort, and so much memory."""
    with device_of(data.location):
        xp, units = data.targets.xp, Units.declared(data.targets)
        lots = units.row_layout.ids(units.n_own, xp)
        lots *= GOLDEN_STEP
        lots &= (1 << ROW_BITS) - 1
        return data.select(xp.flatnonzero(units.by_row(lots < int(share * 2**ROW_BITS))))


def hold_out(
    targets: Targets, objective: Objective, fraction: float, seed: int, turn: int = 0, units: Units | None = None
) -> Array:
    """A mask of about `fraction` of the units: of each class, unless they are queries.

    Turn 0 rounds down, so it leaves some of each class. The next turns take other rows.
    """
    xp, units = targets.xp, units or Units.declared(targets)
    strata = objective.strata(targets) if targets.query_starts is None else None
    strata = None if strata is None else units.by_unit(strata)
    if strata is not None:
        sizes = units.row_layout.global_sum(
            count_values(strata, min_length=int(units.row_layout.global_bounds(strata)[1]) + 1)
        )
        if targets.group_keys is not None and sizes.max() * fraction < 1:  # no class has a group to spare
            strata = None
    places = _places(units.n_own, strata, seed, targets.labels, units.row_layout)
    if strata is not None:
        places -= xp.asarray(np.cumsum(sizes) - sizes)[strata]
    return units.by_row(xp.floor((places + turn + 1) * fraction) > xp.floor((places + turn) * fraction))


def hold_out_last(targets: Targets, fraction: float, units: Units) -> Array:
    """A mask of the `fraction` of the units that begin last."""
    return units.by_row(units.row_layout.ids(units.n_own, targets.xp) >= units.n_total - int(fraction * units.n_total))


def deal_folds(targets: Targets, n_folds: int, strata: Array | None, units: Units, seed: int) -> Array:
    """Each row's fold. Units stay whole, and those of each stratum are spread evenly."""
    if n_folds > units.n_own:
        kind = "rows" if units.numbers is None else "groups or distinct rows"
        raise ValueError(f"There are {units.n_own} {kind}, too few for {n_folds} folds.")
    strata = None if strata is None else units.by_unit(strata)
    return units.by_row(_places(units.n_own, strata, seed, targets.labels) % n_folds)


def _places(count: int, strata: Array | None, seed: int, near: Array, row_layout: RowLayout = LOCAL) -> Array:
    """A random order of `count` things, in which each stratum stands together."""
    keys, mask = row_layout.ids(count, namespace(near)), (1 << ROW_BITS) - 1
    for bits in random_bits(seed, np.arange(4)).tolist():  # each step is a permutation, so no two keys tie
        keys = ((keys ^ (bits & mask)) * (bits >> 33 | 1)) & mask
        keys ^= keys >> 15
    return row_layout.global_positions(keys if strata is None else strata << ROW_BITS | keys)
