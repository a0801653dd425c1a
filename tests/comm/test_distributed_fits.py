"""What workers agree on. Each test compares their model's file with that of one process."""

import numpy as np
import pytest
import scipy.sparse

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, scalar
from gpuboost.backends import select_backend
from gpuboost.comm.row_layout import LOCAL, ClusterLayout, IdleWorkersError
from gpuboost.data.cluster_reductions import global_accumulate_queries, global_sum_lines
from gpuboost.data.reductions import sum_lines
from tests.support.helpers import make_table
from tests.support.partitioned_fits import assert_shared_fit_is_the_same, deal, fit_shared, make_frame
from tests.support.thread_workers import run_workers

pytest.importorskip("distributed")
pytest.importorskip("pandas")

N_ROWS = 1500
RNG = np.random.default_rng(0)
X, SIGNAL = make_table(N_ROWS, 5, missing=0.1)
CLASSES = np.digitize(SIGNAL, [-0.7, 0.7])
WEIGHTS = RNG.lognormal(size=N_ROWS) * (RNG.random(N_ROWS) > 0.1)
QID = np.arange(N_ROWS) // 100 * 1000 + RNG.integers(0, 4, N_ROWS)  # the rows of a query are not together
SHORT = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1, "device": "cpu"}
ONE_WORKER = [0, 400], [1]


def first(rows, n_rows=400):
    return tuple(None if field is None else field[:n_rows] for field in rows)


@pytest.mark.parametrize(("n_values", "n_workers"), [(1, 3), (64, 2), (129, 5), (9000, 1), (150_001, 3)])
def test_sums_and_running_sums_have_the_bits_of_one_process(n_values, n_workers):
    rng, backend = np.random.default_rng(n_values), select_backend("cpu", 1)
    values, (bounds, owners) = rng.lognormal(0, 5, (2, n_values)), deal(n_values, n_workers, rng)
    starts, running = np.union1d(bounds[:-1], rng.integers(0, n_values, 50)), values.copy()
    earlier = global_accumulate_queries(running, starts, backend, LOCAL)

    def work(comm):
        row_layout = ClusterLayout(comm, np.array(owners), np.diff(bounds))
        ids = row_layout.ids(row_layout.rows_per_worker[comm.rank], np)
        own = values.take(ids, axis=1)
        np.testing.assert_array_equal(global_sum_lines(own, backend, row_layout), sum_lines(values, backend))
        if row_layout.rows_per_worker.all():
            found = global_accumulate_queries(own, row_layout.find(starts), backend, row_layout)
            np.testing.assert_array_equal(found, earlier[:, np.isin(starts, ids)])
            np.testing.assert_array_equal(own, running[:, ids])

    run_workers(n_workers, work)


@pytest.mark.parametrize("weight", [None, WEIGHTS, np.ceil(WEIGHTS)], ids=["plain", "weights", "counts"])
@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"subsample": 0.6, "colsample_bynode": 0.5, "eval_metric": ["mae", "mape", "rmse"]}, SIGNAL),
        ({"subsample": 0.5, "sampling_method": "gradient_based", "min_samples_leaf": 90}, SIGNAL + 1e9),
        ({"objective": "reg:absoluteerror"}, SIGNAL.round()),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5]}, SIGNAL),
        ({"objective": "reg:pseudohubererror"}, SIGNAL),
        ({"objective": "reg:squaredlogerror"}, np.exp(SIGNAL)),
        ({"objective": "count:poisson"}, CLASSES),
        ({"objective": "survival:aft"}, np.exp(np.c_[SIGNAL, np.where(X[:, 1] > 0, np.inf, SIGNAL)])),
        ({}, np.c_[SIGNAL, np.where(np.arange(N_ROWS) < 200, -SIGNAL, np.nan)]),
    ],
)
def test_regression_objectives(params, y, weight):
    rows = X, y, weight

    assert_shared_fit_is_the_same(GPUBoostRegressor(**SHORT | params), rows, [rows])


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weights"])
@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"eval_metric": ["auc", "aucpr", "error", "logloss"], "scale_pos_weight": 3}, SIGNAL > 0),
        ({"eval_metric": ["auc", "merror", "mlogloss"], "class_weight": "balanced"}, np.array(list("cab"))[CLASSES]),
        ({"eval_metric": "auc"}, np.c_[SIGNAL > 0, CLASSES == 1]),
    ],
)
def test_classification_with_an_evaluation_set_that_most_workers_lack(params, y, weight):
    rows, layout = (X, y, weight), deal(N_ROWS, 3, np.random.default_rng(1))

    assert_shared_fit_is_the_same(
        GPUBoostClassifier(**SHORT | params), rows, [first(rows), rows], layouts=[layout, ONE_WORKER]
    )


