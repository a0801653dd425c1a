"""Measures one library, in a process of its own, and prints a line of JSON for each table and depth."""

import contextlib
import gc
import importlib
import json
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil

from bench.libraries import LIBRARIES, Setting, Steps
from bench.tables import Split, splits
from gpuboost.utils.arrays import to_host

WARM_UP_ROWS = 5000
SHORT_SECONDS = 1  # a shorter fit is run twice more, and the best counts
PREDICTED_ROWS = 1_000_000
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


def measure(steps: Steps, split: Split, machine: Machine) -> dict[str, Any]:
    def fit() -> tuple[Any, float, float]:
        data, bin_seconds = machine.timed(steps.bin, split.X, split.y)
        return *machine.timed(steps.train, data, split.shape.rounds), bin_seconds

    # Which GPU kernels get compiled depends on the table's size.
    warm_rows = slice(None if machine.is_gpu and steps.compiles_on_use else WARM_UP_ROWS)
    steps.train(steps.bin(split.X[warm_rows], split.y[warm_rows]), 2)
    with machine.watching_memory() as samples:
        model, train_seconds, bin_seconds = fit()
    for _ in range(2 if bin_seconds + train_seconds < SHORT_SECONDS else 0):
        train_again, bin_again = fit()[1:]
        train_seconds, bin_seconds = min(train_seconds, train_again), min(bin_seconds, bin_again)
    figures: dict[str, Any] = {
        "bin_s": bin_seconds,
        "round_s": train_seconds / split.shape.rounds,
        "loss": held_out_loss(to_host(steps.predict(model, split.X_test)), to_host(split.y_test), split.shape.classes),
        "peak_bytes": max(samples),
    }
    if not (machine.is_gpu and steps.predicts_on_host):
        figures["predict_s"] = min(machine.timed(steps.predict, model, split.X[:PREDICTED_ROWS])[1] for _ in range(3))
    if steps.curve:
        # Libraries differ most in their multiclass steps, so that is where a peer may be far ahead.
        rounds = split.shape.rounds * (4 if split.shape.classes > 2 else 2)
        figures["curve"] = steps.curve(steps.bin(split.X, split.y), rounds, split.X_test, split.y_test)
    return figures


def main(library: str, tables: list[str], depths: list[int], device: str, threads: int, max_cells: float) -> None:
    machine = Machine(device)
    hardware = f"{threads} CPU threads"
    if machine.is_gpu:
        hardware = machine.xp.cuda.runtime.getDeviceProperties(0)["name"].decode()
    for table in tables:
        folds = list(splits(table, machine.xp, max_cells))
        for depth in depths:
            steps = LIBRARIES[library](Setting(folds[0].shape, depth, device, threads))
            try:
                runs = [measure(steps, fold, machine) for fold in folds]
            except Exception:  # the report lists the case as missing, and the others still run
                traceback.print_exc()
                continue
            case = {"library": library, "version": steps.version, "hardware": hardware, "table": table, "depth": depth}
            case |= {"size": "{:,} x {:,}".format(*folds[0].X.shape), "rounds": folds[0].shape.rounds}
            figures = {name: np.mean([run[name] for run in runs], axis=0).tolist() for name in runs[0]}
            print(json.dumps(case | figures), flush=True)
        del folds


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
