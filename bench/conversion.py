"""Times saving and loading full trees of depth 10: XGBoost's files beside XGBoost, and gpuboost's own."""

import argparse
import dataclasses
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from bench.clock import cpu_clock, timed
from gpuboost import Booster, Dataset, train
from gpuboost.trees.forest import NODE, Forest
from gpuboost.utils.rounding import edges_of

N_SPLITS, N_FEATURES, REPEATS = 2**10 - 1, 50, 2


def make_booster(n_trees: int) -> Booster:
    """Build a model of full trees with random splits and values, which is quicker than fitting one."""
    rng, index = np.random.default_rng(0), np.tile(np.arange(2 * N_SPLITS + 1), n_trees)
    nodes, is_split = np.zeros(len(index), NODE), index < N_SPLITS
    nodes["feature"] = np.where(is_split, rng.integers(0, N_FEATURES, len(nodes)), -1)
    nodes["left"], nodes["set"] = np.where(is_split, 2 * index + 1, -1), -1
    nodes["threshold"] = is_split * rng.choice(edges_of(rng.normal(size=255).astype(np.float32)), len(nodes))
    nodes["value"], nodes["gain"] = rng.normal(size=len(nodes)), is_split * rng.random(len(nodes))
    nodes["cover"] = 1e6 / 2 ** np.floor(np.log2(index + 1))
    forest = Forest(nodes, np.arange(n_trees + 1) * (2 * N_SPLITS + 1), np.zeros(1))
    blank = train(Dataset(np.eye(N_FEATURES), np.arange(N_FEATURES)), n_estimators=0).model
    return Booster(dataclasses.replace(blank, forest=forest, params=blank.params | {"n_estimators": n_trees}))


def report(name: str, ours: Callable[[], Any], theirs: Callable[[], Any] | None = None) -> None:
    """Print the best CPU time of a call, and its speed beside XGBoost's, which runs in alternation."""
    calls = [ours, theirs] if theirs else [ours]
    own, *other = np.min([[timed(cpu_clock, call)[1] for call in calls] for _ in range(REPEATS)], axis=0)
    print(f"{name}: {own:.2f} s", *(f"{seconds / own:.1f}x" for seconds in other), sep=", ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.conversion", description=__doc__)
    parser.add_argument("--trees", type=int, default=2000)
    booster = make_booster(parser.parse_args().trees)
    xgboost.set_config(nthread=1)
    peer = booster.to_xgboost()
    report("to_xgboost", booster.to_xgboost)
    report("from_xgboost", partial(Booster.from_xgboost, peer))
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".ubj", ".json"):
            ours, theirs = (Path(folder, name + suffix) for name in ("ours", "theirs"))
            report(f"save_xgboost {suffix}", partial(booster.save_xgboost, ours), partial(peer.save_model, theirs))
            report(
                f"from_xgboost {suffix}",
                partial(Booster.from_xgboost, theirs),
                partial(xgboost.Booster, model_file=theirs),
            )
        for path in (Path(folder, "model.gpuboost"), Path(folder, "model.json")):
            report(f"save_model {path.suffix}", partial(booster.save_model, path))
            report(f"load {path.suffix}", partial(Booster.load, path))


if __name__ == "__main__":
    main()
