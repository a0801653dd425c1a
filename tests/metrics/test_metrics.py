"""Each metric against XGBoost or scikit-learn, and on both devices."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.metrics import METRICS, make_metric
from gpuboost.objectives import OBJECTIVES, make_objective
from gpuboost.utils.arrays import to_host
from tests.support.losses import cox_loss
from tests.support.metric_cases import (
    BOUNDS,
    CLASSES,
    COUNTS,
    FLAGS,
    GRADES,
    IN_XGBOOST,
    LOGISTIC,
    N_ROWS,
    OTHERS,
    POISSON,
    QID,
    RANKING,
    REAL,
    SOFTMAX,
    SQUARED,
    TAGS,
    TIMES,
    WEIGHTS,
    make_trace,
    measure,
    objective,
)


def cases(table):
    ids = [f"{name}-{params['objective']}-{n_outputs}" for name, params, _, n_outputs in table]
    return pytest.mark.parametrize(("name", "params", "y", "n_outputs"), table, ids=ids)


def test_every_metric_and_every_default_metric_is_covered():
    assert {name.split("@")[0].rstrip("-") for name, *_ in IN_XGBOOST + OTHERS} == set(METRICS)
    for loss in OBJECTIVES.values():
        assert make_metric(loss.default_metric, loss).higher_is_better == loss.is_ranking


@pytest.mark.parametrize("is_weighted", [False, True], ids=["plain", "weighted"])
@cases(IN_XGBOOST)
def test_values_are_xgboosts(name, params, y, n_outputs, is_weighted):
    xgboost = pytest.importorskip("xgboost")
    # XGBoost leaves the weights out of Cox's loss, and of the NDCG of a query with no relevant row.
    is_weighted = is_weighted and name not in ("cox-nloglik", "ndcg", "ndcg@3")
    weight = WEIGHTS[: QID[-1] + 1 if params is RANKING else None] if is_weighted else None
    trace = np.sort(make_trace(3), axis=1) if name == "quantile" else make_trace(n_outputs)
    labels = {"label_lower_bound": y[:, 0], "label_upper_bound": y[:, 1]} if y is BOUNDS else {"label": y}
    settings = params | {"eval_metric": name, "nthread": 1} | ({"num_class": 3} if params is SOFTMAX else {})
    if name.removesuffix("-") in ("ndcg", "map"):  # since 3.5 XGBoost has no cutoff unless asked
        settings["eval_metric"] = name.replace("ndcg", "ndcg@32").replace("map", "map@32")

    def theirs(margins, labels=labels):
        if name.startswith("auc") and labels["label"] is TAGS:  # XGBoost 3.2 takes one label at a time
            return np.mean([theirs(own, {"label": tags}) for own, tags in zip(margins, TAGS.T, strict=True)])
        qid = QID if params is RANKING else None
        data = xgboost.DMatrix(np.zeros((N_ROWS, 1)), weight=weight, qid=qid, base_margin=margins.T.copy(), **labels)
        booster = xgboost.Booster(settings | {"eta": 0}, [data])
        booster.update(data, 0)  # XGBoost 3.5 evaluates only fitted models
        return float(booster.eval(data).split(":")[-1])

    np.testing.assert_allclose(measure(name, params, y, trace, weight), list(map(theirs, trace)), rtol=5e-6)


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("poisson-deviance", sk.mean_poisson_deviance, {}),
        ("tweedie-deviance@1.2", sk.mean_tweedie_deviance, {"power": 1.2}),
        ("tweedie-deviance", sk.mean_tweedie_deviance, {"power": 1.5}),
        ("pinball@0.3", sk.mean_pinball_loss, {"alpha": 0.3}),
    ],
)
def test_other_values_are_scikit_learns(name, reference, options):
    trace = make_trace(1)

    expected = [
        reference(COUNTS, np.exp(margins[0]), sample_weight=WEIGHTS.astype(float), **options) for margins in trace
    ]
    np.testing.assert_allclose(measure(name, POISSON, COUNTS, trace, WEIGHTS), expected, rtol=1e-12)


def test_cox_weighs_events_and_risk_sets():
    trace, weights = make_trace(1), WEIGHTS.astype(float) * 1024

    expected = [cox_loss(np.rint(TIMES), margins[0], weights) / weights[np.rint(TIMES) > 0].sum() for margins in trace]
    np.testing.assert_allclose(
        measure("cox-nloglik", objective("survival:cox"), np.rint(TIMES), trace, weights), expected
    )


def test_unknown_labels_are_skipped():
    trace, known = make_trace(3), np.random.default_rng(2).random(TAGS.shape) < 0.7
    y, shares = np.where(known, TAGS, np.nan), special.expit(trace[0].T)
    weights = np.repeat(WEIGHTS[:, None], 3, axis=1).astype(float)

    values = [measure(name, LOGISTIC, y, trace, WEIGHTS)[0] for name in ("logloss", "auc")]

    columns = zip(TAGS.T, shares.T, (known * weights).T, strict=True)
    area = np.mean([sk.roc_auc_score(tags, share, sample_weight=weight) for tags, share, weight in columns])
    np.testing.assert_allclose(values, [sk.log_loss(TAGS[known], shares[known], sample_weight=weights[known]), area])


def test_rows_on_another_gpu_are_fetched(emulated):
    here, there, trace = select_backend("cuda:0", 1), select_backend("cuda:1", 1), make_trace(3)
    with there.active():
        targets = read_targets(N_ROWS, there, TAGS, WEIGHTS)
    logistic = make_objective(LOGISTIC)

    areas = to_host(make_metric("auc", logistic).bind(targets, here)(here.put(trace)))

    np.testing.assert_array_equal(areas, measure("auc", LOGISTIC, TAGS, trace, WEIGHTS))
    np.testing.assert_allclose(logistic.best_constant(targets, 3, here), np.average(TAGS, 0, WEIGHTS.astype(float)))


def test_a_confident_mistake_costs_its_whole_margin():
    assert measure("logloss", LOGISTIC, [0, 1], np.array([[[500.0, 500.0]]])) == 250
    assert measure("mlogloss", SOFTMAX, [0, 1], np.array([[[0.0, 0.0], [500.0, 500.0]]])) == pytest.approx(250)


@cases(IN_XGBOOST + OTHERS)
@pytest.mark.sanitized
def test_both_devices_give_the_same_bits_and_leave_the_margins_alone(name, params, y, n_outputs, cuda):
    trace = make_trace(n_outputs)

    for weight in (None, WEIGHTS):
        on_cpu, on_gpu = (measure(name, params, y, trace, weight, device) for device in ("cpu", "cuda"))
        assert on_cpu.tobytes() == on_gpu.tobytes()
    np.testing.assert_array_equal(trace, make_trace(n_outputs))


@pytest.mark.parametrize(
    ("name", "params", "y", "cause"),
    [
        ("rsme", SQUARED, REAL, "unknown.*'rmse'"),
        ("logloss", SOFTMAX, CLASSES, "does not suit.*'mlogloss'"),
        ("mlogloss", LOGISTIC, FLAGS, "does not suit.*'logloss'"),
        ("rmse@2", SQUARED, REAL, "takes nothing"),
        ("ndcg@0", RANKING, GRADES, "whole number above 0"),
        ("error@high", LOGISTIC, FLAGS, "below 1"),
        ("ndcg", SQUARED, GRADES, "needs qid"),
        ("map", RANKING, GRADES, "0 or 1"),
        ("auc", LOGISTIC, FLAGS * 0, "only one class"),
        ("auc", SQUARED, REAL, "0 or 1"),
        ("mape", SQUARED, COUNTS, "other than 0"),
        ("gamma-deviance", POISSON, COUNTS, "above 0"),
        ("mlogloss", SOFTMAX, CLASSES, "label 2, but the model has 1"),
        ("rmse", SQUARED, TAGS, "3 output"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_metric_that_does_not_fit_says_why(name, params, y, cause):
    with pytest.raises(ValueError, match=cause):
        measure(name, params, y, make_trace(1))
