"""The models that the prediction benchmark times, and the other engines that run the same trees."""

import dataclasses
import functools
import importlib.util
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bench.tables.synthetic import SHAPES, draw_split
from gpuboost import GPUBoostRegressor

TRAINING_ROWS = 100_000
DEPTHS = 6, 10
PEERS = "XGBoost", "lignum", "oneDAL"

type Predict = Callable[[Any], Any]


def make_rows(n_rows: int, xp: Any = np, n_features: int = 28) -> tuple[Any, Any]:
    """Return float32 rows and their labels, at least enough to fit on."""
    shape = dataclasses.replace(SHAPES["higgs"], rows=max(n_rows, TRAINING_ROWS), features=n_features)
    split = draw_split(shape, xp)
    return split.X, split.y


def fit(X: Any, y: Any, n_trees: int, depth: int, device: str = "cpu") -> GPUBoostRegressor:
    model = GPUBoostRegressor(n_estimators=n_trees, max_depth=depth, learning_rate=10 / n_trees, device=device)
    return model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])


def load_peers(model: GPUBoostRegressor, n_jobs: int) -> dict[str, Predict]:
    """Return the predict function of each of the `PEERS` that is installed and can run the model's trees."""
    exported = model.to_xgboost()
    exported.set_param({"device": model.device, "n_jobs": n_jobs})
    peers: dict[str, Predict] = {"XGBoost": functools.partial(exported.inplace_predict, validate_features=False)}
    if model.device == "cpu" and importlib.util.find_spec("lignum"):
        import lignum

        with tempfile.TemporaryDirectory() as folder:
            exported.save_model(f"{folder}/model.ubj")
            loaded = lignum.load(f"{folder}/model.ubj")
        peers["lignum"] = lambda X: loaded.predict(X, False, n_jobs)
    has_sets = bool(model.booster_.model.forest.sets)  # oneDAL has no splits on categories
    if model.device == "cpu" and not has_sets and importlib.util.find_spec("daal4py"):
        import daal4py.mb

        daal4py.daalinit(n_jobs)
        peers["oneDAL"] = daal4py.mb.convert_model(exported).predict
    return peers


def check_agreement(engines: Iterable[Predict], X: Any, expected: np.ndarray) -> None:
    """Make sure that the engines give the same answers, before their speed is compared."""
    for predict in engines:
        np.testing.assert_allclose(np.ravel(predict(X)), expected, rtol=1e-4, atol=1e-4)


def print_header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{' ---: |' * len(titles)}")


def print_line(*cells: Any) -> None:
    """Print a line of a Markdown table. None stands for a request that an engine does not take."""

    def show(cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:,.{0 if cell >= 100 else 1 if cell >= 1 else 2}f}"
        return "" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell

    print(f"| {' | '.join(map(show, cells))} |", flush=True)
