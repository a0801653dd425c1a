"""Adding rounds to a model."""

import numpy as np
import pandas as pd
import pytest

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.callbacks import Callback, Checkpoint
from tests.support.helpers import assert_same_model, fit, make_table

X, Y = make_table(600, 4, missing=0.05)
X_HELD, Y_HELD = make_table(400, 4, seed=1, missing=0.05)


class Crash(Callback):
    def after_round(self, progress):
        if progress.iteration == 7:
            raise KeyboardInterrupt


CONTINUED = {
    "plain": {},
    "sampled": {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "random_state": 3},
    "stopping early": {"early_stopping_rounds": 9, "eval_metric": "merror"},
    "weighted classes": {"class_weight": {"a": 3}, "monotone_constraints": {"x0": 1}},
}


@pytest.mark.parametrize("name", CONTINUED)
def test_an_interrupted_fit_resumes_from_its_checkpoint_to_the_same_file(name, tmp_path):
    frame = pd.DataFrame(X).add_prefix("x").assign(town=(np.argsort(np.argsort(Y + Y[::-1])) // 12).astype(str))
    labels = np.array(["a", "b", "c"])[np.digitize(Y, [-1, 1])]
    params = {"n_estimators": 40, "learning_rate": 0.5, "max_depth": 3} | CONTINUED[name]
    GPUBoostClassifier(**params).fit(frame, labels).save_model(tmp_path / "whole.json")

    with pytest.raises(KeyboardInterrupt):
        GPUBoostClassifier(callbacks=[Checkpoint(tmp_path / "part.json", 3), Crash()], **params).fit(frame, labels)
    GPUBoostClassifier().fit(frame, labels, init_model=tmp_path / "part.json").save_model(tmp_path / "resumed.json")

    assert GPUBoostClassifier().load_model(tmp_path / "part.json").booster_.n_rounds == 6
    assert (tmp_path / "resumed.json").read_text() == (tmp_path / "whole.json").read_text()


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:quantileerror", "rank:ndcg"])
def test_continued_training_equals_an_uninterrupted_run(device, objective):
    data = Dataset(X, np.digitize(Y, [-1, 0, 1]), qid=np.arange(600) // 10, device=device)
    params = {"objective": objective, "max_depth": 3, "subsample": 0.8, "colsample_bytree": 0.5, "device": device}

    first = train(data, n_estimators=2, eval_set=data, **params)
    continued = train(data, n_estimators=3, init_model=first, eval_set=data, device=device)

    whole = train(data, n_estimators=5, eval_set=data, **params)
    assert_same_model(continued, whole)
    assert (continued.evals_result(), first.n_rounds) == (whole.evals_result(), 2)


def test_a_history_from_other_rows_does_not_decide_a_continued_fit():
    first = train(Dataset(X, Y), n_estimators=20, eval_set=[(X, Y)])

    continued = train(
        Dataset(X, Y), init_model=first, n_estimators=20, eval_set=[(X_HELD, Y_HELD + 9)], early_stopping_rounds=3
    )

    assert continued.n_rounds > 20
    assert len(continued.evals_result()["validation_0"]["rmse"]) <= 20


@pytest.mark.parametrize(
    ("data", "params", "cause"),
    [
        ((X[:, :3], Y), {}, "3 features"),
        ((X, np.c_[Y, Y]), {}, "1 outputs"),
        ((X, Y), {"objective": "reg:absoluteerror"}, "objective='reg:squarederror'"),
        ((X, Y), {"init_model": 3}, "init_model must be"),
    ],
)
def test_a_model_that_cannot_be_continued(data, params, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        train(Dataset(*data), **{"init_model": fit(X, Y, n_estimators=1)} | params)


def test_an_estimator_continues_with_the_models_binning():
    rows, params = X.round(1), {"max_bin": 16, "categorical_features": [3]}
    first = GPUBoostRegressor(n_estimators=2, **params).fit(rows, Y)

    continued = GPUBoostRegressor(n_estimators=3).fit(rows, Y, init_model=first, verbose=False)

    assert_same_model(continued.booster_, GPUBoostRegressor(n_estimators=5, **params).fit(rows, Y).booster_)


def test_a_base_margin_cannot_be_forgotten_nor_the_quantiles_changed():
    data, quantiles = Dataset(X, Y, base_margin=Y / 2), {"objective": "reg:quantileerror", "n_estimators": 1}

    with pytest.raises(ValueError, match=r"validation_0.*base_margin"):
        train(data, n_estimators=1, eval_set=[(X, Y)])
    with pytest.raises(ValueError, match="base_margin"):
        train(Dataset(X, Y), init_model=train(data, n_estimators=1))
    with pytest.raises(ValueError, match="quantile_alpha"):
        train(Dataset(X, Y), quantile_alpha=[0.9, 0.1], init_model=fit(X, Y, quantile_alpha=[0.1, 0.9], **quantiles))
