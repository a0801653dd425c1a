"""Times gpuboost.dask beside xgboost.dask, on one local cluster that already holds the rows."""

import argparse
import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any

import dask.array
import distributed
import numpy as np
import xgboost.collective
import xgboost.dask

import gpuboost.dask
from bench.clock import cpu_clock, timed, wall_clock
from bench.tables.synthetic import DEFAULT_TABLES, SHAPES, splits
from bench.training.libraries import Setting, xgboost_params
from bench.training.measure import held_out_loss

HOST = "127.0.0.1"
PARTITIONS_PER_WORKER = 4
WARM_UP_ROUNDS = 2
METRICS = {0: "rmse", 2: "auc"}


def fit_gpuboost(client: Any, rows: Any, held: Any, rounds: int, params: dict[str, Any]) -> Callable[[Any], Any]:
    booster = gpuboost.dask.train(*rows, eval_set=held and [held], n_estimators=rounds, **params)
    return functools.partial(gpuboost.dask.predict, booster)


def fit_xgboost(client: Any, rows: Any, held: Any, rounds: int, params: dict[str, Any]) -> Callable[[Any], Any]:
    data = xgboost.dask.DaskQuantileDMatrix(client, *rows)
    sets = [(xgboost.dask.DaskQuantileDMatrix(client, *held, ref=data), "held")] if held else []
    tracker = xgboost.collective.Config(tracker_host_ip=HOST)
    trained = xgboost.dask.train(client, params, data, rounds, evals=sets, verbose_eval=False, coll_cfg=tracker)
    return functools.partial(xgboost.dask.inplace_predict, client, trained["booster"])


def scatter(client: Any, *arrays: np.ndarray) -> list[Any]:
    """Return Dask arrays whose partitions are dealt out to the workers in turn."""
    addresses = sorted(client.nthreads()) * PARTITIONS_PER_WORKER

    def send(piece: np.ndarray, address: str) -> Any:
        return dask.array.from_delayed(client.scatter(piece, [address], hash=False), piece.shape, piece.dtype)

    parted = [list(map(send, np.array_split(array, len(addresses)), addresses)) for array in arrays]
    persisted = client.persist([dask.array.concatenate(pieces) for pieces in parted])
    distributed.wait(persisted)
    return persisted


def read_clocks(client: Any) -> np.ndarray:
    """Return the wall clock, and the CPU time of this process and all workers together."""
    return np.array([wall_clock(), cpu_clock() + sum(client.run(cpu_clock).values())])


def compare(client: Any, name: str, arguments: argparse.Namespace) -> None:
    """Print a table's rows of results: one for each depth, and one with an evaluation set."""
    split = next(splits(name, np, arguments.cells))
    rows = scatter(client, split.X, split.y)
    held = scatter(client, split.X_test, split.y_test)
    classes = split.shape.classes
    clocks = functools.partial(read_clocks, client)
    for depth, is_scored in [*((depth, False) for depth in arguments.depths), (arguments.depths[0], True)]:
        params = xgboost_params(Setting(split.shape, depth, arguments.device, arguments.threads))
        params |= {"eval_metric": METRICS.get(classes, "mlogloss")} if is_scored else {}
        times = np.full((2, 2, 2), np.inf)  # by library, by fit or prediction, and by clock
        losses = [0.0, 0.0]
        for rounds, (side, fit) in itertools.product(
            [WARM_UP_ROUNDS, *[split.shape.rounds] * arguments.repeats], enumerate([fit_gpuboost, fit_xgboost])
        ):
            predict, fitting = timed(clocks, fit, client, rows, held if is_scored else None, rounds, params)
            predictions, predicting = timed(clocks, lambda predict=predict: predict(held[0]).compute())
            if rounds > WARM_UP_ROUNDS:
                times[side] = np.minimum(times[side], [fitting, predicting])
                losses[side] = held_out_loss(predictions, split.y_test, classes)
        (fits, fit_cpus), (predicts, _) = times.transpose(1, 2, 0)
        cells = [f"{name} {len(split.X):,} x {split.X.shape[1]}", depth, params.get("eval_metric", "none")]
        cells += [f"{fits[0]:.2f}", f"{fits[1]:.2f}", f"{fits[1] / fits[0]:.1f}x", f"{fit_cpus[1] / fit_cpus[0]:.1f}x"]
        cells += [f"{predicts[1] / predicts[0]:.1f}x", f"{losses[0] / losses[1]:.4f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.cluster", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda needs dask-cuda")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--tables", nargs="+", choices=list(SHAPES), default=DEFAULT_TABLES["cpu"])
    parser.add_argument("--depths", type=int, nargs="+", default=[6])
    parser.add_argument("--cells", type=float, default=1.4e7, help="the most rows times features")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    is_gpu = arguments.device == "cuda"
    start = importlib.import_module("dask_cuda").LocalCUDACluster if is_gpu else distributed.LocalCluster
    options = {"host": HOST, "dashboard_address": f"{HOST}:0", "silence_logs": 40, "memory_limit": None}

    print(f"{arguments.workers} workers of {arguments.threads} thread(s), XGBoost {xgboost.__version__}\n")
    print("| Table | Depth | Metric | gpuboost s | XGBoost s | Speed | In CPU time | Prediction | Loss ratio |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with (
        start(n_workers=arguments.workers, threads_per_worker=arguments.threads, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        for name in arguments.tables:
            compare(client, name, arguments)


if __name__ == "__main__":
    main()
