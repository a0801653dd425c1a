"""Runs rounds on a team of threads, with no Python between its stages.

A stage has a serial plan, which says how many items there are, and items that any thread may claim. Whoever finishes
the last item plans the next stage. No thread is ever waited for unless it holds an item, so busy cores do little harm.
Where workers share the rows, the team stops at each sum, and sleeps while Python calls the reducer.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from gpuboost.backends.allreduce_buffer import lay_out
from gpuboost.backends.cpu.grow import frontier, gradients, histogram, partition, pruning, receiving, tiles, walk
from gpuboost.backends.cpu.grow.workspace import PLANNING, Workspace, allocate
from gpuboost.backends.cpu.runtime.memory import (
    Pointer,
    aligned,
    atomic_add,
    atomic_load,
    atomic_store,
    call_address,
    compare_and_swap,
    offset,
    pointer,
    reference_to,
)
from gpuboost.backends.cpu.runtime.threads import count_threads, run_aside, run_each, standing_team, yield_core
from gpuboost.backends.cpu.sparse import steps as sparse
from gpuboost.backends.cpu.sparse.allreduce import search_shared
from gpuboost.backends.job import ENTRY_CELLS, Batch, FinishedTrees, Grown, Job, Stage
from gpuboost.comm.communicator import Communicator
from gpuboost.utils.jit import entry, inner

TILES, GRADIENTS, ROUNDING, PLAN, COUNT, BUILD, MERGE, SELECT, LIMIT_LEAVES, PARTITION, NEXT_LEVEL, PRUNE, WALK = range(
    13
)
WINDOW, RECEIVE_COUNTS, RECEIVE, NEXT_WINDOW, SUM_EXPONENTS, SUM_MESSAGES, SUM_SPARSE = range(13, 20)
STEPS = {
    Stage.TILES: [TILES],
    Stage.GRADIENTS: [GRADIENTS],
    Stage.ROOTS: [ROUNDING],
    Stage.COUNT: [COUNT, MERGE],
    Stage.SEARCH: [BUILD, MERGE],
    Stage.SPARSE: list(sparse.STEPS),
    Stage.SELECT: [SELECT],
    Stage.LIMIT_LEAVES: [LIMIT_LEAVES],
    Stage.PARTITION: [PARTITION],
    Stage.PRUNE: [PRUNE],
    Stage.APPLY: [WALK],
}
# Counters of items, which only rise during a batch. Each has its own cache line.
CLAIMED, DONE, OFFERED, STAGE_START, IS_OVER = 0, 8, 16, 17, 18
SLOW_CELLS = 1 << 29  # a round of this many may take too long for Ctrl-C to wait for its end
SPINS = 1 << 12  # before an idle thread offers its core to others


class CpuGrower:
    def __init__(self, job: Job, max_threads: int) -> None:
        row_cells = job.n_rows * max(job.n_tiled, 16) + ENTRY_CELLS * job.n_entries
        self.n_threads = count_threads(2 * job.n_trees * row_cells, max_threads)
        self.is_slow = job.round_cells > SLOW_CELLS
        objective = job.objective
        derivatives = gradients.compile_derivatives(objective.derivatives, objective.is_softmax, objective.is_builtin)
        self.workspace = allocate(job, derivatives.address, self.n_threads)
        if job.scans:
            steps = sparse.compile_steps(numba.typeof(self.workspace))
            self.workspace = self.workspace._replace(sparse_steps=steps.address)
        if job.worker_rows:
            receive = receiving.compile_receive(numba.typeof(self.workspace))
            self.workspace = self.workspace._replace(receive=receive.address)
        self.grad_hess = self.workspace.grad_hess.view(np.float32).reshape(job.n_trees, job.n_rows, 2)
        self.job, self.program = job, write_program(job)

    def start(self, batch: Batch) -> Callable[[], Grown]:
        n_rounds = (
            1 if self.job.write_gradients or self.job.set_leaves else self.job.batch_nodes // self.job.round_nodes
        )
        return functools.partial(self._grow, batch.rounds(0, n_rounds))

    def _grow(self, batch: Batch) -> Grown:
        ws, n_rounds = self.workspace, batch.n_rounds
        if self.job.write_gradients:
            self.job.write_gradients(self.job.margins, self.grad_hess, batch.first_round)
        for name in Batch._fields[1:]:
            getattr(ws, name)[:n_rounds] = getattr(batch, name)
        state = ws.state[0]
        state["step"], state["first_round"], state["n_rounds"] = -1, batch.first_round, n_rounds
        state["round"] = state["level"] = state["round_start"] = state["n_nodes"] = 0
        if self.job.worker_rows is None:
            self._run_alone()
        else:
            ws.message_starts[:n_rounds], ws.message_sizes[:n_rounds], sparse_starts = lay_out(self.job, batch)
            self._run_shared(self.job.worker_rows.comm, sparse_starts)
        nodes = ws.nodes[: state["round_start"] + state["n_nodes"]]
        if self.job.set_leaves and not state["diverged"]:
            span = np.array([0, len(nodes)], np.int64)
            self.job.set_leaves(FinishedTrees(nodes, span, ws.learning_rates, ws.leaves), batch.first_round)
        return Grown(nodes.view(np.uint8).copy().view(nodes.dtype), ws.roots[:n_rounds].copy(), bool(state["diverged"]))

    def _run_alone(self) -> None:
        task, n_threads = self._new_task(counters := new_counters()), self.n_threads
        if self.is_slow:
            run_aside(lambda: run_each(task, n_threads, n_threads), stop=lambda: counters.put(IS_OVER, 1))
        else:
            run_each(task, n_threads, n_threads)

    def _run_shared(self, comm: Communicator, sparse_starts: np.ndarray) -> None:
        ws, state = self.workspace, self.workspace.state[0]
        with standing_team(self.n_threads) as run_team:
            while True:
                run_team(self._new_task(new_counters()))
                if state["round"] == state["n_rounds"] or state["diverged"]:
                    return
                if self.program[state["step"]] == SUM_EXPONENTS:
                    comm.allreduce(counts := ws.counts.sum(axis=(0, 3)))
                    ws.counts[:] = 0
                    ws.counts[0, ..., 0] = counts
                elif self.program[state["step"]] == SUM_SPARSE:
                    search_shared(ws, sparse_starts[state["round"]], comm)
                elif n_messages := state["stop_task"] - state["first_task"]:
                    comm.allreduce(ws.messages[: n_messages * ws.message_sizes[state["round"]]])

    def _new_task(self, counters: np.ndarray) -> Callable[[int], None]:
        return functools.partial(work, self.workspace, self.program, counters)


def new_counters() -> np.ndarray:
    counters = aligned((24,), np.int64)
    counters[:] = 0
    counters[OFFERED] = 1  # an item of no stage; whoever claims it plans the next
    return counters


def write_program(job: Job) -> np.ndarray:
    steps = STEPS
    if job.worker_rows is not None:
        steps = STEPS | {
            Stage.GRADIENTS: [GRADIENTS, SUM_EXPONENTS],
            Stage.SEARCH: [BUILD, MERGE, SUM_MESSAGES, *[RECEIVE_COUNTS] * job.counts_rows, RECEIVE, NEXT_WINDOW],
            Stage.SPARSE: [sparse.FILL, sparse.MARK, SUM_SPARSE, sparse.OFFER],
        }
    opening, level, closing = ([step for stage in stages for step in steps[stage]] for stages in job.round)
    return np.array([*opening, PLAN, WINDOW, *level, NEXT_LEVEL, *closing], np.int64)


@inner
def go_back(state: Any, program: np.ndarray, step: int) -> None:
    while program[state.step + 1] != step:
        state.step -= 1


@inner
def plan(ws: Workspace, program: np.ndarray) -> int:
    """Do the serial part of the current step, and return its number of items."""
    state = ws.state[0]
    step = program[state.step]
    if step == TILES:
        return tiles.plan_tiles(ws)
    if step == GRADIENTS:
        return gradients.plan_gradients(ws)
    if step == ROUNDING:
        return gradients.plan_rounding(ws)
    if step in (COUNT, BUILD):
        state.is_counting, state.is_receiving = step == COUNT, False
        return ws.tasks[state.stop_task].first_item - ws.tasks[state.first_task].first_item
    if step in (RECEIVE_COUNTS, RECEIVE):
        state.is_counting, state.is_receiving = step == RECEIVE_COUNTS, True
        if state.level == 0:
            call_address(ws.receive, (ws, np.int64(PLANNING), np.int64(0)))
        return (state.stop_task - state.first_task) * len(ws.group_bins)
    if step == MERGE:
        return histogram.plan_merges(ws)
    if step < 0:
        call_address(ws.sparse_steps, (ws, step, np.int64(PLANNING), np.int64(0)))
        return state.n_sparse_items
    if step == PARTITION:
        return partition.plan_partition(ws)
    if step == WALK:
        return walk.plan_walks(ws)
    if step == PLAN:
        frontier.plan_histograms(ws)
    elif step == WINDOW:
        state.first_task, state.stop_task = state.stop_task, min(state.stop_task + ws.window, state.n_tasks)
    elif step == NEXT_WINDOW:
        if state.stop_task < state.n_tasks:
            go_back(state, program, np.int64(WINDOW))
    elif step == SELECT:
        frontier.select_splits(ws)
    elif step == LIMIT_LEAVES:
        pruning.limit_leaves(ws)
    elif step == PRUNE:
        pruning.prune_trees(ws)
    else:
        state.level += 1
        if state.level < ws.tree_params[0].max_depth and state.n_nodes > state.frontier_start:
            go_back(state, program, np.int64(PLAN))
    return 0


@inner
def run_item(ws: Workspace, step: int, item: int, thread: int) -> None:
    if step == TILES:
        tiles.gather_tiles(ws, item)
    elif step == GRADIENTS:
        gradients.take_gradients(ws, item, thread)
    elif step == ROUNDING:
        gradients.round_gradients(ws, item)
    elif step == MERGE:
        histogram.merge(ws, item, thread)
    elif step < 0:
        call_address(ws.sparse_steps, (ws, step, item, thread))
    elif step == PARTITION:
        partition.partition(ws, item, thread)
    elif step == WALK:
        walk.walk(ws, item, thread)
    elif step in (RECEIVE_COUNTS, RECEIVE):
        call_address(ws.receive, (ws, item, thread))
    else:
        histogram.build(ws, item, thread)


@inner
def offer_next_stage(ws: Workspace, program: np.ndarray, counters: Pointer) -> None:
    state, n_items = ws.state[0], 0
    while n_items == 0:
        state.step += 1
        if state.step == len(program):
            state.step, state.level, state.round = 0, 0, state.round + 1
        if state.round == state.n_rounds or state.diverged or program[state.step] >= SUM_EXPONENTS:
            atomic_store(offset(counters, IS_OVER), 1)
            return
        n_items = plan(ws, program)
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
        spins = 0
        if ticket:
            run_item(ws, program[ws.state[0].step], ticket - counters[STAGE_START], thread)
        if atomic_add(offset(counters, DONE), 1) + 1 == offered:
            offer_next_stage(ws, program, counters)
