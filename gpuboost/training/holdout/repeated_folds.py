"""Repeated cross-validation for a small table, with folds that follow from what the rows hold.

Equal rows share a fold, and a row's place in the table plays no part. So shuffling the rows, or giving a row the weight
3 in place of three copies, changes no fold.
"""

from collections.abc import Iterator

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.training.holdout.copies import hash_rows
from gpuboost.training.holdout.units import Units
from gpuboost.training.plan import Plan
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.hashing import random_bits

MIN_DISTINCT_ROWS = 100  # with fewer, held-out losses are mostly noise
REPEATED_BELOW_ROWS = 500  # a table of fewer distinct rows is dealt into folds twice
MAX_FOLDS = 10  # that are used, however small validation_fraction is


def repeated_folds(data: Dataset, plan: Plan) -> Iterator[Array]:
    """Yield a mask of the held-out rows of each stratified fold, or none for too few distinct rows. Collective.

    Groups and queries stay whole.
    """
    targets = data.targets
    row_layout = targets.row_layout
    backend = data.backend()
    with backend.active():
        hashes = to_host(row_layout.allgather_rows(hash_rows(data, backend)))
        declared = Units.declared(targets).numbers
        keys = hashes if declared is None else to_host(row_layout.allgather_rows(declared))
        strata = plan.objective.strata(targets) if targets.query_starts is None else None
        strata = np.zeros(len(keys), np.int64) if strata is None else to_host(row_layout.allgather_rows(strata))
    n_distinct = len(np.unique(hashes))
    if n_distinct < MIN_DISTINCT_ROWS:
        return
    units, unit_of_row = np.unique(keys, return_inverse=True)
    unit_strata = np.zeros(len(units), np.int64)
    np.maximum.at(unit_strata, unit_of_row, strata)
    own_units = unit_of_row[row_layout.ids(len(targets), np)]
    n_folds = max(round(1 / plan.params.validation_fraction), 2)
    for repeat in range(2 if n_distinct < REPEATED_BELOW_ROWS else 1):
        places = np.lexsort((random_bits(plan.params.random_state, repeat, units), unit_strata)).argsort()
        for fold in range(min(n_folds, len(units), MAX_FOLDS)):
            yield backend.put(places[own_units] % n_folds == fold)
