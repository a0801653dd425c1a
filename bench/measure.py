"""Measures one library, in a process of its own, and prints a line of JSON for each table and depth."""

import contextlib
import gc
import importlib
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil

from bench.libraries import LIBRARIES, Setting, Steps
from bench.tables import Split, splits
from gpuboost.arrays import to_host

WARM_UP_ROWS = 5000
SHORT_SECONDS = 2  # a shorter fit is run three more times, and the best counts
SAMPLE_SECONDS = 0.002


class Machine:
    def __init__(self, device: str) -> None:
        self.is_gpu = device == "cuda"
        self.xp: Any = importlib.import_module("cupy" if self.is_gpu else "numpy")
        self.process = psutil.Process()

    def timed(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        self._wait()
        start = time.perf_counter()
        result = function(*arguments)
        self._wait()
        return result, time.perf_counter() - start

    @contextlib.contextmanager
    def watching_memory(self) -> Iterator[list[int]]:
        """Samples the bytes in use beyond those at the start: the GPU's, or this process's resident ones."""
        gc.collect()
        if self.is_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()
        before, samples, is_over = self._bytes_in_use(), [0], threading.Event()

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

    def _wait(self) -> None:
        if self.is_gpu:
            self.xp.cuda.Device().synchronize()

    def _bytes_in_use(self) -> int:
        return -self.xp.cuda.Device().mem_info[0] if self.is_gpu else self.process.memory_info().rss


def held_out_loss(predictions: np.ndarray, y: np.ndarray, classes: int) -> float:
    """Mean squared error, or log loss."""
    predictions = predictions.astype(np.float64)
    if not classes:
        return float(np.mean((predictions - y) ** 2))
    shares = np.column_stack([1 - predictions, predictions]) if classes == 2 else predictions
    return float(-np.log(np.maximum(shares[np.arange(len(y)), y.astype(int)], 1e-15)).mean())


def measure(steps: Steps, split: Split, machine: Machine) -> dict[str, float]:
    def fit() -> tuple[Any, float, float]:
        data, bin_seconds = machine.timed(steps.bin, split.X, split.y)
        return *machine.timed(steps.train, data, split.shape.rounds), bin_seconds

    warm = steps.train(steps.bin(split.X[:WARM_UP_ROWS], split.y[:WARM_UP_ROWS]), 2)
    steps.predict(warm, split.X_test[:10])
    with machine.watching_memory() as samples:
        model, train_seconds, bin_seconds = fit()
    for _ in range(3 if bin_seconds + train_seconds < SHORT_SECONDS else 0):
        _, train_again, bin_again = fit()
        train_seconds, bin_seconds = min(train_seconds, train_again), min(bin_seconds, bin_again)
    predictions, predict_seconds = machine.timed(steps.predict, model, split.X_test)
    return {
        "bin_s": bin_seconds,
        "round_s": train_seconds / split.shape.rounds,
        "fit_s": bin_seconds + train_seconds,
        "predict_s": predict_seconds,
        "loss": held_out_loss(to_host(predictions), to_host(split.y_test), split.shape.classes),
        "peak_bytes": max(samples),
    }


def main(library: str, tables: list[str], depths: list[int], device: str, threads: int, most_cells: float) -> None:
    machine = Machine(device)
    for table in tables:
        folds = list(splits(table, machine.xp, most_cells))
        for depth in depths:
            steps = LIBRARIES[library](Setting(folds[0].shape, depth, device, threads))
            runs = [measure(steps, fold, machine) for fold in folds]
            figures = {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}
            case = {"library": library, "version": steps.version, "table": table, "depth": depth}
            print(json.dumps(case | {"size": "{:,} x {:,}".format(*folds[0].X.shape)} | figures), flush=True)
        del folds


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
