"""Runs a formula once for each index, a thread each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.arrays import on_gpu
from gpuboost.backends.cuda.compiler import for_each
from gpuboost.backends.cuda.gpu import Gpu, ceil_div, launch
from gpuboost.backends.cuda.layout import constant

ELEMENTS = {"f4": "float", "f8": "double", "i4": "int", "i8": "i64", "u1": "u8", "b1": "bool"}


def run_kernel(kernel: Callable[..., None], count: int, arguments: tuple[Any, ...], gpu: Gpu) -> None:
    typed = [
        value if on_gpu(value) else np.float64(value) if isinstance(value, float) else np.int64(value)
        for value in arguments
    ]
    types = [ELEMENTS[value.dtype.str[1:]] + "*" * on_gpu(value) for value in typed]
    threads = constant("EACH_THREADS")
    if count:
        launch(
            gpu.kernel(for_each(kernel, types), "each"), ceil_div(count, threads), threads, (np.int64(count), *typed)
        )
