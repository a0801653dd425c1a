"""Compares vector leaves with a tree for each class, XGBoost's vector leaves and CatBoost, on one thread.

The goal is the held-out log loss at which a tree for each class stops early. Each library is charged the CPU time of a
fit, with no evaluation, of as many rounds as it needs to reach that goal.
"""

import argparse
import functools
import math
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from bench.clock import cpu_clock, seconds_per_call, timed
from bench.machine import Machine
from bench.tables.real import load
from gpuboost import Booster, Dataset, train
from gpuboost.params import TREE_PER_OUTPUT, VECTOR_LEAVES

DEPTH, RATE, REG_LAMBDA = 6, 0.1, 0.5
PEER_RATES = 0.1, 0.3  # the faster counts
PATIENCE, MAX_ROUNDS = 30, 2000
N_FEATURES = 20
TABLES = ["digits", "clusters-10", "clusters-26", "clusters-100", "effects-10"]
MEMORY_CLASSES, MEMORY_ROWS, MEMORY_ROUNDS = 1000, 100_000, 5


class Split(NamedTuple):
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1


def make_clusters(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw classes of three overlapping clusters each. Eight features are their coordinates, and eight mix those."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1.3, (n_classes, 3, 8))
    y = rng.integers(0, n_classes, n_rows)
    points = centres[y, rng.integers(0, 3, n_rows)] + rng.normal(0, 0.7, (n_rows, 8))
    mixed = np.tanh(points @ rng.normal(0, 1 / 3, (8, 8))) + rng.normal(0, 0.2, (n_rows, 8))
    return np.c_[points, mixed, rng.normal(size=(n_rows, N_FEATURES - 16))], y


def make_effects(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw noisy classes that each depend on three features of their own, which suits a tree for each class."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, N_FEATURES))
    scores = rng.gumbel(size=(n_rows, n_classes))
    for label in range(n_classes):
        first, second, third = X.T[rng.choice(N_FEATURES, 3, replace=False)]
        scores[:, label] += 1.5 * rng.choice([-1, 1]) * first + np.sin(2 * second) + 1.5 * (third > 0.3) * (first > 0)
    return X, scores.argmax(axis=1)


def read_split(name: str, n_rows: int) -> Split:
    """Return a table with a quarter held out. Only a synthetic one has `n_rows`."""
    kind, _, n_classes = name.rpartition("-")
    if kind in ("clusters", "effects"):
        X, y = (make_clusters if kind == "clusters" else make_effects)(n_rows, int(n_classes))
    elif name == "digits":
        X, y = load_digits(return_X_y=True)
    else:
        frame, y, _ = load(name)
        X = frame.select_dtypes("number")
    return Split(*train_test_split(np.asarray(X, np.float32), y, test_size=0.25, random_state=0, stratify=y))


def fit_gpuboost(split: Split, strategy: str, n_rounds: int, **stopping: Any) -> Booster:
    return train(
        Dataset(split.X, split.y, device="cpu", n_jobs=1),
        objective="multi:softprob",
        multi_strategy=strategy,
        n_estimators=n_rounds,
        max_depth=DEPTH,
        learning_rate=RATE,
        reg_lambda=REG_LAMBDA,
        min_child_weight=REG_LAMBDA / split.n_classes,
        device="cpu",
        n_jobs=1,
        verbose=False,
        **stopping,
    )


def stop_early(split: Split, strategy: str) -> tuple[Booster, list[float]]:
    """Return gpuboost's model at its best round, and its held-out loss after each round."""
    held = {"test": (split.X_test, split.y_test)}
    model = fit_gpuboost(split, strategy, MAX_ROUNDS, eval_set=held, early_stopping_rounds=PATIENCE)
    return model, model.evals_result()["test"]["mlogloss"]


# A peer's fit takes a split, a rate, its rounds and perhaps a function of the held-out curve that says when to stop.
Watch = Callable[[list[float]], bool]


def fit_xgboost(split: Split, rate: float, n_rounds: int, watch: Watch | None = None) -> None:
    import xgboost

    class Watcher(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            return watch is not None and watch(evals_log["test"]["mlogloss"])

    params = {"objective": "multi:softprob", "num_class": split.n_classes, "multi_strategy": VECTOR_LEAVES}
    params |= {"max_depth": DEPTH, "eta": rate, "lambda": REG_LAMBDA, "min_child_weight": REG_LAMBDA / split.n_classes}
    rows = xgboost.QuantileDMatrix(split.X, split.y, nthread=1)
    evals = [(xgboost.DMatrix(split.X_test, split.y_test, nthread=1), "test")] if watch else []
    xgboost.train(params | {"nthread": 1}, rows, n_rounds, evals=evals, verbose_eval=False, callbacks=[Watcher()])


def fit_catboost(split: Split, rate: float, n_rounds: int, watch: Watch | None = None) -> None:
    import catboost

    class Watcher:
        def after_iteration(self, info: Any) -> bool:
            return not (watch and watch(info.metrics["validation"]["MultiClass"]))

    params = {"depth": DEPTH, "learning_rate": rate, "l2_leaf_reg": REG_LAMBDA, "thread_count": 1}
    model = catboost.CatBoostClassifier(n_rounds, **params, allow_writing_files=False, silent=True)
    watching = {"eval_set": (split.X_test, split.y_test), "callbacks": [Watcher()]} if watch else {}
    model.fit(split.X, split.y, **watching)


PEERS: dict[str, Callable[..., None]] = {"xgboost": fit_xgboost, "catboost": fit_catboost}


def time_peer(fit: Callable[..., None], split: Split, goal: float, limit: float, rate: float) -> float:
    """Return the seconds that a peer needs to reach the goal, or infinity if it stalls or takes over `limit`."""
    start = cpu_clock()
    losses: list[float] = []

    def watch(curve: list[float]) -> bool:
        losses[:] = curve
        return curve[-1] <= goal or len(curve) - int(np.argmin(curve)) > PATIENCE or cpu_clock() - start > limit

    fit(split, rate, MAX_ROUNDS, watch)
    return timed(cpu_clock, fit, split, rate, len(losses))[1] if losses[-1] <= goal else math.inf


def time_prediction(model: Booster, X: np.ndarray) -> float:
    model.predict(X)  # the first call packs the trees
    return seconds_per_call(cpu_clock, functools.partial(model.predict, X), 0.3)


def compare(split: Split, peers: list[str], peer_limit: float) -> tuple[list[str], float]:
    """Return a table's cells of the report, and the final loss of vector leaves over that of a tree for each class."""
    apart, apart_curve = stop_early(split, TREE_PER_OUTPUT)
    shared, curve = stop_early(split, VECTOR_LEAVES)
    goal = min(apart_curve)
    apart_seconds = timed(cpu_clock, fit_gpuboost, split, TREE_PER_OUTPUT, apart.n_rounds)[1]
    apart_prediction = time_prediction(apart, split.X_test)
    fit_speed = prediction_speed = "not reached"
    if min(curve) <= goal:
        fit = functools.partial(fit_gpuboost, split, VECTOR_LEAVES, int(np.argmax(np.array(curve) <= goal)) + 1)
        seconds = seconds_per_call(cpu_clock, fit, 0.5)
        fit_speed = f"{seconds:.2f} ({apart_seconds / seconds:.1f}x)"
        prediction_speed = f"{apart_prediction / time_prediction(fit(), split.X_test):.1f}x"
    cells = [f"{apart_seconds:.2f}", fit_speed]
    limit = peer_limit * apart_seconds
    for peer in peers:
        seconds = min(time_peer(PEERS[peer], split, goal, limit, rate) for rate in PEER_RATES)
        cells.append(f"{seconds:.2f}" if seconds < math.inf else f"not in {limit:.1f}")
    ratio = min(curve) / goal
    final_speed = apart_prediction / time_prediction(shared, split.X_test)
    return [*cells, prediction_speed, f"{ratio:.3f}", f"{final_speed:.1f}x"], ratio


def report_memory() -> None:
    X, y = make_clusters(MEMORY_ROWS, MEMORY_CLASSES)
    machine = Machine("cpu")
    before = machine.process.memory_info().rss
    with machine.watching_memory() as samples:
        seconds = timed(cpu_clock, fit_gpuboost, Split(X, X, y, y), VECTOR_LEAVES, MEMORY_ROUNDS)[1]
    print(
        f"{MEMORY_ROUNDS} rounds for {MEMORY_CLASSES:,} classes on {MEMORY_ROWS:,} rows take {seconds:.1f} s, and the "
        f"whole process peaks at {(before + max(samples)) / 1e9:.2f} GB."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.vector_leaves", description=__doc__)
    choices = "digits, clusters-N or effects-N for N classes, or Parquet files with a `target` column"
    parser.add_argument("--tables", nargs="*", default=TABLES, help=choices)
    parser.add_argument("--rows", type=int, default=12_000, help="of a synthetic table")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--limit", type=float, default=1, help="a peer's time, over that of a tree for each class")
    parser.add_argument("--memory", action="store_true", help=f"also fit {MEMORY_CLASSES:,} classes")
    arguments = parser.parse_args()
    for strategy in TREE_PER_OUTPUT, VECTOR_LEAVES:  # load or compile the code
        fit_gpuboost(read_split("clusters-3", 100), strategy, 1)
    if arguments.memory:
        report_memory()
    titles = ["Table", "Classes", "Tree a class s", "Vector leaves s"]
    titles += [*(f"{peer} s" for peer in arguments.peers), "Prediction", "Final loss ratio", "Final prediction"]
    print(f"| {' | '.join(titles)} |\n| --- |{' ---: |' * (len(titles) - 1)}")
    ratios = []
    for name in arguments.tables:
        split = read_split(name, arguments.rows)
        cells, ratio = compare(split, arguments.peers, arguments.limit)
        ratios.append(ratio)
        size = f"{len(split.X):,} x {split.X.shape[1]}"
        print(f"| {Path(name).stem} {size} | {split.n_classes} | {' | '.join(cells)} |", flush=True)
    if ratios:
        print(f"\nThe final loss ratio is {geometric_mean(ratios):.3f} in the geometric mean.")


if __name__ == "__main__":
    main()
