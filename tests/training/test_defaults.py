"""What gpuboost chooses for unset parameters."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, train
from gpuboost.callbacks import LearningRateSchedule
from gpuboost.training.holdout.repeated_folds import repeated_folds
from gpuboost.training.plan import make_plan
from gpuboost.utils.arrays import to_host
from tests.support.helpers import Recorder, assert_same_model, assert_same_trees, fit, labels_for, make_table

X, Y = make_table(1500, 4)
SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


@pytest.mark.parametrize(
    "table",
    [
        datasets.load_breast_cancer(return_X_y=True),
        datasets.make_hastie_10_2(4000, random_state=0),
        datasets.make_classification(3000, flip_y=0.3, n_informative=6, n_classes=3, random_state=0),
    ],
    ids=["small", "sharp", "noisy"],
)
def test_the_untuned_model_beats_the_peers_untuned_ones(table):
    xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    rows, held, labels, truth = train_test_split(table[0], np.unique(table[1], return_inverse=True)[1], random_state=0)
    models = GPUBoostClassifier(), xgboost.XGBClassifier(n_jobs=1), lightgbm.LGBMClassifier(n_jobs=1, verbose=-1)

    ours, *theirs = (log_loss(truth, model.fit(rows, labels).predict_proba(held)) for model in models)

    assert ours < min(theirs)


def test_the_fit_is_short_on_noise_and_long_on_a_sharp_signal():
    noise, sharp = fit(X, np.random.default_rng(1).normal(size=1500)), fit(X, X[:, :3].prod(axis=1))

    assert noise.n_rounds < 100 < 500 < sharp.n_rounds
    assert noise.predict(X).std() < 0.2


def test_the_model_is_fitted_on_all_rows_and_its_record_reproduces_it():
    booster = fit(X, Y, subsample=1)

    assert booster.trees_to_dataframe()["Cover"][0] == 1500
    assert booster.n_rounds == booster.params["n_estimators"]
    assert_same_model(train(Dataset(X, Y), **booster.params), booster)


def test_both_devices_choose_alike(cuda, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 600)
    y = np.random.default_rng(1).normal(size=1500) + X[:, 0] / 4

    assert_same_model(fit(cuda.asarray(X), y, device="cuda", learning_rate=0.4), fit(X, y, learning_rate=0.4))


@pytest.mark.parametrize(
    "given",
    [{"learning_rate": 0.3}, {"max_depth": 2}, {"subsample": 0.9}, {"colsample_bynode": 1}, {"max_leaves": 40}],
    ids=str,
)
def test_a_parameter_that_is_set_stays(given):
    booster = fit(X, Y, **given)

    assert given.items() <= booster.params.items()
    assert not given.keys() & set(booster.model.unset)
    assert "subsample" not in given or booster.params["sampling_method"] == "uniform"
    assert "max_leaves" not in given or booster.params["max_depth"] == 0


@pytest.mark.parametrize(
    ("n_rows", "given"), [(99, {}), (999, {"validation_rows": "last"}), (1500, {"n_estimators": 20})], ids=str
)
def test_a_tiny_table_or_a_set_length_gets_no_sampling_and_no_hold_out(n_rows, given, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.trials.Trials.run", None)

    first, second = (fit(X[:n_rows], Y[:n_rows], random_state=seed, **given) for seed in (0, 1))

    assert_same_trees(first, second)
    assert {first.params[name] for name in SAMPLING} == {1}
    assert first.params["n_thresholds"] == 0


def test_a_small_table_gets_its_length_by_cross_validation():
    noise, sharp = fit(X[:300], np.random.default_rng(1).normal(size=300)), fit(X[:300], X[:300, :2].prod(axis=1))

    assert noise.n_rounds < 250 < 750 < sharp.n_rounds
    assert noise.predict(X).std() < 0.3


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
def test_a_small_table_gives_one_model_whether_its_rows_are_weighted_or_repeated_and_shuffled(objective):
    rng = np.random.default_rng(0)
    y, weight = labels_for(objective, Y[:250].round(1)), rng.integers(0, 4, 250)
    rows = rng.permutation(np.repeat(np.arange(250), weight))

    weighted, repeated = fit(X[:250], y, weight, objective=objective), fit(X[rows], y[rows], objective=objective)

    assert weighted.params["n_thresholds"] > 0
    assert weighted.n_rounds == repeated.n_rounds
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-6)


def test_the_folds_of_a_small_table_are_the_same_for_sparse_rows_on_any_device(device):
    rows = np.where(np.abs(X[:300]) > [0, 2, 2, 2], X[:300], 0)
    dense, sparse = Dataset(rows, Y[:300]), Dataset(scipy.sparse.csr_array(rows), Y[:300], device=device)

    expected, found = ([*map(to_host, repeated_folds(data, make_plan({}, data)))] for data in (dense, sparse))

    np.testing.assert_array_equal(found, expected)
    assert (np.sum(expected, axis=0) == 2).all()


def test_the_folds_of_a_small_table_keep_groups_whole():
    data = Dataset(X[:300], Y[:300], groups=np.arange(300) // 10)

    masks = np.array(list(repeated_folds(data, make_plan({}, data)))).reshape(10, 30, 10)

    assert (masks.all(axis=2) == masks.any(axis=2)).all()
    assert (masks.sum(axis=(1, 2)) == 60).all()


def test_the_search_scales_the_margins_of_classes_that_are_nearly_apart():
    rows, labels = datasets.make_classification(4000, n_informative=8, class_sep=1.5, flip_y=0.02, random_state=0)

    scaled, plain = (GPUBoostClassifier(margin_scale=scale).fit(rows[:2000], labels[:2000]) for scale in (None, 1))

    assert scaled.booster_.params["margin_scale"] != 1
    assert log_loss(labels[2000:], scaled.predict_proba(rows[2000:])) < log_loss(
        labels[2000:], plain.predict_proba(rows[2000:])
    )


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob"},
        {"objective": "multi:softprob", "multi_strategy": "multi_output_tree"},
    ],
    ids=["logistic", "softmax", "vector leaves"],
)
def test_margin_scale_multiplies_the_margins_of_the_plain_fit(cuda, params):
    y = labels_for(params["objective"], Y - 0.5)
    params = params | {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.4, "n_thresholds": 4}

    plain, scaled = fit(X, y, **params), fit(X, y, margin_scale=0.7, **params)

    expected = 0.7 * plain.predict(X, output_margin=True)
    np.testing.assert_allclose(scaled.predict(X, output_margin=True), expected, atol=1e-5)
    assert_same_model(fit(X, y, device="cuda", margin_scale=0.7, **params), scaled)
    half = fit(X, y, margin_scale=0.7, **params | {"n_estimators": 2})
    assert_same_trees(fit(X, y, init_model=half, n_estimators=2), scaled)
    assert scaled.diagnose(X, y).n_foreign_trees == 0


def test_margin_scale_is_refused_for_a_loss_that_has_none():
    with pytest.raises(ValueError, match="margin_scale goes only with"):
        fit(X, Y, margin_scale=0.7)


def test_an_eval_set_is_watched_but_decides_nothing_unasked():
    watched = GPUBoostRegressor(eval_metric="mae").fit(X, Y, eval_set=[(X, -Y)])

    assert_same_trees(watched.booster_, GPUBoostRegressor().fit(X, Y).booster_)
    assert len(watched.evals_result()["validation_0"]["mae"]) == watched.booster_.n_rounds


def test_callbacks_see_only_the_final_fit_but_the_search_follows_their_rates():
    recorder = Recorder()

    booster = fit(X, Y, callbacks=[recorder, LearningRateSchedule([0.5])])

    assert [iteration for iteration, *_ in recorder.seen] == list(range(booster.n_rounds))
    assert booster.n_rounds < fit(X, Y).n_rounds / 5


def test_rows_of_no_weight_take_no_part_in_the_choice():
    weight = np.arange(1500) % 5 > 0

    assert_same_model(fit(X, Y, weight), fit(X[weight], Y[weight]))


def test_queries_too_few_to_hold_out_get_a_fixed_length():
    model = GPUBoostRanker().fit(X, Y > 1, qid=np.zeros(1500))

    assert model.booster_.n_rounds == 200
    assert model.score(X, Y > 1, np.zeros(1500)) > 0.9


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        ("rank:pairwise", Y),
        ("survival:cox", np.exp(Y) * np.where(np.arange(1500) < 3, 1, -1)),
        ("reg:squarederror", np.c_[Y, np.where(np.arange(1500) == 7, 1, np.nan)]),
    ],
    ids=["labels that NDCG refuses", "three events", "one known label"],
)
def test_a_hold_out_that_cannot_be_scored_is_no_error(objective, y):
    qid = np.arange(1500) // 10 if objective == "rank:pairwise" else None

    booster = train(Dataset(X, y, qid=qid), objective=objective)

    assert booster.n_rounds > 0
    assert np.isfinite(booster.predict(X)).all()


def test_the_search_of_a_huge_table_takes_no_more_memory_than_its_last_fit(cuda, emulated, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.MAX_SEARCHED_ROWS", 5000)
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 50)  # a huge table is split in one way
    monkeypatch.setattr("gpuboost.training.search.normal_effort.SEARCH_ROUNDS", 1)
    monkeypatch.setattr("gpuboost.training.search.normal_effort.MIN_RATE", 0.2)
    rows, signal = make_table(100_000, 13)
    data = Dataset(cuda.asarray(rows), signal > 0)

    def peak(**params):
        emulated.peak_bytes = before = emulated.bytes_in_use
        booster = train(data, objective="binary:logistic", max_depth=1, **params)
        return booster, emulated.peak_bytes - before

    (tuned, searching), (_, plain) = peak(subsample=1), peak(n_estimators=1)

    assert searching < 1.01 * plain
    assert tuned.trees_to_dataframe()["Cover"][0] > 24_000
