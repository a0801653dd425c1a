"""Threads for compiled code.

Numba's own thread pools survive either `fork` or concurrent callers, not both. These are plain Python threads that run
with the GIL released and end with the call.
"""

import contextlib
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

from numba import types

yield_core = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())

THREAD_CELLS = 1 << 17  # a thread must have this much to do to repay its start
WAKE_SECONDS = 0.1  # a signal that reaches another thread does not wake a waiting one


def count_threads(n_cells: int, max_threads: int) -> int:
    """Return how many threads a job of `n_cells` simple operations can keep busy."""
    return max(min(n_cells // THREAD_CELLS, max_threads), 1)


def run_each(function: Callable[[int], object], n_items: int, n_threads: int) -> None:
    """Call `function(item)` for each item below `n_items` on `n_threads` threads, and raise the first error.

    The caller is one of the threads. A `ThreadPoolExecutor` would refuse to work once the main thread has returned.
    """
    items = iter(range(n_items))
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not errors and (item := next(items, None)) is not None:
                function(item)
        except BaseException as error:
            errors.append(error)

    helpers = [threading.Thread(target=work, name="gpuboost") for _ in range(n_threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


@contextlib.contextmanager
def standing_team(n_threads: int) -> Iterator[Callable[[Callable[[int], None]], None]]:
    """Keep threads alive for many tasks, and yield a function that calls `task(thread)` on all of them.

    The helpers sleep between tasks. The caller is thread 0 and waits for no other, so a task must do nothing on a
    thread that starts it after its end.
    """
    inboxes: list[queue.SimpleQueue[Callable[[int], None] | None]] = [queue.SimpleQueue() for _ in range(n_threads - 1)]

    def serve(thread: int) -> None:
        while task := inboxes[thread - 1].get():
            task(thread)

    def run(task: Callable[[int], None]) -> None:
        for inbox in inboxes:
            inbox.put(task)
        task(0)

    with contextlib.ExitStack() as stack:
        for thread, inbox in enumerate(inboxes, start=1):
            helper = threading.Thread(target=serve, args=(thread,), name="gpuboost")
            helper.start()
            stack.callback(helper.join)
            stack.callback(inbox.put, None)
        yield run


def run_aside(function: Callable[[], None], stop: Callable[[], None]) -> None:
    """Run `function` on another thread and wait for it, so that Ctrl-C can end the wait.

    `stop` is called when the wait ends, and must make `function` return soon.
    """
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            function()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=work, name="gpuboost").start()
        while not wait([outcome], WAKE_SECONDS).done:
            pass
    finally:
        stop()
    outcome.result()


def run_spans(function: Callable[[int, int], None], count: int, cells_each: int, max_threads: int) -> None:
    """Call `function(start, stop)` in parallel on spans that cover `range(count)`.

    `cells_each` estimates the cost of one index. It sets the number of threads, and keeps each span short enough for
    Ctrl-C to get through.
    """
    n_threads = count_threads(count * cells_each, max_threads)
    n_spans = min(n_threads * (1 + count * cells_each // n_threads // (32 * THREAD_CELLS)), count)
    if n_spans == 1:
        function(0, count)
    else:
        run_each(lambda span: function(count * span // n_spans, count * (span + 1) // n_spans), n_spans, n_threads)
