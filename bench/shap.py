"""Times SHAP values beside XGBoost's, on the same trees and with the rows already on the device."""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

import gpuboost
from bench.clock import cpu_clock, timed
from bench.machine import Machine
from bench.tables.synthetic import SHAPES, splits
from gpuboost.utils.arrays import ceil_div, to_host

ROUNDS, TRAINING_CELLS, REPEATS = 100, 5e6, 2
INTERACTIONS_DIVISOR = 10  # interactions get this many times fewer rows


def best_times(machine: Machine, *functions: Callable[[], Any]) -> list[float]:
    """Return each function's best time over alternating runs. On the CPU it is CPU time."""
    clock = machine.clock if machine.is_gpu else cpu_clock
    return np.min([[timed(clock, function)[1] for function in functions] for _ in range(REPEATS)], axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.shap", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tables", nargs="+", choices=list(SHAPES), default=["tall", "covtype"])
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 500])
    arguments = parser.parse_args()
    machine, where = Machine(arguments.device), {"device": arguments.device, "n_jobs": 1}

    print(f"{ROUNDS} rounds, {where}, XGBoost {xgboost.__version__}\n")
    print("| Table | Depth | Result | Rows | gpuboost ms | XGBoost ms | Speed | Largest difference |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for name, depth in itertools.product(arguments.tables, (6, 10)):
        split = next(splits(name, machine.xp, TRAINING_CELLS))
        objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(split.shape.classes, "multi:softprob")
        data = gpuboost.Dataset(split.X, split.y)
        booster = gpuboost.train(data, objective=objective, n_estimators=ROUNDS, max_depth=depth, **where)
        peer = booster.to_xgboost()
        peer.set_param(where)
        for result, n_rows in itertools.product(("contribs", "interactions"), arguments.rows):
            X = split.X_test[: n_rows if result == "contribs" else ceil_div(n_rows, INTERACTIONS_DIVISOR)]
            explain = booster.shap_values if result == "contribs" else booster.shap_interaction_values
            options: dict[str, Any] = {f"pred_{result}": True}
            ours, theirs = functools.partial(explain, X), functools.partial(peer.predict, xgboost.DMatrix(X), **options)
            difference = np.abs(to_host(ours()) - to_host(theirs())).max()
            seconds, peer_seconds = best_times(machine, ours, theirs)
            times = f"{seconds * 1e3:.1f} | {peer_seconds * 1e3:.1f} | {peer_seconds / seconds:.1f}x"
            print(f"| {name} | {depth} | {result} | {len(X):,} | {times} | {difference:.0e} |", flush=True)


if __name__ == "__main__":
    main()