def test_each_worker_may_see_only_one_class():
    order = np.argsort(CLASSES, kind="stable")
    layout = [0, *np.cumsum(np.bincount(CLASSES))], [2, 0, 1]
    estimator = GPUBoostClassifier(**SHORT, early_stopping_rounds=2, eval_metric="auc")

    assert_shared_fit_is_the_same(estimator, (X[order], CLASSES[order]), layouts=[layout])


@pytest.mark.filterwarnings("ignore:The eval_set")
def test_an_evaluation_class_that_training_lacks_may_fill_a_worker():
    y, layout = np.where(np.arange(400) < 100, 7, CLASSES[:400]), ([0, 100, 400], [0, 1])
    layouts = [([0, 700, N_ROWS], [0, 1]), layout]

    assert_shared_fit_is_the_same(
        GPUBoostClassifier(**SHORT), (X, CLASSES), [(X[:400], y)], n_workers=2, layouts=layouts
    )


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weights"])
@pytest.mark.parametrize("objective", ["rank:pairwise", "rank:ndcg", "rank:map"])
def test_ranking(objective, weight):
    rows, layout = (X, SIGNAL > 0.5, weight, QID), ([0, 300, 400, 400, 1100, N_ROWS], [1, 0, 2, 2, 1])
    estimator = GPUBoostRanker(**SHORT, objective=objective, eval_metric=["map", "ndcg@5-"], subsample=0.8)

    assert_shared_fit_is_the_same(estimator, rows, [first(rows), rows], layouts=[layout, ONE_WORKER])


@pytest.mark.parametrize("max_bin", [16, 256, 1000, None])
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weights"])
def test_bins_from_a_sample_and_from_rare_values(max_bin, weight, monkeypatch):
    monkeypatch.setattr("gpuboost.data.binning.cuts.SAMPLE_ROWS", 300)
    monkeypatch.setattr("gpuboost.data.binning.cuts.SAMPLED_PER_BIN", 1)
    by_place = np.arange(N_ROWS) // 5  # each worker sees few of these values, and all together too many
    table = np.c_[X, by_place, by_place // 2, np.where(by_place == 7, np.nan, by_place // 100)]

    estimator = GPUBoostRegressor(**SHORT | {"max_bin": max_bin, "max_depth": 6})
    assert_shared_fit_is_the_same(estimator, (table, SIGNAL + np.sin(by_place / 9) + 9 * (by_place == 7), weight))


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weights"])
@pytest.mark.parametrize("kind", [GPUBoostRegressor, GPUBoostClassifier])
def test_categories_that_differ_between_workers(kind, weight):
    frame, y = make_frame()
    y = y if kind is GPUBoostRegressor else np.digitize(y, [0, 2])
    held = frame[::-1][:400].iloc[:, ::-1].replace("t3", "unseen"), y[::-1][:400]

    estimator = kind(**SHORT, categorical_features=["code"])
    model = assert_shared_fit_is_the_same(estimator, (frame, y, weight), [held]).model

    assert (model.forest.nodes["set"] >= 0).any()


def test_sparse_columns_that_are_dense_on_some_workers():
    shares = np.where(np.arange(N_ROWS)[:, None] < 100, [1, 0.03, 0.5, 0, 0.5], [0.04, 0.03, 0.5, 0, 0])
    table = scipy.sparse.csr_array(np.where(np.random.default_rng(3).random(X.shape) < shares, X, 0))
    estimator = GPUBoostRegressor(**SHORT, early_stopping_rounds=2)

    assert_shared_fit_is_the_same(estimator, (table, SIGNAL, WEIGHTS), [(table[:400], SIGNAL[:400])])
    assert_shared_fit_is_the_same(estimator, (table, SIGNAL))


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (GPUBoostRegressor(), (X, SIGNAL)),
        (GPUBoostClassifier(learning_rate=0.5), (make_frame()[0], CLASSES, WEIGHTS)),
        (GPUBoostRanker(learning_rate=0.5), (X, CLASSES, None, QID)),
    ],
)
def test_defaults_are_searched_on_the_same_held_out_rows(estimator, rows, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.MAX_SEARCHED_ROWS", 1200)
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 400)

    booster = assert_shared_fit_is_the_same(estimator.set_params(n_jobs=1, device="cpu"), rows, n_workers=2)

    assert booster.params["subsample"] < 1


