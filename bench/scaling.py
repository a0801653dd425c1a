"""Shows how a CPU fit's time and memory grow when one dimension of the job grows tenfold."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from bench.machine import Machine
from gpuboost import GPUBoostClassifier

BASE: dict[str, Any] = {"rows": 100_000, "features": 20, "classes": 2, "n_estimators": 20, "max_depth": 6}
JOBS: list[tuple[str, int, dict[str, Any]]] = [
    ("rows", 500_000, {}),
    ("features", 100, {}),
    ("classes", 10, {}),
    ("n_estimators", 200, {}),
    ("max_leaves", 300, {"max_depth": 0, "grow_policy": "lossguide"}),
    ("rows", 10_000, {"max_depth": 30}),
]


def measure(rows: int, features: int, classes: int, **params: Any) -> tuple[float, int]:
    """Return the seconds and the peak bytes of one fit on one thread."""
    rng, machine = np.random.default_rng(0), Machine("cpu")
    X = rng.standard_normal((rows, features), np.float32)
    y = np.digitize(X[:, 0] + rng.normal(size=rows), np.linspace(-2, 2, classes + 1)[1:-1])
    model = GPUBoostClassifier(device="cpu", n_jobs=1, min_child_weight=0.001)
    model.set_params(n_estimators=1).fit(X[:1000, :2], y[:1000])
    with machine.watching_memory() as samples:
        seconds = machine.timed(model.set_params(**params).fit, X, y)[1]
    return seconds, max(samples)


def main() -> None:
    argparse.ArgumentParser("python -m bench.scaling", description=__doc__).parse_args()
    print("| What grows | From | Seconds | At 10x | Peak MB | At 10x |\n| --- | ---: | ---: | ---: | ---: | ---: |")
    # A process keeps the memory that it frees, so each fit gets its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, size, others in JOBS:
            small, large = (pool.submit(measure, **BASE | others | {name: size * times}).result() for times in (1, 10))
            title = name + (" at depth 30" if others.get("max_depth") == 30 else "")
            figures = f"{small[0]:.2f} | {large[0]:.2f} | {small[1] / 1e6:.0f} | {large[1] / 1e6:.0f}"
            print(f"| {title} | {size:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
