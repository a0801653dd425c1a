"""The list of steps that the CPU grower runs in each round.

A `Stage` of `Job.round` is common to all backends. Here each becomes one or more `Step`s, and steps are added that loop
over levels and windows. A plain fit runs::

    GRADIENTS, QUANTISE, TILES,
    PLAN_LEVEL, OPEN_WINDOW, BUILD, MERGE, SELECT, PARTITION, NEXT_LEVEL (back to PLAN_LEVEL),
    WALK
"""

import enum

import numpy as np

from gpuboost.backends.job import Job, Stage
from gpuboost.utils.jit import inlined

PLANNING = -1  # in place of an item, asks the C function of a step for its serial part


class Step(enum.IntEnum):
    """One step of a round. The numbers and their order mean nothing."""

    # Once a round, before the first level.
    GRADIENTS = enum.auto()  # compute float32 gradients and count their exponents
    QUANTISE = enum.auto()  # choose the scales, draw the rows and convert the gradients to fixed point
    TILES = enum.auto()  # transpose the round's columns into tiles

    # At each level.
    PLAN_LEVEL = enum.auto()  # list the histograms to build
    OPEN_WINDOW = enum.auto()  # take as many of those as one all-reduce holds; in one process, all of them
    COUNT = enum.auto()  # build histograms of row counts, for `min_samples_leaf`
    BUILD = enum.auto()  # build histograms of gradients, and search them
    MERGE = enum.auto()  # add up and search those that COUNT or BUILD made in pieces
    SELECT = enum.auto()  # split the nodes whose best candidate pays
    LIMIT_LEAVES = enum.auto()  # undo the splits beyond `max_leaves`
    PARTITION = enum.auto()  # hand each split node's rows to its children
    NEXT_LEVEL = enum.auto()  # go back to PLAN_LEVEL if there are new nodes to search

    # At each level, for sparse columns and pre-sorted features.
    SPARSE_BUILD = enum.auto()  # build the histograms of the sparse columns that have them
    SPARSE_MARK = enum.auto()  # note each row's node and gradients, for the scans
    SPARSE_SEARCH = enum.auto()  # search those histograms, and scan the other columns
    SPARSE_OFFER = enum.auto()  # offer each thread's best candidates to the nodes

    # Only in a distributed fit. At an all-reduce, compiled code returns to Python.
    ALLREDUCE_EXPONENTS = enum.auto()
    ALLREDUCE_HISTOGRAMS = enum.auto()
    ALLREDUCE_SPARSE = enum.auto()  # takes the place of SPARSE_SEARCH
    RECEIVE_COUNTS = enum.auto()  # unpack the summed row counts, and limit the thresholds by them
    RECEIVE = enum.auto()  # unpack and search the summed histograms
    NEXT_WINDOW = enum.auto()  # go back to OPEN_WINDOW if the level has more histograms

    # Once a round, after the last level.
    PRUNE = enum.auto()  # undo the splits that do not pay
    WALK = enum.auto()  # add the trees to the margins that PARTITION did not update


STEPS_OF_STAGE = {
    Stage.GRADIENTS: [Step.GRADIENTS],
    Stage.ROOTS: [Step.QUANTISE],
    Stage.TILES: [Step.TILES],
    Stage.COUNT: [Step.COUNT, Step.MERGE],
    Stage.SEARCH: [Step.BUILD, Step.MERGE],
    Stage.SPARSE: [Step.SPARSE_BUILD, Step.SPARSE_MARK, Step.SPARSE_SEARCH, Step.SPARSE_OFFER],
    Stage.SELECT: [Step.SELECT],
    Stage.LIMIT_LEAVES: [Step.LIMIT_LEAVES],
    Stage.PARTITION: [Step.PARTITION],
    Stage.PRUNE: [Step.PRUNE],
    Stage.APPLY: [Step.WALK],
}


@inlined
def is_sparse_step(step: int) -> bool:
    return step in (Step.SPARSE_BUILD, Step.SPARSE_MARK, Step.SPARSE_SEARCH, Step.SPARSE_OFFER)


@inlined
def is_allreduce_step(step: int) -> bool:
    return step in (Step.ALLREDUCE_EXPONENTS, Step.ALLREDUCE_HISTOGRAMS, Step.ALLREDUCE_SPARSE)


def write_program(job: Job) -> np.ndarray:
    """Return the steps of one round of a job, as an int64 array."""
    steps = STEPS_OF_STAGE
    if job.worker_rows is not None:
        receiving = [Step.RECEIVE_COUNTS, Step.RECEIVE] if job.counts_rows else [Step.RECEIVE]
        steps = STEPS_OF_STAGE | {
            Stage.GRADIENTS: [Step.GRADIENTS, Step.ALLREDUCE_EXPONENTS],
            Stage.SEARCH: [Step.BUILD, Step.MERGE, Step.ALLREDUCE_HISTOGRAMS, *receiving, Step.NEXT_WINDOW],
            Stage.SPARSE: [Step.SPARSE_BUILD, Step.SPARSE_MARK, Step.ALLREDUCE_SPARSE, Step.SPARSE_OFFER],
        }
    opening, level, closing = ([step for stage in stages for step in steps[stage]] for stages in job.round)
    return np.array([*opening, Step.PLAN_LEVEL, Step.OPEN_WINDOW, *level, Step.NEXT_LEVEL, *closing], np.int64)
