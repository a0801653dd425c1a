"""Runs a formula once for each index, on a team of threads."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cpu.team import run_spans
from gpuboost.jit import entry

CELLS_PER_INDEX = 4  # what a typical formula costs, in histogram cells


@functools.cache
def _compile(kernel: Callable[..., None]) -> Callable[..., None]:
    def loop(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        for index in range(start, stop):
            kernel(index, *arguments)

    return entry(loop, kernel.__name__)


def run_kernel(kernel: Callable[..., None], count: int, arguments: tuple[Any, ...], n_threads: int) -> None:
    loop = _compile(kernel)
    flat = tuple(value.reshape(-1) if isinstance(value, np.ndarray) else value for value in arguments)
    run_spans(lambda start, stop: loop(start, stop, flat), count, CELLS_PER_INDEX, n_threads)
