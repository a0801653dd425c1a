"""The pilot fit: a few rounds on the other features, whose residuals are used to target-encode many categories."""

import bisect
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.objectives import Objective
from gpuboost.params import Params
from gpuboost.training.defaults import penalty
from gpuboost.training.growing.columns import Columns
from gpuboost.training.growing.jobs import make_batch, make_job
from gpuboost.training.growing.resume import add_trees
from gpuboost.utils.arrays import Array

ROUNDS = 16
RATE = 0.5
MIN_DEPTH = 2
DEEPER_FROM_ROWS = (2000, 10_000, 40_000, 200_000)  # a deeper fit would absorb the categories' effects


def pilot_margins(data: Dataset, columns: Columns, objective: Objective, margins: Array, backend: Backend) -> Array:
    """Return the margins after a pilot fit on `columns`, or the given ones if it diverges. Collective.

    Its settings are its own, so that a fit which is continued with other parameters finds the same orders.
    """
    if not objective.follows_margins:
        return margins
    weight_unit = penalty(data, objective)
    settings: dict[str, Any] = {"reg_lambda": weight_unit, "min_child_weight": weight_unit} | dict(
        objective.default_params
    )
    params = Params(
        n_estimators=ROUNDS, max_depth=MIN_DEPTH + bisect.bisect(DEEPER_FROM_ROWS, data.n_total), **settings
    )
    reached = margins.copy()
    job = make_job(data, columns, params, objective, reached, backend)
    grower = backend.grower(job)
    batch = make_batch(job, columns, 0, np.full(ROUNDS, RATE * objective.margin_scale))
    results = []
    while batch.n_rounds:
        grown = grower.start(batch.rounds(0, job.batch_rounds))()
        if grown.diverged or not np.isfinite(grown.nodes["value"]).all():
            return margins
        results.append((grown.nodes, grown.roots))
        batch = batch.rounds(len(grown.roots))
    reached[...] = margins  # a grower's own may lag by a round
    add_trees(columns.assemble(results, np.zeros(len(margins))), data, {}, backend, reached, None)
    return reached
