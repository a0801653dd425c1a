"""Without `install`, the emulation runs the real XGBoost's callback objects as it runs its own."""

import pickle

import numpy as np
import pytest

import gpuboost.xgboost as emulation

X = np.random.default_rng(0).normal(size=(200, 4))
y = (X[:, 0] + np.random.default_rng(1).normal(size=200) > 0).astype(int)
PARAMS = {"objective": "binary:logistic", "max_depth": 3}


def train(*callbacks, n_rounds=40):
    evals = [(emulation.DMatrix(X[150:], y[150:]), "valid")]
    matrix = emulation.DMatrix(X[:150], y[:150])
    return emulation.train(PARAMS, matrix, n_rounds, evals, callbacks=callbacks, verbose_eval=False)


@pytest.mark.parametrize("save_best", [False, True])
def test_early_stopping(xgb, save_best):
    real, own = (train(package.callback.EarlyStopping(rounds=3, save_best=save_best)) for package in (xgb, emulation))

    assert type(real) is emulation.Booster
    assert real.num_boosted_rounds() == real.best_iteration + (1 if save_best else 4) < 40
    assert real.save_raw() == own.save_raw()


def test_early_stopping_cuts_the_result_of_cv(xgb):
    real, own = (
        emulation.cv(PARAMS, emulation.DMatrix(X, y), 40, callbacks=[stopper], as_pandas=False)
        for stopper in (xgb.callback.EarlyStopping(rounds=3), emulation.callback.EarlyStopping(rounds=3))
    )

    assert real == own
    assert np.argmin(real["test-logloss-mean"]) == len(real["test-logloss-mean"]) - 1 < 39


def test_a_schedule_and_a_monitor_in_an_estimator(xgb):
    def fit(package):
        lines = []
        schedule = package.callback.LearningRateScheduler([0.5, 0.1, 0.0])
        callbacks = [schedule, package.callback.EvaluationMonitor(period=2, logger=lines.append)]
        model = emulation.XGBClassifier(n_estimators=3, callbacks=callbacks)
        return model.fit(X, y, eval_set=[(X, y)], verbose=False).evals_result()["validation_0"]["logloss"], lines

    losses, lines = fit(xgb)

    assert (losses, lines) == fit(emulation)
    assert losses[0] > losses[1] == losses[2]
    assert [line.split()[0] for line in lines] == ["[0]", "[2]"]


def test_checkpoints(xgb, tmp_path):
    savers = [xgb.callback.TrainingCheckPoint(tmp_path, as_pickle=choice, interval=2) for choice in (False, True)]

    booster = train(*savers, n_rounds=6)

    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"model_{n}.{end}" for n in "24" for end in ("pkl", "ubj")
    ]
    pickled = pickle.loads((tmp_path / "model_2.pkl").read_bytes())
    assert type(pickled) is emulation.Booster
    for saved in pickled, emulation.Booster(model_file=tmp_path / "model_2.ubj"):
        np.testing.assert_array_equal(saved.inplace_predict(X), booster[:3].inplace_predict(X))


def test_a_subclass_sees_a_booster_that_it_can_change(xgb):
    class Marker(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert isinstance(model, xgb.Booster)
            model.best_iteration = len(list(model))
            return epoch == 1

    assert train(Marker()).best_iteration == 2


@pytest.mark.parametrize("key", ["valid-logloss", "test-logloss"])
def test_optuna_prunes_a_trial(xgb, key):
    optuna, integration = pytest.importorskip("optuna"), pytest.importorskip("optuna_integration")
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.1, n_warmup_steps=2))
    callback = integration.XGBoostPruningCallback(study.ask(), key)

    with pytest.raises(optuna.TrialPruned, match="iteration 2"):
        train(callback) if key == "valid-logloss" else emulation.cv(
            PARAMS, emulation.DMatrix(X, y), callbacks=[callback]
        )

    assert list(study.trials[0].intermediate_values) == [0, 1, 2]
