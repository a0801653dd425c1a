"""Measures one library, in a process of its own, and prints a line of JSON for each table and depth."""

import json
import sys
import traceback
from typing import Any

import numpy as np

from bench.machine import Machine
from bench.tables.synthetic import Split, splits
from bench.training.libraries import LIBRARIES, Setting, Steps
from gpuboost.utils.arrays import to_host

WARM_UP_ROWS = 5000
SHORT_SECONDS = 1  # a shorter fit is run twice more, and the best counts
PREDICTED_ROWS = 1_000_000


def held_out_loss(predictions: np.ndarray, y: np.ndarray, classes: int) -> float:
    """Return the mean squared error, or the log loss if there are classes."""
    predictions = predictions.astype(np.float64)
    if not classes:
        return float(np.mean((predictions - y) ** 2))
    probabilities = np.column_stack([1 - predictions, predictions]) if classes == 2 else predictions
    return float(-np.log(np.maximum(probabilities[np.arange(len(y)), y.astype(int)], 1e-15)).mean())


def measure(steps: Steps, split: Split, machine: Machine) -> dict[str, Any]:
    """Return one library's times, loss and peak memory on one split."""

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
        "bin_s": 0.0 if steps.bins_in_fit else bin_seconds,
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
    """Print the figures of each table and depth, averaged over the table's folds."""
    machine = Machine(device, threads)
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
