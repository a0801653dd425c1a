"""Profiles the CUDA kernels of a round, and compares each one's time with the limit set by memory bandwidth."""

import argparse
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from bench.tables.synthetic import SHAPES, splits
from gpuboost import Dataset
from gpuboost.backends import select_backend
from gpuboost.backends.cuda.launches import Launches
from gpuboost.backends.cuda.structs import struct
from gpuboost.backends.cuda.workspace import Workspace
from gpuboost.backends.job import Job
from gpuboost.training.plan import make_plan
from gpuboost.training.run import BoostingRun

WARM_UP_ROUNDS, ROUNDS = 10, 5


def seconds_of(step: Callable[[], Any]) -> float:
    """Time the work that `step` queues by the GPU's own clock, with CUDA events."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    step()
    stop.record()
    stop.synchronize()
    return cupy.cuda.get_elapsed_time(start, stop) / 1e3


def measure_bandwidth(n_bytes: int) -> float:
    """Return the bytes that a copy on the GPU reads and writes in a second."""
    source, target = cupy.zeros(n_bytes, np.uint8), cupy.zeros(n_bytes, np.uint8)
    return 2 * n_bytes / min(seconds_of(lambda: operator.setitem(target, ..., source)) for _ in range(5))


def least_bytes(kernel: str, job: Job, workspace: Workspace, level: int) -> int:
    """Return the bytes that the next launch must move for its rows, or 0 if its work does not grow with the rows."""
    counts = workspace.arrays["levels"].get().view(struct("Level"))[level % 2]
    if kernel.startswith("build_"):  # an index, two derivatives and the bins
        built = workspace.arrays["tasks"].get().view(struct("Task"))["built"][: workspace.count_tasks(level)]
        return int((built["end"] - built["begin"]).sum()) * (4 * bool(level) + 8 + job.n_tiled)
    if kernel == "partition":  # an index each way, and a bin
        split = workspace.arrays["splits"].get().view(struct("Split"))["parent"][: counts["splits_and_chunks"] >> 32]
        return int((split["end"] - split["begin"]).sum()) * (4 * bool(level) + 4 + 1)
    if kernel == "advance":  # a label, and for each tree a margin each way, two derivatives and a path's bins
        return job.n_rows * (4 + job.n_trees * (16 + 8 + job.max_depth))
    return 2 * job.n_rows * job.n_tiled if kernel == "gather_tiles" else 0


class TimedRounds:
    """Replaces a grower's CUDA graphs, and launches and times each kernel alone."""

    def __init__(self, job: Job, gpu: Any) -> None:
        self.launches = Launches(job, gpu)
        self.launches.gather_tiles()()
        self.n_levels = job.max_depth
        self.totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))  # seconds and bytes

    def grow(self, batch: Any) -> None:
        job, workspace = self.launches.job, self.launches.workspace
        levels = [(job.round.each_level, level) for level in range(job.max_depth)]
        for stages, level in [(job.round.opening, 0), *levels, (job.round.closing, 0)] * batch.n_rounds:
            step: Any
            for step in self.launches.stages(stages, level):
                name = step.args[0].name
                n_bytes = least_bytes(name, job, workspace, level)
                self.totals[name] += seconds_of(step), n_bytes


def profile(table: str, depth: int, max_cells: float) -> dict[str, np.ndarray]:
    """Return each kernel's mean seconds and bytes in a round."""
    split, backend = next(splits(table, cupy, max_cells)), select_backend("cuda", -1)
    classes, data = split.shape.classes, Dataset(split.X, split.y, device="cuda")
    objective = "multi:softprob" if classes > 2 else "binary:logistic" if classes else "reg:squarederror"
    params = {"objective": objective, "max_depth": depth, "colsample_bytree": split.shape.colsample}
    params["n_estimators"] = WARM_UP_ROUNDS + ROUNDS  # left unset, it would turn on the untuned fit's sampling
    run: Any = BoostingRun(data, make_plan(params, data), {}, backend)
    run.grower.rounds = timed = TimedRounds(run.job, backend.gpu)  # type: ignore[attr-defined]
    run.grower.workspace = timed.launches.workspace
    run.grow(np.full(WARM_UP_ROUNDS, 0.1))
    timed.totals.clear()
    run.grow(np.full(ROUNDS, 0.1))
    return {name: total / ROUNDS for name, total in timed.totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.kernels", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(SHAPES), default=["higgs", "covtype", "epsilon"])
    parser.add_argument("--depths", nargs="+", type=int, default=[6, 10])
    parser.add_argument(
        "--most-cells", dest="max_cells", type=float, default=math.inf, help="shorten the tables to this size"
    )
    arguments = parser.parse_args()
    bandwidth = measure_bandwidth(int(min(1 << 30, arguments.max_cells)))
    print(f"A copy moves {bandwidth / 1e9:,.0f} GB a second.\n")
    print("| Table | Depth | Kernel | Microseconds a round | Share | Times the memory's limit |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    for table in arguments.tables:
        for depth in arguments.depths:
            totals = profile(table, depth, arguments.max_cells)
            whole = sum(seconds for seconds, _ in totals.values())
            for name, (seconds, n_bytes) in totals.items():
                distance = f"{seconds * bandwidth / n_bytes:.1f}" if n_bytes else ""
                print(f"| {table} | {depth} | {name} | {seconds * 1e6:.0f} | {seconds / whole:.0%} | {distance} |")


if __name__ == "__main__":
    main()
