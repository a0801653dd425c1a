"""Evaluation sets, early stopping, callbacks and the progress bar."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuboost import Dataset, EvalSet, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, train
from gpuboost.callbacks import LearningRateSchedule, OptunaPruning
from gpuboost.objectives import OBJECTIVES
from gpuboost.training.holdout.folds import hold_out
from tests.support.helpers import Recorder, assert_same_model, assert_same_trees, fit, make_table

X, Y = make_table(600, 4, missing=0.05)
X_HELD, Y_HELD = make_table(400, 4, seed=1, missing=0.05)
OVERFITS = {"n_estimators": 300, "learning_rate": 0.5, "max_depth": 3}


def test_curves_are_the_scores_of_each_prefix_of_the_model(device):
    labels, held = np.where(Y > 0, "yes", "no"), np.where(Y_HELD > 0, "yes", "no")
    weight = np.arange(400) % 3
    model = GPUBoostClassifier(n_estimators=4, max_depth=3, eval_metric=["auc", "logloss"], device=device)

    model.fit(X, labels, eval_set=[(X, labels), (X_HELD, held)], sample_weight_eval_set=[None, weight])

    for name, (rows, truth, weights) in enumerate([(X, labels, None), (X_HELD, held, weight)]):
        shares = [model.predict_proba(rows, iteration_range=(0, end))[:, 1] for end in range(1, 5)]
        for metric, score in (("auc", roc_auc_score), ("logloss", log_loss)):
            expected = [score(truth, share, sample_weight=weights) for share in shares]
            np.testing.assert_allclose(model.evals_result()[f"validation_{name}"][metric], expected, rtol=1e-6)
    assert model.best_iteration is None


def test_sets_by_name_and_the_training_data_itself():
    data = Dataset(X, Y)

    curves = train(data, n_estimators=3, eval_set={"own": data, "raw": EvalSet(X, Y)}).evals_result()

    assert list(curves) == ["own", "raw"]
    assert curves["own"] == curves["raw"]


@pytest.mark.parametrize(("metric", "best_of"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round_everywhere(device, metric, best_of, tmp_path):
    model = GPUBoostClassifier(early_stopping_rounds=5, eval_metric=["error", metric], device=device, **OVERFITS)

    model.fit(X, Y > 0, eval_set=[(X, Y > 0), (X_HELD, Y_HELD > 0)]).save_model(tmp_path / "m.json")

    curve = model.evals_result()["validation_1"][metric]
    assert model.best_iteration == best_of(curve) == len(curve) - 6 > 0
    assert model.best_score == curve[model.best_iteration]
    short = GPUBoostClassifier(**OVERFITS | {"n_estimators": model.best_iteration + 1}).fit(X, Y > 0)
    loaded = GPUBoostClassifier().load_model(tmp_path / "m.json")
    assert_same_trees(loaded.booster_, short.booster_)
    assert (loaded.best_iteration, loaded.evals_result()) == (model.best_iteration, model.evals_result())


def test_both_devices_hold_out_the_same_rows_and_stop_alike(cuda):
    params = OVERFITS | {"objective": "multi:softprob", "early_stopping_rounds": 3}
    labels = np.digitize(Y, [-1, 1])

    on_cpu, on_gpu = fit(X, labels, **params), fit(cuda.asarray(X), labels, device="cuda", **params)

    assert_same_model(on_cpu, on_gpu)
    assert on_cpu.evals_result() == on_gpu.evals_result()
    assert on_cpu.n_rounds + 3 == len(on_cpu.evals_result()["held_out"]["mlogloss"])


def test_held_out_rows_are_not_trained_on():
    booster = fit(X, Y, early_stopping_rounds=3, validation_fraction=0.25, **OVERFITS)

    assert booster.trees_to_dataframe()["Cover"][0] == 450


def test_a_hold_out_takes_its_share_of_each_class_or_whole_groups():
    labels, qid = np.repeat([0, 1, 2, 3], [500, 89, 10, 1]), np.arange(600) // 6

    by_class = hold_out(Dataset(X, labels).targets, OBJECTIVES["multi:softprob"], 0.2, 0)
    by_group = hold_out(Dataset(X, labels, qid=qid).targets, OBJECTIVES["rank:ndcg"], 0.2, 0)

    assert np.bincount(labels, by_class).tolist() == [100, 17, 2, 0]
    assert np.bincount(np.bincount(qid, by_group).astype(int)).tolist() == [80, 0, 0, 0, 0, 0, 20]
    assert (by_class != hold_out(Dataset(X, labels).targets, OBJECTIVES["multi:softprob"], 0.2, 1)).any()


def test_early_stopping_inside_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), GPUBoostRegressor(early_stopping_rounds=5, **OVERFITS))

    search = GridSearchCV(pipeline, {"gpuboostregressor__max_depth": [1, 3]}, cv=2).fit(X, Y)

    assert 0 < search.best_estimator_[-1].best_iteration < 100
    assert search.best_score_ > 0.5


def test_a_ranker_learns_from_shuffled_queries_and_stops_early():
    grades, held = np.digitize(Y, [-1, 0, 1]), np.digitize(Y_HELD, [-1, 0, 1])
    qid, held_qid = (np.char.add("q", (np.arange(count) % 40).astype(str)) for count in (600, 400))
    model = GPUBoostRanker(early_stopping_rounds=5, eval_metric="ndcg", **OVERFITS)

    model.fit(X, grades, qid=qid, eval_set=[(X_HELD, held)], eval_qid=[held_qid])

    assert model.best_score == model.score(X_HELD, held, held_qid) > 0.9
    assert model.fit(X, grades, qid=qid).evals_result().keys() == {"held_out"}


def test_base_margin_stands_in_for_the_rounds_that_made_it(device):
    params = {"max_depth": 3, "device": device}
    first, whole = (GPUBoostRegressor(n_estimators=n, **params).fit(X, Y, eval_set=(X_HELD, Y_HELD)) for n in (2, 5))
    start = {"base_margin": first.predict(X), "base_margin_eval_set": [first.predict(X_HELD)]}

    rest = GPUBoostRegressor(n_estimators=3, base_score=0, **params).fit(X, Y, eval_set=[(X_HELD, Y_HELD)], **start)

    np.testing.assert_array_equal(rest.predict(X, base_margin=first.predict(X)), whole.predict(X))
    assert rest.evals_result()["validation_0"]["rmse"] == whole.evals_result()["validation_0"]["rmse"][2:]


def test_a_callback_sees_every_round_and_can_stop_the_fit():
    recorder = Recorder(stop_at=6)

    booster = train(Dataset(X, Y), n_estimators=50, callbacks=[recorder], eval_set=[(X_HELD, Y_HELD)])

    curve = booster.evals_result()["validation_0"]["rmse"]
    assert recorder.seen == [(index, {"validation_0": {"rmse": curve[index]}}, index + 1) for index in range(7)]
    assert_same_trees(booster, fit(X, Y, n_estimators=7))


@pytest.mark.parametrize("rates", [[1, 0.5, 0.25], lambda index: max(0.5**index, 0.25)])
def test_a_schedule_sets_each_rounds_rate(device, rates):
    params = {"n_estimators": 4, "reg_lambda": 0, "max_delta_step": 1, "callbacks": [LearningRateSchedule(rates)]}

    for _ in range(2):
        booster = fit([[0], [1]], [-100, 100], device=device, **params)

        assert booster.model.forest.nodes["value"][2::3].tolist() == [1, 0.5, 0.25, 0.25]


def test_optuna_prunes_a_poor_trial_even_through_a_clone():
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        model = GPUBoostRegressor(n_estimators=20, learning_rate=0.3 if trial.number == 0 else 0.001)
        model = clone(model.set_params(callbacks=[OptunaPruning(trial)])).fit(X, Y, eval_set=[(X_HELD, Y_HELD)])
        return model.evals_result()["validation_0"]["rmse"][-1]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=4))
    study.optimize(objective, n_trials=2)

    assert [(trial.state.name, len(trial.intermediate_values)) for trial in study.trials] == [
        ("COMPLETE", 20),
        ("PRUNED", 5),
    ]


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "quiet_seconds", "is_shown"),
    [
        (True, False, 99, True),
        (None, True, 0, True),
        (None, True, 99, False),
        (None, False, 0, False),
        (0, True, 0, False),
    ],
)
def test_the_bar_appears_on_long_interactive_fits(capsys, monkeypatch, verbose, is_terminal, quiet_seconds, is_shown):
    monkeypatch.setattr("gpuboost.training.loop.QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)

    fit(X, Y, n_estimators=3, verbose=verbose)

    assert ("Boosting" in capsys.readouterr().err) == is_shown


@pytest.mark.parametrize(
    ("params", "arguments", "cause"),
    [
        ({}, {"eval_set": [(X_HELD[:, :3], Y_HELD > 0)]}, "validation_0.*3 features"),
        ({}, {"eval_set": [(X_HELD, Y_HELD[1:] > 0)]}, "validation_0.*shape"),
        ({}, {"eval_set": [(X_HELD, np.full(400, np.nan))]}, "validation_0.*NaN"),
        ({}, {"eval_set": [(X_HELD, np.full(400, 7))]}, "validation_0.*7.*classes"),
        ({}, {"eval_set": [X_HELD]}, r"must be \(X, y\)"),
        ({}, {"eval_set": [(X, Y > 0)], "sample_weight_eval_set": np.ones(600)}, "one entry for each eval_set"),
        ({}, {"base_margin": np.ones((600, 2))}, "base_margin has 2 columns"),
        ({"eval_metric": "aucc"}, {}, "'auc'"),
        ({"early_stopping_rounds": 2, "validation_fraction": 1e-4}, {}, "holds out none"),
        ({"callbacks": [LearningRateSchedule([-1])]}, {}, "learning_rate must be"),
        ({"callbacks": [OptunaPruning(None)]}, {}, "needs a metric"),
        ({"callbacks": [print]}, {}, "callbacks must be"),
    ],
)
def test_bad_evaluation_is_named(params, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        GPUBoostClassifier(n_estimators=2, **params).fit(X, Y > 0, **arguments)


def test_a_class_that_only_the_eval_set_has_is_left_out(device):
    held = np.digitize(Y_HELD, [0, 2])
    model = GPUBoostClassifier(n_estimators=2, device=device)

    with pytest.warns(UserWarning, match=f"{np.sum(held == 2)} rows of classes that y lacks"):
        model.fit(X, (Y > 0) * 1, eval_set=[(X_HELD, held), (X_HELD[held < 2], held[held < 2])])

    assert model.evals_result()["validation_0"] == model.evals_result()["validation_1"]
