"""One tree a round for all outputs: its leaf values, its bits on every device, and the controls that go with it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

from gpuboost import Dataset, EvalSet, GPUBoostClassifier, GPUBoostRegressor, cv, train
from gpuboost.callbacks import Checkpoint
from gpuboost.training.search.trials import Trials
from gpuboost.trees.forest import split_levels
from tests.support.helpers import (
    Recorder,
    assert_same_model,
    assert_same_trees,
    assert_thread_work_stays,
    fit,
    make_table,
)
from tests.support.partitioned_fits import assert_shared_fit_is_the_same

N_ROWS = 1200
RNG = np.random.default_rng(0)
X, SIGNAL = make_table(N_ROWS, 5, missing=0.1, levels=40)
CLASSES = np.digitize(SIGNAL, [-1.5, -0.5, 0.5, 1.5])
TARGETS = np.c_[SIGNAL, 1000 * np.nan_to_num(X[:, 1]), np.exp(SIGNAL / 2) / 1000]
PARTLY_KNOWN = np.where(RNG.random(TARGETS.shape) < 0.3, np.nan, TARGETS)
WEIGHTS = RNG.lognormal(size=N_ROWS) / 100
ALPHAS = [0.1, 0.5, 0.8]

VECTOR = {"multi_strategy": "multi_output_tree"}
SHORT = VECTOR | {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.3}
SOFTMAX = {"objective": "multi:softprob"}
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": ALPHAS}
BY_GRADIENT = {"subsample": 0.6, "sampling_method": "gradient_based"}


def softmax_derivatives(y, margins):
    p = scipy.special.softmax(margins, axis=1)
    g = p - np.eye(margins.shape[1])[y]
    return g, np.maximum(p * (1 - p), abs(g) / 12)


def logistic_derivatives(y, margins):
    p = scipy.special.expit(margins)
    return p - y, p * (1 - p)


def squared_derivatives(y, margins):
    return np.nan_to_num(margins - y), 1.0 * ~np.isnan(y)


def each_round(booster):
    """Each round's margins before it, the rows of each leaf and the leaves' vectors, by a walk of the plain nodes."""
    forest = booster.model.forest
    margins, vectors = np.tile(forest.intercept, (N_ROWS, 1)), iter(forest.leaf_vectors)
    for tree in np.split(forest.nodes, forest.offsets[1:-1]):
        reach, leaves = {0: np.ones(N_ROWS, bool)}, []
        for index, node in enumerate(tree):
            if node["left"] < 0:
                leaves.append((reach[index], next(vectors)))
                continue
            values = X[:, node["feature"]]
            goes_left = np.where(np.isnan(values), node["default_left"] == 1, values < node["threshold"])
            reach[node["left"]], reach[node["left"] + 1] = reach[index] & goes_left, reach[index] & ~goes_left
        assert len(leaves) > 2
        yield margins, leaves
        for rows, vector in leaves:
            margins[rows] += vector
    np.testing.assert_array_equal(booster.predict(X, output_margin=True), margins)


def make_towns(n_rows, n_towns, n_classes, seed=0):
    """A table whose class is mostly decided by a town."""
    rng = np.random.default_rng(seed)
    towns = rng.integers(0, n_towns, n_rows)
    y = np.where(rng.random(n_rows) < 0.9, towns % n_classes, rng.integers(0, n_classes, n_rows))
    return pd.DataFrame({"x": rng.normal(size=n_rows), "town": [f"t{town}" for town in towns]}), y


@pytest.mark.parametrize(
    ("y", "derivatives", "weights", "params"),
    [
        (CLASSES, softmax_derivatives, None, SOFTMAX),
        (CLASSES, softmax_derivatives, WEIGHTS, SOFTMAX | {"reg_alpha": 0.02, "max_delta_step": 0.5, "max_leaves": 5}),
        (1.0 * (TARGETS > 0.001), logistic_derivatives, None, {"objective": "binary:logistic", "reg_lambda": 7}),
        (PARTLY_KNOWN, squared_derivatives, WEIGHTS, {"reg_lambda": 0, "gamma": 300, "pruning": "post"}),
        (TARGETS, squared_derivatives, None, {"objective": squared_derivatives}),
    ],
    ids=["softmax", "penalties", "multi-label", "unknown labels", "custom"],
)
def test_each_leaf_takes_every_outputs_newton_step(y, derivatives, weights, params):
    booster = fit(X, y, weights, **SHORT | params)

    assert booster.n_trees == booster.n_rounds == 4
    used, weights = booster.params, np.ones(N_ROWS) if weights is None else weights
    for margins, leaves in each_round(booster):
        g, h = derivatives(y, margins)
        for rows, vector in leaves:
            total, curvature = weights[rows] @ g[rows], weights[rows] @ h[rows] + used["reg_lambda"]
            step = -np.sign(total) * np.maximum(abs(total) - used["reg_alpha"], 0) / np.maximum(curvature, 1e-300)
            bound = used["max_delta_step"] or np.inf
            unit = abs(g).mean(axis=0) / h.mean(axis=0)
            np.testing.assert_allclose(vector / unit, 0.3 * step.clip(-bound, bound) / unit, rtol=1e-5, atol=1e-6)


def test_each_leaf_moves_to_every_quantile_of_its_residuals():
    for margins, leaves in each_round(fit(X, SIGNAL, **SHORT | QUANTILES)):
        for rows, vector in leaves:
            residuals = SIGNAL[rows, None] - margins[rows]
            assert ((residuals < vector / 0.3 - 1e-6).mean(axis=0) <= ALPHAS).all()
            assert ((residuals <= vector / 0.3 + 1e-6).mean(axis=0) >= ALPHAS).all()


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_leaves_sum_the_rows_that_the_tree_drew(method):
    """With an output for each row, a leaf's vector shows what each row weighed in it."""
    params = {"n_estimators": 1, "learning_rate": 1, "base_score": 0, "subsample": 0.5, "sampling_method": method}

    forest = fit(X[:200], np.eye(200), **SHORT | params).model.forest

    covers = forest.nodes["cover"][forest.nodes["left"] < 0]
    weights = forest.leaf_vectors * (covers[:, None] + 1)
    np.testing.assert_allclose(weights.sum(axis=1), covers, rtol=1e-5)
    assert 80 < np.count_nonzero(weights) < 120


