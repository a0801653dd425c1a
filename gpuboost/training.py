"""Boosting: settle the parameters, say what a round is, and run the rounds in batches."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.arrays import device_of
from gpuboost.backends import select_backend
from gpuboost.backends.job import Job
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.tables import MAX_ROWS
from gpuboost.formulas.tree_rules import PENALTIES
from gpuboost.hashing import random_bits
from gpuboost.model.booster import Booster
from gpuboost.model.file import Model
from gpuboost.model.forest import assemble
from gpuboost.objectives import OBJECTIVES
from gpuboost.params import MACHINE_PARAMS, Params, check_params, describe_params

BATCH_NODES = 1 << 18  # room for finished trees on the device
BATCH_ROUNDS = 256
DIVERGED = "The fit diverged: {} overflowed. Lower learning_rate, raise reg_lambda or move base_score nearer to y."


def train(data: Dataset, **params: Any) -> Booster:
    """Fit a model to a `Dataset`. A parameter that is None or left out is unset."""
    if not isinstance(data, Dataset):
        raise TypeError(f"train needs a Dataset, not {type(data).__name__}. Pass Dataset(X, y).")
    given = data.params | check_params(params)
    with device_of(data.targets.labels):
        settled = _settle(given, data)
    backend = select_backend(settled.device, settled.n_jobs, near=data.bins.columns)
    with backend.active():
        job = _make_job(data, settled, backend)
        batches = _grow(backend, job, settled) if settled.n_estimators else []
    forest = assemble(batches, data.bins.thresholds, job.intercept)
    if not forest.is_finite:
        raise FloatingPointError(DIVERGED.format("a leaf value"))
    recorded = {name: value for name, value in dataclasses.asdict(settled).items() if name not in MACHINE_PARAMS}
    model = Model(
        forest, recorded, [name for name in recorded if name not in given], data.n_features, data.feature_names
    )
    return Booster(model, backend.name, settled.n_jobs)


train.__doc__ = f"{train.__doc__}\n{describe_params()}"


def _settle(given: dict[str, Any], data: Dataset) -> Params:
    """Check the parameters against the data, and choose the unset ones that depend on it."""
    if given.get("max_bin", data.max_bin) != data.max_bin:
        raise ValueError(f"The Dataset was binned with max_bin={data.max_bin}. Pass max_bin to Dataset instead.")
    # Weights that sum to 1 would otherwise leave every leaf too light to exist.
    light = min(data.targets.mean_weight, 1.0)
    params = dataclasses.replace(Params(reg_lambda=light, min_child_weight=light), **given)
    objective = OBJECTIVES[params.objective]
    objective.check_labels(data.targets)
    n_outputs = objective.count_outputs(data.targets, params.num_class)
    if n_outputs * data.n_rows > MAX_ROWS:
        raise ValueError(f"Rows times classes is {n_outputs * data.n_rows}; the limit is {MAX_ROWS}.")
    if params.base_score is None:
        params = dataclasses.replace(params, base_score=objective.best_constant(data.targets, n_outputs))
    return dataclasses.replace(params, num_class=n_outputs if objective.is_softmax else None)


def _make_job(data: Dataset, params: Params, backend: Backend) -> Job:
    assert params.base_score is not None
    objective, targets = OBJECTIVES[params.objective], data.targets
    n_trees = params.num_class or 1
    penalties = vars(params) | {"weight_scale": targets.weight_scale}
    if not targets.weights_are_counts:  # a child that weighs just the minimum must pass, however its rows round
        penalties["min_child_weight"] *= 1 - 2**-18
    job = Job(
        columns=backend.put(data.bins.columns),
        labels=backend.put(targets.labels),
        weights=None if targets.weights is None else backend.put(targets.weights),
        bin_counts=data.bins.counts,
        has_missing=data.bins.has_missing,
        objective=objective,
        intercept=objective.intercept(params.base_score, n_trees),
        penalties=np.array([tuple(penalties[name] for name in PENALTIES.names or ())], PENALTIES),
        max_depth=params.max_depth,
        n_tiled=_count_drawn(params, data.n_features) if n_trees == 1 else data.n_features,
        batch_rounds=1,
    )
    # Python, and so Ctrl-C, gets its turn between batches.
    cells = (job.n_rows * job.n_trees * job.max_depth + 256 * job.round_nodes) * max(job.n_tiled, 16)
    rounds = min(backend.batch_cells // cells, BATCH_NODES // job.round_nodes, BATCH_ROUNDS, params.n_estimators)
    return dataclasses.replace(job, batch_rounds=max(rounds, 1))


def _grow(backend: Backend, job: Job, params: Params) -> list[tuple[np.ndarray, np.ndarray]]:
    try:
        grower = backend.grower(job)
    except MemoryError as error:
        raise MemoryError(
            f"No room on {backend.name} for {job.n_rows} rows and up to {job.round_nodes} nodes a round. "
            f"Lower max_depth, or use fewer rows or classes. {error}"
        ) from error

    def one_round() -> None:
        grower.gradients()
        for level in range(job.max_depth):
            grower.search(level)
            grower.select(level)
            grower.partition(level)

    grower.record(one_round)
    batches = []
    for first in range(0, params.n_estimators, job.batch_rounds):
        rounds = np.arange(first, min(first + job.batch_rounds, params.n_estimators))
        nodes, roots, diverged = grower.run(*_draw_features(job, params, rounds))
        if diverged:
            raise FloatingPointError(DIVERGED.format("a gradient"))
        batches.append((nodes, roots))
    return batches


def _count_drawn(params: Params, n_features: int) -> int:
    return max(int(params.colsample_bytree * n_features + 1e-9), 1)  # 0.29 * 100 is just under 29


def _draw_features(job: Job, params: Params, rounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The arguments of `Grower.run`. One tree gets tiles of its own features; several share tiles of all."""
    features = np.arange(job.n_features, dtype=np.int32)
    tiled = np.tile(features, (len(rounds), 1))
    allowed = np.ones((len(rounds), job.n_trees, job.n_tiled), bool)
    n_drawn = _count_drawn(params, job.n_features)
    if n_drawn < job.n_features:
        trees = np.arange(job.n_trees)
        lots = random_bits(params.random_state, rounds[:, None, None], trees[:, None], features)
        drawn = lots <= np.partition(lots, n_drawn - 1)[..., n_drawn - 1 : n_drawn]  # a tree's lots all differ
        if job.n_trees == 1:
            tiled = tiled[drawn[:, 0]].reshape(len(rounds), n_drawn)
        else:
            allowed = drawn
    return tiled, allowed
