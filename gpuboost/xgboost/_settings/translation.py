"""Sets up the native engine to compute as XGBoost does: its labels, Hessians, base scores and parallel trees."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.schema import Schema
from gpuboost.data.targets import Targets
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, make_objective
from gpuboost.objectives.base import Score, as_score
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.objectives.ranking import Pairwise
from gpuboost.objectives.solve import bind_slopes
from gpuboost.objectives.survival import AcceleratedFailureTime, Cox
from gpuboost.params import MACHINE_PARAMS, Params
from gpuboost.trees.forest import NODE, Forest
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.row_info import BOUNDS
from gpuboost.xgboost._settings.losses import Hinge, SmoothQuantiles, bounded_tweedie
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error
from gpuboost.xgboost_format.conventions import VERSION
from gpuboost.xgboost_format.links import read_base_score
from gpuboost.xgboost_format.thresholds import narrow

PLAIN_BASE_SCORE = 0.5
VARIANCE_POWERS = {"count:poisson": 1.0, "reg:gamma": 2.0, "reg:tweedie": None}  # Tweedie's is a parameter


def read_fields(matrix: DMatrix, settings: Settings, needs_queries: bool) -> dict[str, Any]:
    """Return a matrix's `y`, `weight`, `qid` and `base_margin`, as a Dataset takes them."""
    info = matrix._info
    queries = matrix._queries()
    names = BOUNDS if settings.objective == "survival:aft" else ("label",)
    if not info.keys() >= set(names):
        raise XGBoostError(f"The labels are missing: the DMatrix has no {' and '.join(names)}.")
    with device_of(y := info[names[0]]):
        if len(names) == 2:  # a lower bound of -inf means the same as one of 0
            xp = namespace(y)
            y = xp.stack([xp.where(y == -np.inf, np.float32(0), y), beside(info[names[1]], y)], axis=1)
    if needs_queries and not settings["ndcg_exp_gain"]:
        y = np.log2(1 + to_host(y).astype(np.float64))  # so that the gain, 2 ** y - 1, is the label
    weight = info.get("weight")
    if weight is not None and queries is not None and len(weight) == len(matrix.get_group()):
        weight = to_host(weight)[queries] / (to_host(weight).mean() if settings.objective.startswith("rank:") else 1)
    elif weight is not None and queries is not None and settings.objective.startswith("rank:"):
        raise XGBoostError(
            f"For ranking, the number of weights must be equal to the number of query groups: "
            f"there are {len(weight)} for {len(matrix.get_group())}."
        )
    if needs_queries and queries is None:
        queries = np.zeros(matrix.num_row(), int)
    return {"y": y, "weight": weight, "qid": queries if needs_queries else None, "base_margin": info.get("base_margin")}


def count_outputs(settings: Settings, matrix: DMatrix | None) -> int:
    """Return the number of outputs of a new model: its classes, its quantiles or its columns of labels."""
    if settings["num_class"] > 1:
        return settings["num_class"]
    if isinstance(objective := settings.native_objective(), Quantiles) and len(objective.settings) > 1:
        return len(objective.settings)
    labels = None if matrix is None else matrix._info.get("label")
    return settings["num_target"] if labels is None or labels.ndim == 1 else labels.shape[1]


def emulate_objective(objective: Objective, settings: Settings) -> Objective:
    """Give a native objective XGBoost's Hessian, and the parameters that gpuboost itself does not offer for it."""
    if isinstance(objective, Pairwise):
        count = settings["lambdarank_num_pair_per_sample"]
        return dataclasses.replace(
            objective,
            settings=(count,),
            n_draws=count if settings.draws_pairs else 0,
            seed=settings["random_state"] % 2**63,
            normalises=bool(settings["lambdarank_normalization"]),
            weighs_distance=bool(settings["lambdarank_score_normalization"]),
        )
    if type(objective) is Quantiles:
        return SmoothQuantiles(**vars(objective))
    if objective.name in VARIANCE_POWERS:
        power = VARIANCE_POWERS[objective.name] or objective.settings[0]
        return dataclasses.replace(objective, derivatives=bounded_tweedie, settings=(power,))
    return objective