def test_a_whole_weight_is_as_many_rows():
    counts = RNG.integers(1, 4, N_ROWS)

    weighted = fit(X, CLASSES, counts, **SHORT | SOFTMAX)

    assert_same_trees(weighted, fit(X.repeat(counts, axis=0), CLASSES.repeat(counts), **SHORT | SOFTMAX))


def test_a_small_target_is_learnt_beside_a_large_one():
    errors = fit(X, TARGETS, n_estimators=40, max_depth=3, learning_rate=0.2, **VECTOR).predict(X) - TARGETS

    assert (errors.std(axis=0) < 0.65 * TARGETS.std(axis=0)).all()


@pytest.mark.parametrize("n_towns", [12, 300])
def test_categories_tell_all_classes_apart(n_towns):
    (frame, y), (new, y_new) = make_towns(4000, n_towns, 12), make_towns(2000, n_towns, 12, seed=1)

    model = GPUBoostClassifier(n_estimators=48, max_depth=2, **VECTOR).fit(frame, y)

    assert pd.Series(model.predict(new) == y_new).groupby(y_new).mean().min() > 0.8


@pytest.mark.parametrize(
    ("table", "y", "weights", "params"),
    [
        (X, CLASSES, WEIGHTS, SOFTMAX | BY_GRADIENT | {"colsample_bytree": 0.7}),
        (scipy.sparse.csr_array(np.nan_to_num(X) * (X > 1.5)), PARTLY_KNOWN, None, {"min_samples_leaf": 3}),
        (*make_towns(400, 40, 3), None, SOFTMAX),
        (X, SIGNAL, None, QUANTILES | {"n_estimators": 2, "max_depth": 2}),
    ],
    ids=["sampled", "sparse", "categories", "quantiles"],
)
def test_a_gpu_gives_the_same_bits(cuda, table, y, weights, params):
    assert_same_model(*(fit(table, y, weights, device, **SHORT | params) for device in ("cuda", "cpu")))


def test_a_round_that_a_gpu_gives_up_and_repeats_leaves_no_trace(cuda):
    steep = np.arange(40.0)[:, None]  # each split takes off one row
    params = VECTOR | {"n_estimators": 3, "max_depth": 0, "max_leaves": 22, "reg_lambda": 0, "base_score": 0}

    on_gpu, on_cpu = (fit(steep, 3**steep * [1, 1], None, device, **params) for device in ("cuda", "cpu"))

    assert len(list(split_levels(on_cpu.model.forest))) > 16
    assert_same_model(on_gpu, on_cpu)


