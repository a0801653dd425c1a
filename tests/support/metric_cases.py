"""Every built-in metric with an objective and labels that suit it, and a way to evaluate one."""

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective
from gpuboost.utils.arrays import to_host

N_ROWS = 700
RNG = np.random.default_rng(0)
REAL, POSITIVE, COUNTS = RNG.normal(1, 3, N_ROWS), RNG.lognormal(size=N_ROWS), RNG.poisson(1.5, N_ROWS)
FLAGS, CLASSES, GRADES = RNG.integers(0, 2, N_ROWS), RNG.choice([0, 1, 1, 2], N_ROWS), RNG.poisson(0.4, N_ROWS)
TAGS, TIMES = RNG.integers(0, 2, (N_ROWS, 3)), POSITIVE * RNG.choice([-1, 1], N_ROWS)
BOUNDS = POSITIVE[:, None] * RNG.choice(np.array([[1, 1], [1, np.inf], [0, 1], [1, 3]]), N_ROWS)
QID = np.sort(np.concatenate([RNG.integers(0, 80, 400), np.full(300, 40)]))
QID = np.unique(QID, return_inverse=True)[1]
WEIGHTS = RNG.lognormal(size=N_ROWS).astype("f4")


def objective(name, **params):
    return {"objective": name, **params}


SQUARED, LOGISTIC, SOFTMAX = objective("reg:squarederror"), objective("binary:logistic"), objective("multi:softprob")
POISSON, GAMMA, RANKING = objective("count:poisson"), objective("reg:gamma"), objective("rank:pairwise")
IN_XGBOOST = [
    *((name, SQUARED, REAL, 1) for name in ("rmse", "mae", "mape")),
    ("rmse", SQUARED, TAGS, 3),
    ("rmse", POISSON, COUNTS, 1),
    ("rmsle", objective("reg:squaredlogerror"), POSITIVE, 1),
    ("mphe", objective("reg:pseudohubererror", huber_slope=2.0), REAL, 1),
    ("quantile", objective("reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.8]), REAL, 3),
    ("poisson-nloglik", POISSON, COUNTS, 1),
    *((name, GAMMA, POSITIVE, 1) for name in ("gamma-nloglik", "gamma-deviance")),
    ("tweedie-nloglik@1.2", objective("reg:tweedie"), COUNTS, 1),
    *((name, LOGISTIC, FLAGS, 1) for name in ("logloss", "error", "error@0.7", "auc", "aucpr")),
    *((name, LOGISTIC, TAGS, 3) for name in ("logloss", "auc", "aucpr")),
    *((name, SOFTMAX, CLASSES, 3) for name in ("mlogloss", "merror", "auc", "aucpr")),
    ("cox-nloglik", objective("survival:cox"), TIMES, 1),
    ("aft-nloglik", objective("survival:aft", aft_loss_distribution_scale=1.3), BOUNDS, 1),
    ("aft-nloglik", objective("survival:aft", aft_loss_distribution="logistic"), BOUNDS, 1),
    (
        "aft-nloglik",
        objective("survival:aft", aft_loss_distribution="extreme", aft_loss_distribution_scale=2),
        BOUNDS,
        1,
    ),
    *((name, RANKING, GRADES, 1) for name in ("ndcg", "ndcg@3", "ndcg@3-")),
    *((name, RANKING, np.minimum(GRADES, 1), 1) for name in ("map", "map@3", "map-")),
]
OTHERS = [(name, POISSON, COUNTS, 1) for name in ("poisson-deviance", "tweedie-deviance@1.2", "pinball@0.3")]


def make_trace(n_outputs):
    """Two rounds, of which the first is full of ties if there is one output. float32 holds every margin."""
    trace = np.random.default_rng(1).uniform(-0.9, 2, (2, n_outputs, N_ROWS)).astype("f4").astype(float)
    if n_outputs == 1:
        trace[0] = np.rint(trace[0] * 4) / 4 + 1 / 8
    return trace


def measure(name, params, y, trace, weight=None, device="cpu", qid=None):
    backend = select_backend(device, 1)
    targets = read_targets(len(y), backend, y, weight, QID if params is RANKING else qid)
    return to_host(make_metric(name, make_objective(params)).bind(targets, backend)(backend.put(trace)))
