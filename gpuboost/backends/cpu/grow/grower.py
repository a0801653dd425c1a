"""Runs the steps of each round on a team of threads, with no Python between them.

A step has a serial *plan*, which says how many *items* it has, and `queues` deals those out. The thread that finishes
the last item plans the next step. There are no barriers: no thread is waited for unless it holds an item, so a core
that is busy with another program does little harm.

In a distributed fit the team stops at each all-reduce, and sleeps while Python calls the communicator.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from gpuboost.backends.allreduce_buffer import lay_out
from gpuboost.backends.cpu.grow import frontier, gradients, partition, pruning, receiving, tiles, walk
from gpuboost.backends.cpu.grow.histogram.build import build, merge
from gpuboost.backends.cpu.grow.program import PLANNING, Step, is_allreduce_step, is_sparse_step, write_program
from gpuboost.backends.cpu.grow.queues import IS_OVER, N_STEPS, NO_ITEM, START, deal, finish, new_counters, take
from gpuboost.backends.cpu.grow.workspace import Workspace, allocate
from gpuboost.backends.cpu.runtime.memory import (
    Pointer,
    atomic_load,
    atomic_store,
    call_address,
    offset,
    pointer,
)
from gpuboost.backends.cpu.runtime.reference import Reference
from gpuboost.backends.cpu.runtime.threads import count_threads, run_aside, run_each, standing_team, yield_core
from gpuboost.backends.cpu.sparse import steps as sparse
from gpuboost.backends.cpu.sparse.allreduce import allreduce_and_search
from gpuboost.backends.job import ENTRY_CELLS, Batch, FinishedTrees, Grown, Job
from gpuboost.comm.communicator import Communicator
from gpuboost.utils.arrays import copy_records
from gpuboost.utils.jit import entry, inlined, inner

SLOW_CELLS = 1 << 29  # a round of this many may take too long for Ctrl-C to wait for its end
SPINS = 1 << 12  # before an idle thread offers its core to others


class CpuGrower:
    """The `Grower` of the CPU backend. It uses up to `max_threads` threads, and fewer for a small table."""

    def __init__(self, job: Job, max_threads: int) -> None:
        row_cells = job.n_rows * max(job.n_tiled, 16) + ENTRY_CELLS * job.n_entries
        self.n_threads = count_threads(2 * job.n_trees * row_cells, max_threads)
        self.is_slow = job.round_cells > SLOW_CELLS
        objective = job.objective
        derivatives = gradients.compile_derivatives(objective.derivatives, objective.is_softmax, objective.is_builtin)
        self.workspace = allocate(job, derivatives.address, self.n_threads)
        if job.scans:
            steps = sparse.compile_steps(numba.typeof(Reference(self.workspace)))
            self.workspace = self.workspace._replace(sparse_steps=steps.address)
        if job.worker_rows:
            receive = receiving.compile_receive(numba.typeof(Reference(self.workspace)))
            self.workspace = self.workspace._replace(receive=receive.address)
        self.reference = Reference(self.workspace)
        self.grad_hess = self.workspace.grad_hess.view(np.float32).reshape(job.n_trees, job.n_rows, 2)
        self.job = job
        self.program = write_program(job)

    def start(self, batch: Batch) -> Callable[[], Grown]:
        """See `Grower.start`. Nothing runs until the returned function is called."""
        needs_python = self.job.write_gradients or self.job.set_leaves  # between any two rounds
        n_rounds = 1 if needs_python else self.job.batch_nodes // self.job.round_nodes
        return functools.partial(self._grow, batch.rounds(0, n_rounds))

    def _grow(self, batch: Batch) -> Grown:
        """Grow a batch that fits the workspace. Collective, if the job has `worker_rows`."""
        ws, n_rounds = self.workspace, batch.n_rounds
        if self.job.write_gradients:
            self.job.write_gradients(self.job.margins, self.grad_hess, batch.first_round)
        ws.learning_rates[:n_rounds] = batch.learning_rates
        ws.tiled[:n_rounds] = batch.tiled
        ws.draw_orders[:n_rounds] = batch.draw_orders
        ws.sparse_draw_orders[:n_rounds] = batch.sparse_draw_orders
        state = ws.state[0]
        state["step"] = -1  # before the program's first
        state["first_round"], state["n_rounds"] = batch.first_round, n_rounds
        state["round"] = state["level"] = state["round_start"] = state["n_nodes"] = 0
        if self.job.worker_rows is None:
            self._run_alone()
        else:
            ws.buffer_starts[:n_rounds], ws.buffer_sizes[:n_rounds], sparse_starts = lay_out(self.job, batch)
            self._run_distributed(self.job.worker_rows.comm, sparse_starts)
        nodes = ws.nodes[: state["round_start"] + state["n_nodes"]]
        if self.job.set_leaves and not state["diverged"]:
            span = np.array([0, len(nodes)], np.int64)
            trees = FinishedTrees(nodes, span, ws.learning_rates, ws.leaves, ws.scaled_params)
            self.job.set_leaves(trees, batch.first_round)
        return Grown(copy_records(nodes), ws.roots[:n_rounds].copy(), bool(state["diverged"]))

    def _run_alone(self) -> None:
        """Run the whole batch in one call of compiled code on each thread."""
        counters = new_counters(self.n_threads)
        task = self._new_task(counters)
        n_threads = self.n_threads
        if self.is_slow:
            run_aside(lambda: run_each(task, n_threads, n_threads), stop=lambda: counters.put(IS_OVER, 1))
        else:
            run_each(task, n_threads, n_threads)

    def _run_distributed(self, comm: Communicator, sparse_starts: np.ndarray) -> None:
        """Run the team from one all-reduce to the next, until the batch ends. Collective."""
        ws, state = self.workspace, self.workspace.state[0]
        with standing_team(self.n_threads) as run_team:
            while True:
                run_team(self._new_task(new_counters(self.n_threads)))
                if state["round"] == state["n_rounds"] or state["diverged"]:
                    return
                match Step(self.program[state["step"]]):
                    case Step.ALLREDUCE_EXPONENTS:
                        counts = ws.counts.sum(axis=(0, 3))  # over threads and copies
                        comm.allreduce(counts)
                        ws.counts[:] = 0
                        ws.counts[0, ..., 0] = counts
                    case Step.ALLREDUCE_HISTOGRAMS:
                        if n_tasks := state["stop_task"] - state["first_task"]:
                            comm.allreduce(ws.buffer[: n_tasks * ws.buffer_sizes[state["round"]]])
                    case Step.ALLREDUCE_SPARSE:
                        allreduce_and_search(self.reference, sparse_starts[state["round"]], comm)

    def _new_task(self, counters: np.ndarray) -> Callable[[int], None]:
        return functools.partial(work, self.reference, self.program, counters)


@inner
def go_back(state: Any, program: np.ndarray, step: Step) -> None:
    """Move back in the program so that `step` comes next."""
    while program[state.step + 1] != step:
        state.step -= 1


@inner
def plan(ws: Workspace, program: np.ndarray) -> int:
    """Do the serial part of the current step, and return its number of items."""
    state = ws.state[0]
    step = program[state.step]
    n_items = 0
    if step == Step.GRADIENTS:
        n_items = gradients.plan_gradients(ws)
    elif step == Step.QUANTISE:
        n_items = gradients.plan_rounding(ws)
    elif step == Step.TILES:
        n_items = tiles.plan_tiles(ws)
    elif step == Step.PLAN_LEVEL:
        frontier.plan_histograms(ws)
    elif step == Step.OPEN_WINDOW:
        state.first_task = state.stop_task
        state.stop_task = min(state.first_task + ws.window, state.n_tasks)
        frontier.list_pieces(ws)
    elif step in (Step.COUNT, Step.BUILD):
        state.is_counting = step == Step.COUNT
        state.is_receiving = False
        n_items = state.n_pieces * len(ws.tiles)
    elif step == Step.MERGE:
        n_items = state.n_cut_tasks * len(ws.group_bins)
    elif step in (Step.RECEIVE_COUNTS, Step.RECEIVE):
        state.is_counting = step == Step.RECEIVE_COUNTS
        state.is_receiving = True
        if state.level == 0:
            call_address(ws.receive, (ws, np.int64(PLANNING), np.int64(0)))
        n_items = (state.stop_task - state.first_task) * len(ws.group_bins)
    elif step == Step.NEXT_WINDOW:
        if state.stop_task < state.n_tasks:
            go_back(state, program, Step.OPEN_WINDOW)
    elif is_sparse_step(step):
        call_address(ws.sparse_steps, (ws, step, np.int64(PLANNING), np.int64(0)))
        n_items = state.n_sparse_items
    elif step == Step.SELECT:
        frontier.select_splits(ws)
    elif step == Step.LIMIT_LEAVES:
        pruning.limit_leaves(ws)
    elif step == Step.PARTITION:
        n_items = partition.plan_partition(ws)
    elif step == Step.NEXT_LEVEL:
        state.level += 1
        if state.level < ws.tree_params[0].max_depth and state.n_nodes > state.frontier_start:
            go_back(state, program, Step.PLAN_LEVEL)
    elif step == Step.PRUNE:
        pruning.prune_trees(ws)
    elif step == Step.WALK:
        n_items = walk.plan_walks(ws)
    return n_items


@inner
def run_item(ws: Workspace, step: int, item: int, thread: int) -> None:
    """Run one item of a step. The steps that are not named here are wholly serial, and have no items."""
    if step == Step.GRADIENTS:
        gradients.take_gradients(ws, item, thread)
    elif step == Step.QUANTISE:
        gradients.round_gradients(ws, item)
    elif step == Step.TILES:
        tiles.gather_tiles(ws, item)
    elif step in (Step.COUNT, Step.BUILD):
        build(ws, item, thread)
    elif step == Step.MERGE:
        merge(ws, item, thread)
    elif step in (Step.RECEIVE_COUNTS, Step.RECEIVE):
        call_address(ws.receive, (ws, item, thread))
    elif is_sparse_step(step):
        call_address(ws.sparse_steps, (ws, step, item, thread))
    elif step == Step.PARTITION:
        partition.partition(ws, item, thread)
    elif step == Step.WALK:
        walk.walk(ws, item, thread)


@inner
def offer_next_step(ws: Workspace, program: np.ndarray, counters: Pointer) -> None:
    """Plan steps until one has items, and offer those. End the team's work at the batch's end or an all-reduce."""
    state = ws.state[0]
    n_items = 0
    while n_items == 0:
        state.step += 1
        if state.step == len(program):
            state.step = state.level = 0
            state.round += 1
        if state.round == state.n_rounds or state.diverged or is_allreduce_step(program[state.step]):
            atomic_store(offset(counters, IS_OVER), 1)
            return
        n_items = plan(ws, program)
    deal(counters, n_items, ws.n_threads)


@inlined
def empty_queue(ws: Workspace, program: np.ndarray, counters: Pointer, owner: int, thread: int) -> int:
    """Run items from the queue of the thread `owner` until none is left, and return their number."""
    n_taken = 0
    while True:
        item = take(counters, owner, thread)
        if item == NO_ITEM:
            return n_taken
        if item != START:
            run_item(ws, program[ws.state[0].step], item, thread)
        n_taken += 1


@entry
def work(ws: Workspace, program: np.ndarray, counter_array: np.ndarray, thread: int) -> None:
    """Take and run items until the work is over. Every thread of the team runs this."""
    counters = pointer(counter_array)
    steps_seen = spins = 0
    while not atomic_load(offset(counters, IS_OVER)):
        n_steps = atomic_load(offset(counters, N_STEPS))
        if n_steps == steps_seen:
            spins += 1
            if spins > SPINS:
                yield_core()
            continue
        steps_seen, spins = n_steps, 0
        for turn in range(thread, thread + ws.n_threads):
            owner = turn if turn < ws.n_threads else turn - ws.n_threads
            if finish(counters, empty_queue(ws, program, counters, owner, thread)):
                offer_next_step(ws, program, counters)
            if atomic_load(offset(counters, N_STEPS)) != steps_seen:
                break  # its own queue comes first again