def test_threads_and_shards_change_no_bit(monkeypatch):
    params = SHORT | SOFTMAX | BY_GRADIENT
    alone = fit(X, CLASSES, n_jobs=1, **params)
    monkeypatch.setattr("gpuboost.training.growing.vector_leaves.SHARD_ROWS", 100)
    monkeypatch.setattr("gpuboost.backends.cpu.runtime.each.THREAD_CELLS", 1)
    monkeypatch.setattr("gpuboost.backends.cpu.runtime.threads.THREAD_CELLS", 1)

    assert_same_trees(fit(X, CLASSES, n_jobs=3, **params), alone)


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (GPUBoostClassifier(**SHORT | BY_GRADIENT), (*make_towns(N_ROWS, 60, 4), WEIGHTS)),
        (GPUBoostRegressor(**SHORT), (X, PARTLY_KNOWN)),
        (GPUBoostRegressor(**SHORT | QUANTILES), (X, SIGNAL)),
    ],
    ids=["softmax", "unknown labels", "quantiles"],
)
def test_workers_give_the_same_bits(estimator, rows):
    pytest.importorskip("distributed")

    assert assert_shared_fit_is_the_same(estimator, rows, [rows]).n_trees == 4


def test_workers_with_gpus_give_the_same_bits(cuda):
    pytest.importorskip("distributed")
    estimator = GPUBoostClassifier(device="cuda", **SHORT | BY_GRADIENT | {"n_estimators": 2})

    assert assert_shared_fit_is_the_same(estimator, (X[:300], CLASSES[:300]), n_workers=2).n_trees == 2


@pytest.mark.parametrize(("y", "params"), [(CLASSES, SOFTMAX | BY_GRADIENT), (SIGNAL, QUANTILES)])
def test_a_round_on_a_gpu_is_one_graph_and_waits_for_nothing(emulated, y, params):
    data = Dataset(X[:100], y[:100], device="cuda")
    train(data, **SHORT | params | {"n_estimators": 0})

    def count(n_rounds):
        emulated.reset_counts()
        train(data, **SHORT | params | {"n_estimators": n_rounds, "max_depth": 1})
        return emulated.waits, sum(not launch.in_graph for launch in emulated.launches)

    assert count(1) == count(3)


def test_no_thread_does_more_for_more_rows(large_gpu):
    def action(n_rows):
        table, signal = make_table(n_rows, 2)
        fit(table, signal > 0, None, "cuda", n_estimators=1, max_depth=1, max_bin=16, **VECTOR | SOFTMAX)

    assert_thread_work_stays(large_gpu, action, (2500, 10_000))


@pytest.mark.parametrize(
    ("table", "y", "params"),
    [(*make_towns(N_ROWS, 200, 3), SOFTMAX | BY_GRADIENT), (X, PARTLY_KNOWN, {})],
    ids=["categories", "targets"],
)
def test_a_continued_fit_is_the_fit_in_one_go(table, y, params):
    data = Dataset(table, y)

    continued = train(data, init_model=train(data, **SHORT | params), n_estimators=3)

    assert_same_trees(continued, train(data, **SHORT | params | {"n_estimators": 7}))


def test_early_stopping_scores_the_model_that_it_keeps():
    held = EvalSet(X[900:], CLASSES[900:])

    booster = fit(
        X[:900], CLASSES[:900], eval_set=[held], early_stopping_rounds=3, **SHORT | SOFTMAX | {"n_estimators": 200}
    )

    assert booster.n_trees == booster.best_iteration + 1 < 100
    loss = -np.log(booster.predict(held.X)[np.arange(300), held.y]).mean()
    assert booster.best_score == pytest.approx(loss)


def test_cv_grows_vector_leaves():
    result = cv(Dataset(X, CLASSES), 3, **SHORT | SOFTMAX)

    assert [booster.n_trees for booster in result.boosters] == [4, 4, 4]
    loss = -np.log(result.predictions[np.arange(N_ROWS), CLASSES]).mean()
    assert result.mean["mlogloss"][-1] == pytest.approx(loss, rel=0.01)


def test_a_single_output_gets_ordinary_trees():
    assert_same_trees(fit(X, SIGNAL, n_estimators=2, **VECTOR), fit(X, SIGNAL, n_estimators=2))


def test_monotone_constraints_are_refused_by_name():
    with pytest.raises(ValueError, match=r"monotone_constraints cannot apply.*multi_output_tree"):
        fit(X, TARGETS, monotone_constraints={0: 1}, **SHORT)


