"""Deals a step's items out to the threads, and lets an idle thread take another's. This is work stealing.

Each thread's *queue* is a run of neighbouring items. So it gets the same rows, tiles or trees at every step, and finds
them in its own cache: on a processor of several dies, another core's cache is as far away as memory. A thread takes
from the front of its own queue and from the back of the others'.
"""

import numpy as np

from gpuboost.backends.cpu.runtime.memory import (
    Pointer,
    aligned,
    atomic_add,
    atomic_load,
    atomic_store,
    compare_and_swap,
    offset,
)
from gpuboost.utils.jit import inlined

# Places in the team's array of counters. Those that different threads write lie in different cache lines.
LINE = 16  # two lines, since some processors fetch them in pairs
N_STEPS = 0  # how many have been dealt; idle threads watch it
IS_OVER = 1  # set to make all threads return
N_LEFT = LINE  # items of the current step that are not finished
QUEUES = 2 * LINE  # then a line for each thread, with its queue's first item above the one after its last
ITEM_BITS = 32

START = 1 << (ITEM_BITS - 2)  # in place of an item: whoever takes it plans the first step
NO_ITEM = -1


def new_counters(n_threads: int) -> np.ndarray:
    """Return the counters with which a team starts, or goes on after an all-reduce."""
    counters = aligned((QUEUES + n_threads * LINE,), np.int64)
    counters[:] = 0
    counters[N_STEPS] = counters[N_LEFT] = 1
    counters[QUEUES] = (START << ITEM_BITS) + START + 1
    return counters


@inlined
def deal(counters: Pointer, n_items: int, n_threads: int) -> None:
    """Fill the queues with a new step's items, and tell the threads."""
    counters[N_LEFT] = n_items
    for thread in range(n_threads):
        first, stop = n_items * thread // n_threads, n_items * (thread + 1) // n_threads
        atomic_store(offset(counters, QUEUES + thread * LINE), (first << ITEM_BITS) + stop)
    atomic_add(offset(counters, N_STEPS), 1)


@inlined
def take(counters: Pointer, owner: int, thread: int) -> int:
    """Take an item from the queue of the thread `owner`. Return `NO_ITEM` if it is empty, or the work is over."""
    queue = offset(counters, QUEUES + owner * LINE)
    while True:
        ends = atomic_load(queue)
        first, stop = ends >> ITEM_BITS, ends & ((1 << ITEM_BITS) - 1)
        if first == stop or atomic_load(offset(counters, IS_OVER)):
            return NO_ITEM
        if compare_and_swap(queue, ends, ends + (1 << ITEM_BITS) if owner == thread else ends - 1) == ends:
            return int(first if owner == thread else stop - 1)


@inlined
def finish(counters: Pointer, n_items: int) -> bool:
    """Count some items as finished, and return whether they were the step's last."""
    return n_items > 0 and atomic_add(offset(counters, N_LEFT), -n_items) == n_items