def test_a_continued_model():
    frame, y = make_frame()
    estimator = GPUBoostRegressor(**SHORT, subsample=0.7)
    earlier = estimator.fit(frame[:900], y[:900], eval_set=[(frame[:400], y[:400])]).booster_

    booster = assert_shared_fit_is_the_same(estimator, (frame, y, WEIGHTS), [(frame[:400], y[:400])], earlier)

    assert len(booster.evals_result()["validation_0"]["rmse"]) == 8


def test_custom_functions_of_arrays_see_all_rows():
    def centred(labels, margins):
        return margins - labels + labels.mean(), np.ones(len(labels))

    def median_error(labels, margins):
        return np.median(abs(labels - margins))

    @scalar
    def cubed_error(label, margin):
        return abs(label - margin) ** 3

    estimator = GPUBoostRegressor(**SHORT, objective=centred, eval_metric=[median_error, cubed_error])
    rows = X, SIGNAL, WEIGHTS, None, np.nan_to_num(X[:, 1])

    assert_shared_fit_is_the_same(estimator, rows, [first(rows)])


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (GPUBoostClassifier(eval_metric="auc", categorical_features=[4]), (np.c_[X[:, :4], QID % 7], CLASSES, WEIGHTS)),
        (GPUBoostRegressor(objective="reg:absoluteerror", max_bin=300), (X, SIGNAL, WEIGHTS)),
        (GPUBoostRanker(objective="rank:map"), (X, SIGNAL > 0, WEIGHTS, QID)),
    ],
)
def test_partitions_on_a_gpu_give_the_model_of_one_cpu(cuda, estimator, rows, monkeypatch):
    monkeypatch.setattr("gpuboost.data.cluster_reductions.JOINED_VALUES", 100)
    estimator.set_params(**SHORT | {"n_estimators": 2, "early_stopping_rounds": 2, "device": "cuda"})
    layouts = [([0, 300, 300, 900, N_ROWS], [1, 1, 0, 1]), ONE_WORKER]

    for eval_sets in ([first(rows)], []):
        assert_shared_fit_is_the_same(estimator, rows, eval_sets, n_workers=2, layouts=layouts, put=cuda.asarray)


def test_a_worker_whose_rows_all_weigh_nothing_is_named():
    layout = [0, 100, 700, N_ROWS], [1, 0, 2]

    with pytest.raises(IdleWorkersError, match=r"\[1\]"):
        fit_shared(GPUBoostRegressor(**SHORT), (X, SIGNAL, np.arange(N_ROWS) >= 100), layouts=[layout])


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (GPUBoostRegressor(objective="survival:cox"), (X, np.exp(SIGNAL)), "survival:cox cannot be distributed"),
        (GPUBoostRanker(), (X, CLASSES, None, np.arange(N_ROWS) // 400), "qid 1 is in partitions 0 and 1"),
        (GPUBoostClassifier(), (X, np.zeros(N_ROWS)), "only one class"),
        (GPUBoostRegressor(), (X, np.append(SIGNAL[1:], np.nan)), "y contains NaN"),
        (GPUBoostRegressor(), (X, SIGNAL, np.zeros(N_ROWS)), "weights are all zero"),
    ],
)
def test_refusals_name_their_cause(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        fit_shared(estimator.set_params(**SHORT), rows, n_workers=2, layouts=[([0, 700, N_ROWS], [0, 1])])
