"""Every built-in objective with labels that suit it, and its total loss written independently in float64."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.objectives import make_objective, scalar
from gpuboost.utils.arrays import to_host

N_ROWS = 60
NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


class Case(NamedTuple):
    params: dict[str, Any]
    y: np.ndarray
    loss: Any  # of margins (n_outputs, n_rows) and weights (n_rows,)
    hessian: float | None = 1.0  # ours over the true one; None if ours is another function
    qid: np.ndarray | None = None
    floor: float = 0.0  # our least Hessian, over the size of the gradient

    @property
    def id(self):
        return "-".join(map(str, self.params.values())) + "-columns" * (self.y.ndim - 1)


def pointwise(name, y, loss, hessian=1.0, **params):
    return Case({"objective": name, **params}, y, lambda m, w: np.nansum(loss(y.T, m) * w), hessian)


def aft_losses(y, margin, noise, scale):
    lower, upper = (y, y) if y.ndim == 1 else y.T
    with np.errstate(all="ignore"):
        low, high, noise = (np.log(lower) - margin) / scale, (np.log(upper) - margin) / scale, NOISES[noise]
        from_above = noise.logsf(low) + np.log(-np.expm1(noise.logsf(high) - noise.logsf(low)))
        from_below = noise.logcdf(high) + np.log(-np.expm1(noise.logcdf(low) - noise.logcdf(high)))
        exact = noise.logpdf(low) - np.log(scale * lower)
        return -np.where(lower == upper, exact, np.where(low > -high, from_above, from_below))


def cox_loss(y, margin, weights):
    at_risk = abs(y) >= abs(y)[:, None]
    return ((np.log(at_risk @ (weights * np.exp(margin))) - margin) * weights)[y > 0].sum()


def ndcg(labels, depth=None):
    gains, discounts = 2.0**labels - 1, 1 / np.log2(np.arange(len(labels)) + 2)
    return gains @ discounts / (np.sort(gains)[::-1][:depth] @ discounts[:depth])


def average_precision(labels):
    return (labels * labels.cumsum() / np.arange(1, len(labels) + 1)).sum() / labels.sum()


def lambda_loss(name, y, qid, frozen):
    """A weighted logistic loss of pairs, whose weights come from really swapping rows in the order of `frozen`."""
    quality = {"rank:ndcg": lambda labels: ndcg(labels, 32), "rank:map": average_precision}.get(name)
    pairs = []
    for query in np.unique(qid):
        rows = np.flatnonzero(qid == query)
        rows, found = rows[np.argsort(-frozen[rows], kind="stable")], []
        for i, j in itertools.combinations(range(len(rows)), 2):
            if i < 32 and y[rows[i]] != y[rows[j]]:
                swapped = y[rows]
                swapped[[i, j]] = swapped[[j, i]]
                change = abs(quality(swapped) - quality(y[rows])) if quality else 1
                better, worse = rows[[i, j] if y[rows[i]] > y[rows[j]] else [j, i]]
                found.append((better, worse, change / (abs(frozen[better] - frozen[worse]) + 0.01)))
        total = sum(2 * weight * special.expit(frozen[worse] - frozen[better]) for better, worse, weight in found)
        pairs += [(better, worse, weight * np.log2(1 + total) / total) for better, worse, weight in found]
    better, worse, weights = map(np.array, zip(*pairs, strict=True))
    return lambda m, w: weights @ np.logaddexp(0, m[0, worse] - m[0, better])


def margins_for(n_outputs, n_rows=N_ROWS):
    return np.random.default_rng(1).uniform(-0.9, 2.5, (n_outputs, n_rows))


def _make_cases():
    rng = np.random.default_rng(0)
    real, positive, counts = rng.normal(1, 3, N_ROWS), rng.lognormal(size=N_ROWS), rng.poisson(1.5, N_ROWS)
    flags, classes, alphas = rng.integers(0, 2, N_ROWS), rng.integers(0, 3, N_ROWS), np.array([[0.9], [0.15], [0.5]])
    known = np.where(rng.random((N_ROWS, 3)) < 0.2, np.nan, 1)
    times = (counts + 1) * rng.choice([-1, 1, 1], N_ROWS)
    bounds = positive[:, None] * rng.choice(np.array([[1, 1], [1, np.inf], [0, 1], [1, 3]]), N_ROWS)
    qid = np.repeat([0, 1, 2, 3], [45, 1, 10, 4])

    def logistic(y, m, positive_weight=1):
        return positive_weight * y * np.logaddexp(0, -m) + (1 - y) * np.logaddexp(0, m)

    def softmax(m, w):
        return -special.log_softmax(m, axis=0)[classes, np.arange(N_ROWS)] @ w

    def pinball(y, m):
        return np.maximum(alphas * (y - m), (1 - alphas) * (m - y))

    def tweedie(y, m):
        return np.exp(0.7 * m) / 0.7 + y * np.exp(-0.3 * m) / 0.3

    def huber(y, m):
        return 0.25 * np.sqrt(1 + ((y - m) / 0.5) ** 2)

    yield pointwise("reg:squarederror", real, lambda y, m: (y - m) ** 2 / 2)
    yield pointwise("reg:squarederror", rng.normal(size=known.shape) * known, lambda y, m: (y - m) ** 2 / 2)
    yield pointwise("reg:absoluteerror", real, lambda y, m: abs(y - m), None)
    yield pointwise("reg:absoluteerror", rng.normal(size=known.shape) * known, lambda y, m: abs(y - m), None)
    yield pointwise("reg:quantileerror", real, pinball, None, quantile_alpha=alphas.ravel().tolist())
    yield pointwise("reg:pseudohubererror", real, huber, None, huber_slope=0.5)
    yield pointwise("reg:squaredlogerror", positive, lambda y, m: (np.log1p(y) - np.log1p(m)) ** 2 / 2, None)
    yield pointwise("count:poisson", counts, lambda y, m: np.exp(m) - y * m, np.exp(0.7))
    yield pointwise("reg:gamma", positive, lambda y, m: y * np.exp(-m) + m)
    yield pointwise("reg:tweedie", positive * flags, tweedie, tweedie_variance_power=1.3)
    yield pointwise("reg:logistic", rng.random(N_ROWS), logistic)
    yield pointwise("binary:logistic", flags, lambda y, m: logistic(y, m, 4), scale_pos_weight=4.0)
    yield pointwise("binary:logistic", rng.integers(0, 2, known.shape) * known, logistic)
    yield pointwise("binary:logitraw", flags, logistic)
    yield Case({"objective": "multi:softprob"}, classes, softmax, floor=1 / 12)
    yield Case({"objective": "multi:softprob", "softmax_hessian": "residual"}, classes, softmax, floor=1)
    yield Case({"objective": "multi:softmax", "softmax_hessian": "doubled"}, classes, softmax, 2)
    yield Case({"objective": "survival:cox"}, times, lambda m, w: cox_loss(times, m[0], w))
    for y, noise in [(positive, "normal"), *((bounds, noise) for noise in NOISES)]:
        params = {"objective": "survival:aft", "aft_loss_distribution": noise, "aft_loss_distribution_scale": 0.7}
        yield Case(params, y, lambda m, w, y=y, noise=noise: aft_losses(y, m[0], noise, 0.7) @ w)
    for name, y in [("rank:pairwise", classes), ("rank:ndcg", counts), ("rank:map", flags)]:
        yield Case({"objective": name}, y, lambda_loss(name, y, qid, margins_for(1)[0]), 2, qid)


CASES = list(_make_cases())


def prepare(params, y, weight=None, qid=None, device="cpu"):
    """The objective, targets, number of outputs and backend, as a fit would make them."""
    objective, backend = make_objective(params), select_backend(device, 1)
    targets = read_targets(len(y), backend, y, weight, qid)
    objective.check_labels(targets)
    return objective, targets, objective.count_outputs(targets, params.get("num_class")), backend


def take_gradients(params, y, margins, weight=None, qid=None, device="cpu"):
    """Gradients and Hessians, each in the shape of `margins`."""
    objective, targets, _, backend = prepare(params, y, weight, qid, device)
    pairs = backend.xp.empty((*margins.shape, 2), np.float32)
    objective.bind(targets, backend)(backend.put(margins), pairs, 0)
    return np.moveaxis(to_host(pairs), -1, 0)


def best_margins(params, y, weight=None, qid=None, device="cpu"):
    objective, targets, n_outputs, backend = prepare(params, y, weight, qid, device)
    return objective.intercept(objective.best_constant(targets, n_outputs, backend), n_outputs)


@scalar
def every_function(y, m):
    r, a = m - y, abs(y)
    first = math.exp(r) + np.expm1(r) + np.log(a) + math.log1p(a) + math.log2(a) + np.log10(a) + math.sqrt(a)
    first += np.tanh(r) + math.sinh(m) + np.cosh(m) + math.erf(r) + math.erfc(y) + special.expit(r) + np.logaddexp(y, m)
    second = np.sign(r) + math.copysign(m, y) + np.clip(r, -1, 2) + np.where(r > 0, y, m) + math.floor(y) + np.ceil(y)
    second += round(y) + int(y) + math.isnan(y) + math.hypot(y, m) + np.square(r) + pow(a, m) + y**5 + min(y, math.inf)
    return first, abs(second)


def rows_for(objective, signal):
    """The arguments of a Dataset, after X, that suit the objective."""
    if objective.startswith("rank"):
        return {"y": signal > 0, "qid": np.arange(len(signal)) // 10}
    if objective.startswith("multi"):
        return {"y": np.digitize(signal, [-1, 1])}
    return {"y": signal > 0 if "logi" in objective else np.exp(signal / 3)}
