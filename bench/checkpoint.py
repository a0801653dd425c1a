"""Times a fit with and without a `Checkpoint`, at two lengths."""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np

from bench.clock import cpu_clock, timed
from gpuboost import Dataset, train
from gpuboost.callbacks import Checkpoint

N_ROWS, N_FEATURES, REPEATS = 5000, 20, 2


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.checkpoint", description=__doc__)
    parser.add_argument("--rounds", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--interval", type=int, default=10)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_FEATURES))
    data = Dataset(X, X[:, 0] * X[:, 1] + rng.normal(size=N_ROWS))
    fit = functools.partial(train, data, eval_set=data, max_depth=6, learning_rate=0.05, device="cpu", n_jobs=1)
    fit(n_estimators=1)

    print("| Rounds | No checkpoint | `fit.json` | `fit.gpuboost` |\n| ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        savers = [[], *([Checkpoint(Path(folder, name), arguments.interval)] for name in ("fit.json", "fit.gpuboost"))]
        for n_rounds in arguments.rounds:
            fits = [functools.partial(fit, n_estimators=n_rounds, callbacks=callbacks) for callbacks in savers]
            best = np.min([[timed(cpu_clock, each)[1] for each in fits] for _ in range(REPEATS)], axis=0)
            print(f"| {n_rounds:,} |", *(f"{seconds:.2f} s |" for seconds in best), flush=True)


if __name__ == "__main__":
    main()
