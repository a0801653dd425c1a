"""Measures the time and the peak memory of work on the CPU or on a GPU."""

import contextlib
import gc
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from bench.clock import cpu_clock, timed, wall_clock

SAMPLE_SECONDS = 0.002


class Machine:
    """The device that a benchmark runs on. `xp` is its array library, NumPy or CuPy."""

    def __init__(self, device: str, threads: int | None = None) -> None:
        self.is_gpu = device == "cuda"
        self.read_clock = cpu_clock if threads == 1 and not self.is_gpu else wall_clock
        self.xp: Any = importlib.import_module("cupy" if self.is_gpu else "numpy")
        self.process = psutil.Process()

    def clock(self) -> float:
        """Read the clock, once a GPU has finished its queued work. One CPU thread is timed by its CPU time."""
        if self.is_gpu:
            self.xp.cuda.Device().synchronize()
        return self.read_clock()

    def timed(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        return timed(self.clock, function, *arguments)

    @contextlib.contextmanager
    def watching_memory(self) -> Iterator[list[int]]:
        """Yield a list that fills with samples of the bytes added since the start: on the GPU, or in this process."""
        gc.collect()
        if self.is_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()
        before = self._bytes_in_use()
        samples = [0]
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(SAMPLE_SECONDS):
                samples.append(self._bytes_in_use() - before)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield samples
        finally:
            is_over.set()
            watcher.join()
            samples.append(self._bytes_in_use() - before)

    def _bytes_in_use(self) -> int:
        return -self.xp.cuda.Device().mem_info[0] if self.is_gpu else self.process.memory_info().rss
