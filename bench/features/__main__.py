"""Times each objective, control and kind of table beside the peers at equal settings, from the table to a model."""

import argparse
from statistics import geometric_mean

import joblib
import numpy as np

from bench.clock import cpu_clock, timed, wall_clock
from bench.features.cases import CASES, QUERY_ROWS, Case
from bench.features.fits import FITS
from bench.features.tables import Rows
from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective

WARM_UP_ROWS = 2000


def make_rows(case: Case, n_rows: int, n_features: int, seed: int) -> Rows:
    """Make a case's table from normal columns. The signal is linear in the first 12, plus a product and a wave."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_rows, case.width or n_features), np.float32)
    X, effects = case.table(values, rng)
    signal = values[:, :12] @ (0.5 * (-0.85) ** np.arange(12)) + values[:, 3] * values[:, 4] / 2
    signal += np.sin(3 * values[:, 5]) / 2 + effects
    qid = np.arange(n_rows) // QUERY_ROWS if case.params["objective"].startswith("rank") else None
    return Rows(X, case.labels(signal / signal.std(), rng).astype(np.float32), qid)


def held_out_loss(case: Case, held: Rows, margins: np.ndarray) -> float:
    """Score any library's margins with gpuboost's metric. A score that is best at 1 is subtracted from 1."""
    backend, metric = select_backend("cpu", 1), make_metric(case.metric, make_objective(case.params))
    trace = np.ascontiguousarray(margins.reshape(len(held.y), -1).T[None], np.float64)
    score = float(metric.bind(read_targets(len(held.y), backend, held.y, qid=held.qid), backend)(trace)[0])
    return 1 - score if metric.higher_is_better else score


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.features", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--features", type=int, default=30, help="at least 12")
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    arguments = parser.parse_args()
    machine = {"device": arguments.device, "n_jobs": arguments.threads}
    clock = cpu_clock if machine == {"device": "cpu", "n_jobs": 1} else wall_clock

    print(f"{arguments.rows:,} x {arguments.features}, {machine}\n")
    print("| Case |", *(f"{library} s |" for library in FITS), "Speed | Loss over XGBoost's |")
    print("| --- |" + " ---: |" * (len(FITS) + 2))
    speeds = []
    for name in arguments.cases:
        case, seconds, losses = CASES[name], {}, {}
        sizes = WARM_UP_ROWS, arguments.rows, arguments.rows // 4
        small, rows, held = (make_rows(case, size, arguments.features, seed) for seed, size in enumerate(sizes))
        for library, fit in FITS.items():
            fit(case, small, small, machine)
            margins, elapsed = timed(clock, fit, case, rows, held, machine)
            if margins:
                seconds[library] = elapsed
                losses[library] = held_out_loss(case, held, margins())
        times = " | ".join(f"{seconds[library]:.2f}" if library in seconds else "" for library in FITS)
        speeds.append(1 / seconds.pop("gpuboost") * min(seconds.values()))
        print(f"| {name} | {times} | {speeds[-1]:.1f}x | {losses['gpuboost'] / losses['XGBoost']:.4f} |", flush=True)
    print(f"\nSpeed: {geometric_mean(speeds):.1f}x in the geometric mean, and at least {min(speeds):.1f}x")


if __name__ == "__main__":
    main()
