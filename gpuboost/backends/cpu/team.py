"""Threads for compiled code.

Numba's own thread pools survive either `fork` or concurrent callers, not both. These are plain Python threads that run
with the GIL released and end with the call.
"""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from numba import types

yield_core = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())

THREAD_CELLS = 1 << 17  # a thread must have this much to do to repay its start


def count_threads(n_cells: int, most: int) -> int:
    return max(min(n_cells // THREAD_CELLS, most), 1)


def run_each(function: Callable[[Any], None], items: Sequence[Any], n_threads: int) -> None:
    if n_threads == 1:
        for item in items:
            function(item)
    else:
        with ThreadPoolExecutor(n_threads, "gpuboost") as pool:
            list(pool.map(function, items))


def run_spans(function: Callable[[int, int], None], count: int, cells_each: int, most_threads: int) -> None:
    """Call `function(start, stop)` on spans that cover `range(count)`, each short enough for Ctrl-C to get through."""
    n_threads = count_threads(count * cells_each, most_threads)
    n_spans = min(n_threads * (1 + count * cells_each // n_threads // (32 * THREAD_CELLS)), count)
    run_each(lambda span: function(count * span // n_spans, count * (span + 1) // n_spans), range(n_spans), n_threads)
