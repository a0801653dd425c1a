"""Grows trees on a GPU, by capturing a round's launches as CUDA graphs and replaying them."""

import functools
from collections.abc import Callable

import numpy as np

from gpuboost.backends.allreduce_buffer import lay_out
from gpuboost.backends.cuda.each import collecting_launches
from gpuboost.backends.cuda.gpu import Gpu
from gpuboost.backends.cuda.launches import Launches, record, run_all
from gpuboost.backends.cuda.structs import make_struct, struct
from gpuboost.backends.cuda.transfers import download, upload
from gpuboost.backends.cuda.workspace import FIRST_LEVELS
from gpuboost.backends.job import BATCH_NODES, Batch, Grown, Job, Stage
from gpuboost.comm.communicator import Communicator
from gpuboost.formulas.records import TREE_NODE
from gpuboost.utils.arrays import Array

WHOLE_LEVELS = 16  # a round with no more levels is one graph
MORE_LEVELS = 4  # a deeper one has a graph of FIRST_LEVELS, and then graphs of this many
BLIND_BYTES = 2 << 20  # up to here, all-reducing every histogram that a level might have beats waiting to count them


class CudaGrower:
    """The GPU's grower. It queues a whole batch of rounds and the copy of their trees, so the host waits only once."""

    def __init__(self, job: Job, gpu: Gpu) -> None:
        launches = Launches(job, gpu)
        self.job = job
        self.workspace = launches.workspace
        if not launches.samples_tiles:
            launches.gather_tiles()()
        self.rounds = (
            LocalRounds(launches) if job.worker_rows is None else DistributedRounds(launches, job.worker_rows.comm)
        )

    def start(self, batch: Batch) -> Callable[[], Grown]:
        """Queue as many of a batch's rounds as fit in memory, and return a function that waits for their trees."""
        round_nodes = self.job.nodes_within(self.rounds.n_levels)
        arrays = self.workspace.arrays
        batch = batch.rounds(0, self.job.batch_nodes // round_nodes)
        for name in Batch._fields[1:]:
            _fill(arrays[name], getattr(batch, name))
        progress = {"round": -1, "first_round": batch.first_round, "n_whole_rounds": batch.n_rounds}
        _fill(arrays["progress"], make_struct("Progress", progress))
        self.rounds.grow(batch)
        # The number of nodes is not known yet. Copying too many costs less than waiting for it.
        node_bytes = arrays["nodes"][: min(batch.n_rounds * round_nodes, BATCH_NODES) * TREE_NODE.itemsize]
        copies = map(download, (arrays["progress"], arrays["roots"][: batch.n_rounds], node_bytes))
        return functools.partial(self._collect, *copies)

    def _collect(self, *copies: Callable[[], np.ndarray]) -> Grown:
        """Wait for the copies that `start` queued, and return the rounds that were completed."""
        # Once the last copy has arrived, so have the others.
        node_bytes, roots, progress_bytes = (arrived() for arrived in reversed(copies))
        progress = progress_bytes.view(struct("Progress"))[0]
        n_rounds = int(progress["n_whole_rounds"])
        n_nodes = int(progress["n_nodes"])
        if n_rounds < len(roots):  # the GPU abandoned the batch at a tree that needs more levels
            n_nodes = int(roots[n_rounds])
            self.rounds.n_levels *= 2
        if n_nodes * TREE_NODE.itemsize > len(node_bytes):
            node_bytes = self.workspace.arrays["nodes"][: n_nodes * TREE_NODE.itemsize].get()
        return Grown(node_bytes.view(TREE_NODE)[:n_nodes], roots[:n_rounds], bool(progress["diverged"]))


def _fill(target: Array, values: np.ndarray) -> None:
    """Write the first rows of a device array, without waiting for the kernels that still read it."""
    if values.size:
        on_device = upload(values)
        target[: len(on_device)] = on_device


class LocalRounds:
    """Runs rounds in one process that has all rows.

    Trees with a high limit on their depth, such as leaf-wise ones, seldom reach it. So only `n_levels` levels are
    launched, on the guess that they suffice. If a tree needs more, the GPU abandons the batch at that round, and the
    grower doubles the number.
    """

    def __init__(self, launches: Launches) -> None:
        self.job = job = launches.job
        self.workspace = launches.workspace
        opening, closing = (launches.stages(stages, 0) for stages in (job.round.opening, job.round.closing))
        self.write_gradients = job.write_gradients
        self.set_leaves = job.set_leaves
        # An objective that makes the same launches every round becomes part of the graph.
        if job.write_gradients and job.objective.repeats_launches:
            with collecting_launches() as gradients:
                job.write_gradients(job.margins, self.workspace.arrays["gradients"], 0)
            opening = [*gradients, *opening]
            self.write_gradients = None
        if job.set_leaves and job.objective.repeats_launches:
            with collecting_launches() as leaf_stage:
                job.set_leaves(self.workspace.finished_trees, 0)
            closing = [*closing, *leaf_stage]
            self.set_leaves = None
        # A function that the host calls for each round, such as a user's, must not be called twice for one.
        self.n_levels = job.max_depth if self.write_gradients else WHOLE_LEVELS
        if job.max_depth <= WHOLE_LEVELS:
            self.first = record([*opening, *launches.levels(range(job.max_depth)), *closing])
        else:
            self.first = record([*opening, *launches.levels(range(FIRST_LEVELS))])
            self.more = record(launches.levels(range(FIRST_LEVELS, FIRST_LEVELS + MORE_LEVELS)))
            self.last = record([launches.abandon_deep_round(), *closing])

    def grow(self, batch: Batch) -> None:
        for round_index in range(batch.first_round, batch.first_round + batch.n_rounds):
            if self.write_gradients:
                self.write_gradients(self.job.margins, self.workspace.arrays["gradients"], round_index)
            self.first()
            if self.job.max_depth > WHOLE_LEVELS:
                self._grow_deeper()
            if self.set_leaves:
                self.set_leaves(self.workspace.finished_trees, round_index)

    def _grow_deeper(self) -> None:
        """Launch the levels after the first `FIRST_LEVELS`, and then the end of the round."""
        for _ in range(FIRST_LEVELS, min(self.n_levels, self.job.max_depth), MORE_LEVELS):
            if self.write_gradients and not self.workspace.count_tasks(FIRST_LEVELS):
                break
            self.more()
        self.last()


class DistributedRounds:
    """Runs rounds on one worker of a cluster.

    A graph must end at each all-reduce, so a level has two. The one in `sends` splits the level before, and builds the
    first window of this level's histograms. The one in `receives` searches that window once it is summed. Further
    windows are launched directly.
    """

    def __init__(self, launches: Launches, comm: Communicator) -> None:
        self.launches = launches
        self.comm = comm
        job = launches.job
        opening = [stage for stage in job.round.opening if stage != Stage.GRADIENTS]
        splitting = job.round.each_level[job.round.each_level.index(Stage.SELECT) :]
        self.n_levels = job.max_depth
        self.gradients = launches.stage(Stage.GRADIENTS, 0)
        self.sends, self.receives = [], []
        for level in range(min(job.max_depth, FIRST_LEVELS + 3)):  # the last two serve all deeper ones
            before = launches.stages(splitting, level - 1) if level else launches.stages(opening, 0)
            self.sends.append(record([*before, launches.list_tasks(level), *launches.send(level, 0)]))
            self.receives.append(record(launches.receive(level, 0)))
        self.last_splits = launches.stages(splitting, job.max_depth - 1)
        self.closing = launches.stages(job.round.closing, 0)

    def grow(self, batch: Batch) -> None:
        """Grow a batch of rounds. Collective."""
        job, arrays = self.launches.job, self.launches.workspace.arrays
        starts, sizes, sparse_starts = lay_out(job, batch)
        for name, values in {"buffer_starts": starts, "buffer_strides": sizes, "sparse_starts": sparse_starts}.items():
            _fill(arrays[name], values)
        for index, (size, sparse) in enumerate(zip(sizes.tolist(), sparse_starts, strict=True)):
            if job.write_gradients:
                job.write_gradients(job.margins, arrays["gradients"], batch.first_round + index)
            run_all(self.gradients)
            self.comm.allreduce(arrays["exponent_counts"].view(np.int64))
            if all(self._search(level, size, sparse) for level in range(job.max_depth)):
                run_all(self.last_splits)
            run_all(self.closing)
            if job.set_leaves:
                job.set_leaves(self.launches.workspace.finished_trees, batch.first_round + index)

    def _search(self, level: int, histogram_cells: int, sparse_starts: np.ndarray) -> bool:
        """Build, all-reduce and search a level's histograms. Return False once the trees have ended. Collective."""
        launches, workspace = self.launches, self.launches.workspace
        recorded = min(level, FIRST_LEVELS + 2 - (level - FIRST_LEVELS) % 2)
        self.sends[recorded]()
        n_tasks = self._bound_tasks(level, histogram_cells + 2 * int(sparse_starts[-1]))
        for first in range(0, n_tasks, workspace.window):
            run_all(launches.send(level, first) if first else [])
            self.comm.allreduce(
                workspace.arrays["allreduce_buffer"][: min(n_tasks - first, workspace.window) * histogram_cells]
            )
            run_all(launches.receive(level, first) if first else [self.receives[recorded]])
        if n_tasks and launches.job.n_sparse:
            launches.sparse.search_distributed(level, 2 * n_tasks, sparse_starts, self.comm)
        return n_tasks > 0

    def _bound_tasks(self, level: int, task_cells: int) -> int:
        """Return an upper bound on a level's tasks, or wait for the exact number if the bound would send too much."""
        job, workspace = self.launches.job, self.launches.workspace
        if level == 0:
            return job.n_trees
        max_tasks = job.nodes_at(level) // (2 if job.nodes_at(level - 1) <= workspace.n_slots else 1)
        if level < FIRST_LEVELS and 8 * max_tasks * task_cells <= BLIND_BYTES:
            return max_tasks
        return workspace.count_tasks(level)