def estimate_base_score(objective: Objective, data: Dataset, n_outputs: int, backend: Backend) -> Score:
    """Return the base score that XGBoost would estimate from the labels."""
    targets = data.targets.on(backend)
    if isinstance(objective, AcceleratedFailureTime):
        return PLAIN_BASE_SCORE
    if isinstance(objective, Cox | Hinge):
        gradients, hessians, _ = bind_slopes(objective, targets, n_outputs, backend)(np.zeros(n_outputs))
        scores = backend.put(-gradients / np.maximum(hessians, 1e-16))[None]  # one Newton step from 0
        objective.transform(scores, backend)
        return as_score(to_host(scores)[0].tolist())
    return objective.best_constant(targets, n_outputs, backend)


def blank_model(
    settings: Settings, n_features: int, categorical: list[int], n_outputs: int, estimate: Score = PLAIN_BASE_SCORE
) -> Model:
    """Return a model with no trees. It starts from `estimate` unless the settings have a base score."""
    forest = Forest(np.empty(0, NODE), np.zeros(1, np.int64), np.zeros(n_outputs))
    params = {name: value for name, value in vars(Params()).items() if name not in MACHINE_PARAMS}
    params["learning_rate"] = settings["learning_rate"] or 1.0  # a file holds the splits' values without it
    categories: list[Any] = [None] * n_features
    for feature in categorical:
        categories[feature] = np.empty(0)
    base_score = estimate if settings["base_score"] is None else settings["base_score"]
    return restate(Model(forest, params, [], Schema(None, categories)), settings, base_score)


def restate(model: Model, settings: Settings, base_score: Score) -> Model:
    """Return the model with the settings' objective and that base score."""
    params = model.params | settings.objective_params()
    n_outputs = model.forest.n_outputs
    make_objective(params).intercept(base_score, n_outputs)  # refuses one that the link does not take
    # As it will be read from a file, so that saving changes no prediction.
    params["base_score"], intercept = read_base_score(str(base_score), settings.objective, n_outputs, VERSION)
    return dataclasses.replace(model, params=params, forest=in_float32(model.forest, intercept))


def with_settings(model: Model, settings: Settings, has_new_base_score: bool) -> Model:
    """Return a trained model with the objective and any new base score of the settings."""
    if not has_new_base_score and settings.objective_params().items() <= model.params.items():
        return model
    with as_xgboost_error():
        return restate(model, settings, settings["base_score"] if has_new_base_score else model.params["base_score"])


def in_float32(forest: Forest, intercept: np.ndarray | None = None) -> Forest:
    """Round trees as XGBoost holds and adds them, so that saving a model changes no prediction and no later round."""
    nodes = forest.nodes.copy()
    intercept = forest.intercept if intercept is None else intercept
    for name in ("value", "gain", "cover"):
        nodes[name] = narrow(nodes[name])
    vectors = None if forest.leaf_vectors is None else narrow(forest.leaf_vectors).astype(np.float64)
    return Forest(nodes, forest.offsets, narrow(intercept).astype(np.float64), forest.sets, True, vectors)


@dataclasses.dataclass(frozen=True)
class ParallelTrees(Objective):
    """Implements `num_parallel_tree`: that many native rounds all use the gradients of the first."""

    inner: Objective = dataclasses.field(kw_only=True)
    n_parallel: int = 1

    follows_margins = False

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        write_inner = self.inner.bind(targets, backend)
        kept = list[Array]()

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            if round_index % self.n_parallel == 0:
                write_inner(margins, grad_hess, round_index)
                kept[:] = [grad_hess.copy()]
            else:
                grad_hess[...] = kept[0]

        return write_gradients
