"""Captures a round as CUDA graphs, and replays them."""

import numpy as np

from gpuboost.backends.cuda.gpu import Gpu
from gpuboost.backends.cuda.launches import FIRST_LEVELS, Launch, Launches, record, run_all
from gpuboost.backends.cuda.layout import struct
from gpuboost.backends.job import Batch, Job, Stage
from gpuboost.backends.messages import lay_out
from gpuboost.backends.reducer import Reducer
from gpuboost.formulas.records import TREE_NODE

# A round with more levels than the first of these is in parts, and the host asks after each whether nodes are left.
WHOLE_LEVELS, MORE_LEVELS = 16, 4
BLIND_BYTES = 2 << 20  # up to here, summing all the messages that a level might have beats waiting to hear how many


class CudaGrower:
    def __init__(self, job: Job, gpu: Gpu) -> None:
        launches = Launches(job, gpu)
        self.workspace = launches.workspace
        self.pairs = self.workspace.arrays["gradients"]
        if not launches.samples_tiles:
            launches.gather_tiles()()
        self.rounds = LoneRounds(launches) if job.share is None else SharedRounds(launches, job.share.reducer)

    def run(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, bool]:
        arrays, n_rounds = self.workspace.arrays, len(batch.tiled)
        for name in Batch._fields[1:]:
            if arrays[name].size:
                arrays[name][:n_rounds].set(getattr(batch, name))
        progress = np.zeros(1, struct("Progress"))
        progress["round"], progress["first_round"] = -1, batch.first_round
        arrays["progress"].set(progress.view(np.uint8))
        self.rounds.grow(batch)
        progress = arrays["progress"].get().view(struct("Progress"))[0]
        nodes = arrays["nodes"][: int(progress["n_nodes"]) * TREE_NODE.itemsize].get().view(TREE_NODE)
        return nodes, arrays["roots"][:n_rounds].get(), bool(progress["diverged"])


class LoneRounds:
    def __init__(self, launches: Launches) -> None:
        job, self.workspace = launches.job, launches.workspace
        opening, closing = (launches.stages(stages, 0) for stages in (job.round.opening, job.round.closing))
        self.more: Launch | None = None
        if job.max_depth <= WHOLE_LEVELS:
            self.first = record([*opening, *launches.levels(range(job.max_depth)), *closing])
        else:
            self.first = record([*opening, *launches.levels(range(FIRST_LEVELS))])
            self.more = record(launches.levels(range(FIRST_LEVELS, FIRST_LEVELS + MORE_LEVELS)))
            self.closing = closing

    def grow(self, batch: Batch) -> None:
        for _ in batch.tiled:
            self.first()
            if self.more:
                while self.workspace.count_tasks(FIRST_LEVELS):
                    self.more()
                run_all(self.closing)


class SharedRounds:
    """A graph ends at each sum. A level's first one splits the level before, and builds its own first window."""

    def __init__(self, launches: Launches, reducer: Reducer) -> None:
        self.launches, self.reducer, job = launches, reducer, launches.job
        opening = [stage for stage in job.round.opening if stage != Stage.GRADIENTS]
        splitting = job.round.each_level[job.round.each_level.index(Stage.SELECT) :]
        self.gradients = launches.stage(Stage.GRADIENTS, 0)
        self.sends, self.receives = [], []
        for level in range(min(job.max_depth, FIRST_LEVELS + 3)):  # the last two serve all deeper ones
            before = launches.stages(splitting, level - 1) if level else launches.stages(opening, 0)
            self.sends.append(record([*before, launches.list_tasks(level), *launches.send(level, 0)]))
            self.receives.append(record(launches.receive(level, 0)))
        self.last_splits = launches.stages(splitting, job.max_depth - 1)
        self.closing = launches.stages(job.round.closing, 0)

    def grow(self, batch: Batch) -> None:
        job, arrays = self.launches.job, self.launches.workspace.arrays
        starts, sizes, sparse_starts = lay_out(job, batch)
        for name, values in {"message_starts": starts, "message_sizes": sizes, "sparse_starts": sparse_starts}.items():
            arrays[name][: len(sizes)].set(values)
        for size, sparse in zip(sizes.tolist(), sparse_starts, strict=True):
            run_all(self.gradients)
            self.reducer.sum(arrays["exponent_counts"].view(np.int64))
            if all(self._search(level, size, sparse) for level in range(job.max_depth)):
                run_all(self.last_splits)
            run_all(self.closing)

    def _search(self, level: int, message_size: int, sparse_starts: np.ndarray) -> bool:
        """Returns False once the trees are known to have ended."""
        launches, workspace = self.launches, self.launches.workspace
        recorded = min(level, FIRST_LEVELS + 2 - (level - FIRST_LEVELS) % 2)
        self.sends[recorded]()
        n_tasks = self._bound_tasks(level, message_size + 2 * int(sparse_starts[-1]))
        for first in range(0, n_tasks, workspace.window):
            run_all(launches.send(level, first) if first else [])
            self.reducer.sum(workspace.arrays["messages"][: min(n_tasks - first, workspace.window) * message_size])
            run_all(launches.receive(level, first) if first else [self.receives[recorded]])
        if n_tasks and launches.job.n_sparse:
            launches.sparse.search_shared(level, 2 * n_tasks, sparse_starts, self.reducer)
        return n_tasks > 0

    def _bound_tasks(self, level: int, task_cells: int) -> int:
        job, workspace = self.launches.job, self.launches.workspace
        if level == 0:
            return job.n_trees
        most = job.nodes_at(level) // (2 if job.nodes_at(level - 1) <= workspace.n_slots else 1)
        return most if level < FIRST_LEVELS and 8 * most * task_cells <= BLIND_BYTES else workspace.count_tasks(level)