def test_trees_for_each_output_cannot_go_on_as_vector_leaves():
    with pytest.raises(ValueError, match=r"init_model has a tree for each output.*multi_strategy"):
        fit(X, TARGETS, init_model=fit(X, TARGETS, n_estimators=1), **SHORT)


def test_a_diverging_fit_says_so(device):
    with pytest.raises(FloatingPointError, match="diverged"):
        fit(X[:100], TARGETS[:100], None, device, **SHORT | {"learning_rate": 1e30})


def make_clusters(n_rows, n_classes):
    y = np.arange(n_rows) % n_classes
    rng = np.random.default_rng(0)
    return 3 * rng.normal(size=(n_classes, 4))[y] + rng.normal(size=(n_rows, 4)), y


@pytest.fixture
def quick_search(monkeypatch):
    """Shortens the search, and returns the strategies of its trials."""
    tried, run_trial = [], Trials.run

    def record(trials, plan, *others):
        tried.append(plan.params.multi_strategy)
        return run_trial(trials, plan, *others)

    monkeypatch.setattr(Trials, "run", record)
    monkeypatch.setattr("gpuboost.training.search.normal_effort.SEARCH_ROUNDS", 40)
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 1)
    return tried


def test_an_untuned_fit_takes_vector_leaves_for_classes_that_are_well_apart(quick_search):
    data = Dataset(*make_clusters(1000, 6))

    booster = train(data, **SOFTMAX)

    assert set(quick_search) == {booster.params["multi_strategy"]} == {"multi_output_tree"}
    assert booster.n_trees == booster.n_rounds
    assert_same_trees(booster, train(data, **booster.params))


def test_an_untuned_fit_keeps_a_tree_for_each_of_several_unrelated_targets(quick_search):
    booster = fit(X, np.sin(3 * np.nan_to_num(X)))

    assert set(quick_search) == {"multi_output_tree", "one_output_per_tree"}
    assert booster.n_trees == 5 * booster.n_rounds


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (4, {}),
        (6, {"monotone_constraints": {0: 1}}),
        (6, {"multi_strategy": "one_output_per_tree"}),
        (70, {"n_estimators": 2}),
    ],
    ids=["few outputs", "monotone", "asked", "n_estimators"],
)
def test_vector_leaves_are_not_tried_where_they_are_not_wanted(quick_search, n_classes, params):
    booster = fit(*make_clusters(1000, n_classes), learning_rate=0.5, max_depth=1, **SOFTMAX | params)

    assert "multi_output_tree" not in quick_search
    assert booster.n_trees == n_classes * booster.n_rounds


@pytest.mark.parametrize(("n_rows", "n_classes", "params"), [(100, 5, {}), (1000, 70, {"early_stopping_rounds": 1})])
def test_a_small_table_and_very_many_classes_get_vector_leaves_with_no_search(n_rows, n_classes, params):
    booster = fit(*make_clusters(n_rows, n_classes), learning_rate=0.5, **SOFTMAX | params)

    assert booster.n_trees == booster.n_rounds


def test_chosen_vector_leaves_give_way_to_a_constraint_on_later_rounds():
    table, y = make_clusters(100, 5)
    start = fit(table, y, max_depth=1, **SOFTMAX)

    continued = fit(table, y, init_model=start, n_estimators=1, monotone_constraints={0: 1})

    assert continued.params["multi_strategy"] == "one_output_per_tree"
    assert continued.n_trees == 5 * (start.n_rounds + 1)
    np.testing.assert_array_equal(continued.predict(table, iteration_range=(0, start.n_rounds)), start.predict(table))


def test_a_checkpoint_finishes_as_the_fit_would_have(tmp_path):
    data, params = Dataset(X, CLASSES), SHORT | SOFTMAX | BY_GRADIENT
    train(data, callbacks=[Checkpoint(tmp_path / "model.json", interval=2), Recorder(stop_at=1)], **params)

    assert_same_trees(train(data, init_model=tmp_path / "model.json"), train(data, **params))


def test_an_output_with_no_curvature_steps_by_its_mean_gradient():
    def objective(y, margins):
        return margins - y, np.broadcast_to([1.0, 0.0], margins.shape)

    y = np.column_stack([SIGNAL, SIGNAL])

    margins = fit(X, y, objective=objective, base_score=0.0, **SHORT).predict(X)

    assert margins[:, 0].std() > 0.05
    np.testing.assert_allclose(margins[:, 1], margins[:, 0], atol=1e-6)
