"""Whole fits under each objective."""

import functools
import math
import pickle

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostRegressor, train
from gpuboost.objectives import make_objective, scalar
from tests.support.helpers import assert_same_model, make_table
from tests.support.losses import CASES, N_ROWS
from tests.support.metric_cases import measure

X, SIGNAL = make_table(12_000, 4, levels=50)
RNG = np.random.default_rng(1)
POSITIVE, CENSORING = np.exp(0.6 * SIGNAL), RNG.exponential(4, len(X))
QID, HALF = np.arange(len(X)) // 40, len(X) // 2
BOUNDS = np.column_stack([np.minimum(POSITIVE, CENSORING), np.where(POSITIVE < CENSORING, POSITIVE, np.inf)])
EQUAL = {"learning_rate": 0.1, "max_depth": 4, "reg_lambda": 1, "min_child_weight": 1, "subsample": 1, "n_jobs": 1}


def fit(X, y, qid=None, device="cpu", n_estimators=100, **params):
    return train(Dataset(X, y, qid=qid, device=device), device=device, n_estimators=n_estimators, **params)


@scalar
def poisson(y, margin):
    mean = math.exp(margin)
    return mean - y, mean * math.exp(0.7)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "reg:absoluteerror"}, POSITIVE),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.05, 0.5, 0.95]}, POSITIVE * (SIGNAL > 0)),
        ({"objective": "reg:pseudohubererror"}, SIGNAL + RNG.standard_t(2, len(X))),
        ({"objective": "reg:squaredlogerror"}, POSITIVE),
        ({"objective": "count:poisson"}, RNG.poisson(POSITIVE)),
        ({"objective": "reg:gamma"}, POSITIVE),
        ({"objective": "reg:tweedie"}, POSITIVE * RNG.poisson(1, len(X))),
        ({"objective": "reg:logistic"}, POSITIVE / (1 + POSITIVE)),
        ({"objective": "binary:logistic", "scale_pos_weight": 3}, np.column_stack([SIGNAL > 1, X[:, 1] > SIGNAL])),
        ({"objective": "survival:cox"}, np.where(POSITIVE < CENSORING, POSITIVE, -CENSORING)),
        ({"objective": "survival:aft", "aft_loss_distribution": "logistic"}, BOUNDS),
        ({"objective": "rank:pairwise"}, np.digitize(SIGNAL, [0, 1, 2])),
        ({"objective": "rank:ndcg"}, np.digitize(SIGNAL, [0, 1, 2])),
        ({"objective": "rank:map"}, SIGNAL > 1),
    ],
    ids=lambda value: value["objective"] if isinstance(value, dict) else "",
)
def test_held_out_loss_is_within_1_percent_of_xgboosts(params, y):
    xgboost = pytest.importorskip("xgboost")
    objective, seen = make_objective(params), y[:HALF]
    qid = QID[:HALF] if objective.is_ranking else None
    labels = {"label_lower_bound": seen[:, 0], "label_upper_bound": seen[:, 1]} if y is BOUNDS else {"label": seen}
    peer = xgboost.train(EQUAL | params, xgboost.DMatrix(X[:HALF], qid=qid, nthread=1, **labels), 100)

    model = fit(X[:HALF], seen, qid, n_estimators=100, colsample_bynode=1, **EQUAL, **params)

    both = model.predict(X[HALF:], output_margin=True), peer.inplace_predict(X[HALF:], predict_type="margin")
    trace = np.array([margins.reshape(HALF, -1).T for margins in both], float, order="C")
    ours, theirs = measure(objective.default_metric, params, y[HALF:], trace, qid=qid)
    assert ours > 0.99 * theirs if objective.is_ranking else ours < 1.01 * theirs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_a_fit_lowers_its_loss_and_survives_a_file(case, tmp_path):
    rows, path = X[:N_ROWS], tmp_path / "model.json"
    model = fit(rows, case.y, case.qid, n_estimators=20, min_child_weight=0, **case.params)
    model.save_model(path)

    margins = model.predict(rows, output_margin=True).reshape(N_ROWS, -1).T
    start = np.repeat(model.model.forest.intercept[:, None], N_ROWS, axis=1)
    assert case.loss(margins, np.ones(N_ROWS)) < case.loss(start, np.ones(N_ROWS))
    np.testing.assert_array_equal(Booster.load(path).predict(rows), model.predict(rows))


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.2]}, SIGNAL),
        ({"objective": "reg:tweedie"}, np.column_stack([POSITIVE, np.where(SIGNAL > 0, SIGNAL, np.nan)])),
        ({"objective": "rank:map"}, SIGNAL > 1),
        ({"objective": poisson}, POSITIVE),
        ({"objective": lambda y, margin: (margin - y, 1)}, SIGNAL),
    ],
    ids=["quantiles", "columns", "ranking", "scalar", "arrays"],
)
@pytest.mark.sanitized
def test_both_devices_fit_the_same_model(params, y, cuda):
    small = functools.partial(fit, X[:400], y[:400], QID[:400], n_estimators=3, max_depth=3, **params)

    assert_same_model(small(device="cpu"), small(device="cuda"))


def test_quantiles_cover_their_share_of_new_rows():
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.95, 0.05, 0.5], "max_depth": 4}
    model = fit(X[:HALF], POSITIVE[:HALF], n_estimators=200, **params)

    coverage = (POSITIVE[HALF:, None] < model.predict(X[HALF:])).mean(axis=0)

    np.testing.assert_allclose(coverage, [0.95, 0.05, 0.5], atol=0.025)


def test_scaling_y_scales_a_model_of_the_median():
    plain, tiny = (fit(X, SIGNAL * scale, n_estimators=20, objective="reg:absoluteerror") for scale in (1, 2.0**-40))

    np.testing.assert_array_equal(tiny.predict(X), plain.predict(X) * 2.0**-40)


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:pseudohubererror", "reg:squaredlogerror", "reg:gamma"])
@pytest.mark.parametrize("learning_rate", [0.1, 1])
def test_defaults_learn_prices_in_dollars(objective, learning_rate):
    prices = 2e5 * POSITIVE

    predictions = fit(X, prices, objective=objective, learning_rate=learning_rate).predict(X)

    assert abs(predictions - prices).mean() < 0.5 * abs(np.median(prices) - prices).mean()


def test_a_scalar_objective_fits_as_the_built_in_one_does_and_pickles():
    settings = {"n_estimators": 5, "max_depth": 3, "max_delta_step": 0.7}
    built_in = GPUBoostRegressor(objective="count:poisson", **settings).fit(X, POSITIVE)

    custom = pickle.loads(pickle.dumps(GPUBoostRegressor(objective=poisson, **settings).fit(X, POSITIVE)))

    np.testing.assert_allclose(np.exp(custom.predict(X)), built_in.predict(X), rtol=1e-5)


def test_an_objective_that_returns_nan_ends_the_fit():
    with pytest.raises(FloatingPointError):
        fit(X, SIGNAL, objective=lambda y, margin: (margin - y, y * np.nan))
