"""Times conversion to and from XGBoost's format, on 2,000 full trees of depth 10."""

import argparse
import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.clock import cpu_clock, timed
from gpuboost import Booster, Dataset, train
from gpuboost.trees.forest import NODE, Forest

N_TREES, N_SPLITS, N_FEATURES = 2000, 2**10 - 1, 50


def make_booster() -> Booster:
    """Build a model of full trees with random splits and values, which is quicker than fitting one."""
    rng, index = np.random.default_rng(0), np.tile(np.arange(2 * N_SPLITS + 1), N_TREES)
    nodes, is_split = np.zeros(len(index), NODE), index < N_SPLITS
    nodes["feature"] = np.where(is_split, rng.integers(0, N_FEATURES, len(nodes)), -1)
    nodes["left"], nodes["set"] = np.where(is_split, 2 * index + 1, -1), -1
    nodes["threshold"] = is_split * rng.choice(rng.normal(size=255), len(nodes))
    nodes["value"], nodes["gain"] = rng.normal(size=len(nodes)), is_split * rng.random(len(nodes))
    nodes["cover"] = 1e6 / 2 ** np.floor(np.log2(index + 1))
    forest = Forest(nodes, np.arange(N_TREES + 1) * (2 * N_SPLITS + 1), np.zeros(1))
    blank = train(Dataset(np.eye(N_FEATURES), np.arange(N_FEATURES)), n_estimators=0).model
    return Booster(dataclasses.replace(blank, forest=forest))


def report(name: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """Print the CPU time of a call, and return its result."""
    result, seconds = timed(cpu_clock, call, *arguments)
    print(f"{name}: {seconds:.1f} s")
    return result


def main() -> None:
    argparse.ArgumentParser("python -m bench.conversion", description=__doc__).parse_args()
    booster = make_booster()
    report("from_xgboost", Booster.from_xgboost, report("to_xgboost", booster.to_xgboost))
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, "model.ubj"), Path(folder, "model.json")):
            report(f"save_xgboost {path.suffix}", booster.save_xgboost, path)
            report(f"from_xgboost {path.suffix}", Booster.from_xgboost, path)


if __name__ == "__main__":
    main()
