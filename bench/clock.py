"""The clocks that the benchmarks read, and the function that times a call by one of them."""

import time
from collections.abc import Callable
from typing import Any

wall_clock = time.perf_counter
cpu_clock = time.process_time  # all threads of this process; other processes disturb it less than the wall clock


def timed(clock: Callable[[], Any], function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """Call the function, and return its result and the seconds that passed on the clock."""
    start = clock()
    result = function(*arguments)
    return result, clock() - start


def seconds_per_call(clock: Callable[[], float], function: Callable[[], Any], min_seconds: float) -> float:
    """Return the mean time of a call that may be too short to time alone, by repeating it for `min_seconds`."""
    start = clock()
    n_calls = 0
    while (elapsed := clock() - start) < min_seconds:
        function()
        n_calls += 1
    return elapsed / n_calls
