"""Runs a recorded round on a team of threads, with no Python between its stages.

A stage has a serial plan, which says how many items there are, and items that any thread may claim. Whoever finishes
the last item plans the next stage. No thread is ever waited for unless it holds an item, so busy cores do little harm.
"""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.cpu import frontier, gradients, histogram, partition, tiles
from gpuboost.backends.cpu.memory import (
    Pointer,
    atomic_add,
    atomic_load,
    atomic_store,
    compare_and_swap,
    offset,
    pointer,
    reference_to,
)
from gpuboost.backends.cpu.team import count_threads, run_each, yield_core
from gpuboost.backends.cpu.workspace import Workspace, aligned, allocate
from gpuboost.backends.job import Job
from gpuboost.jit import entry, inlined

TILES, GRADIENTS, ROUNDING, BUILD, MERGE, SELECT, PARTITION = range(7)
# Counters of items, which only rise during a batch. Each has its own cache line.
CLAIMED, DONE, OFFERED, STAGE_START, IS_OVER = 0, 8, 16, 17, 18
SPINS = 1 << 12  # before an idle thread offers its core to others


class CpuGrower:
    def __init__(self, job: Job, most_threads: int) -> None:
        self.n_threads = count_threads(2 * job.n_rows * job.n_trees * max(job.n_tiled, 16), most_threads)
        self.workspace = allocate(job, gradients.compile_derivatives(job.objective).address, self.n_threads)
        self.stages: list[tuple[int, int]] = []

    def gradients(self) -> None:
        self.stages += [(TILES, 0), (GRADIENTS, 0), (ROUNDING, 0)]

    def search(self, level: int) -> None:
        self.stages += [(BUILD, level), (MERGE, level)]

    def select(self, level: int) -> None:
        self.stages += [(SELECT, level)]

    def partition(self, level: int) -> None:
        self.stages += [(PARTITION, level)]

    def record(self, one_round: Callable[[], None]) -> None:
        one_round()
        self.program = np.array(self.stages, np.int64)

    def run(self, tiled: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
        ws, n_rounds = self.workspace, len(tiled)
        ws.tiled[:n_rounds], ws.allowed[:n_rounds] = tiled, allowed
        ws.state[["step", "round", "n_rounds", "round_start", "n_nodes"]] = -1, 0, n_rounds, 0, 0
        counters = aligned((24,), np.int64)
        counters[:] = 0
        counters[OFFERED] = 1  # an item of no stage; whoever claims it plans the first
        run_each(lambda thread: work(ws, self.program, counters, thread), self.n_threads, self.n_threads)
        state = ws.state[0]
        nodes = ws.nodes[: state["round_start"] + state["n_nodes"]]
        return nodes.copy(), ws.roots[:n_rounds].copy(), bool(state["diverged"])


@inlined
def plan(ws: Workspace, stage: int, level: int) -> int:
    if stage == TILES:
        return tiles.plan_tiles(ws)
    if stage == GRADIENTS:
        return gradients.plan_gradients(ws)
    if stage == ROUNDING:
        return gradients.plan_rounding(ws)
    if stage == BUILD:
        return frontier.plan_histograms(ws, level)
    if stage == MERGE:
        return histogram.plan_merges(ws)
    if stage == PARTITION:
        return partition.plan_partition(ws)
    frontier.select_splits(ws, level)
    return 0


@inlined
def run_item(ws: Workspace, stage: int, item: int, thread: int) -> None:
    if stage == TILES:
        tiles.gather_tiles(ws, item)
    elif stage == GRADIENTS:
        gradients.take_gradients(ws, item, thread)
    elif stage == ROUNDING:
        gradients.round_gradients(ws, item)
    elif stage == BUILD:
        histogram.build(ws, item, thread)
    elif stage == MERGE:
        histogram.merge(ws, item, thread)
    else:
        partition.partition(ws, item, thread)


@inlined
def offer_next_stage(ws: Workspace, program: np.ndarray, counters: Pointer) -> None:
    state, n_items = ws.state[0], 0
    while n_items == 0:
        state.step += 1
        if state.step == len(program):
            state.step, state.round = 0, state.round + 1
        if state.round == state.n_rounds or state.diverged:
            atomic_store(offset(counters, IS_OVER), 1)
            return
        n_items = plan(ws, program[state.step, 0], program[state.step, 1])
    counters[STAGE_START] = counters[OFFERED]
    atomic_store(offset(counters, OFFERED), counters[OFFERED] + n_items)


@entry
def work(workspace: Workspace, program: np.ndarray, counter_array: np.ndarray, thread: int) -> None:
    ws, counters = reference_to(workspace), pointer(counter_array)
    spins = 0
    while not atomic_load(offset(counters, IS_OVER)):
        ticket = atomic_load(offset(counters, CLAIMED))
        offered = atomic_load(offset(counters, OFFERED))
        if ticket >= offered or compare_and_swap(offset(counters, CLAIMED), ticket, ticket + 1) != ticket:
            spins += 1
            if spins > SPINS:
                yield_core()
            continue
        spins, step = 0, ws.state[0].step
        if step >= 0:
            run_item(ws, program[step, 0], ticket - counters[STAGE_START], thread)
        if atomic_add(offset(counters, DONE), 1) + 1 == offered:
            offer_next_stage(ws, program, counters)
