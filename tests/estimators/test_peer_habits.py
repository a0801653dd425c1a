"""What users of scikit-learn, XGBoost and LightGBM write out of habit."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from tests.support.helpers import make_table

X, SIGNAL = make_table(300, 3)
PRICES, WEIGHTS = np.exp(6 + SIGNAL / 2), np.arange(300) % 3 + 1
TWO, THREE = np.where(SIGNAL > 0.5, 2, 1), np.array(["a", "b", "c"])[np.digitize(SIGNAL, [-1, 1])]
QUICK = {"n_estimators": 6, "max_depth": 2, "learning_rate": 0.4, "early_stopping_rounds": 3, "n_jobs": 1}


def fit(kind, y, **params):
    return kind(**QUICK | params).fit(X, y, eval_set=[(X, y, WEIGHTS)])


def own_error(y_true, y_pred, sample_weight):
    return np.average(abs(y_true - y_pred), weights=sample_weight)


def own_score(y_true, preds, sample_weight):
    return -own_error(y_true, preds, sample_weight)


@pytest.mark.parametrize(
    "metric", [metrics.mean_absolute_error, metrics.r2_score, metrics.d2_absolute_error_score, own_error, own_score]
)
def test_a_regression_metric_gets_predictions(metric):
    model = fit(GPUBoostRegressor, PRICES, objective="reg:gamma", eval_metric=metric)

    assert model.best_iteration == 5
    assert model.best_score == pytest.approx(metric(PRICES, model.predict(X), sample_weight=WEIGHTS))


@pytest.mark.parametrize(
    ("metric", "scorer", "y"),
    [
        (metrics.log_loss, "neg_log_loss", TWO),
        (metrics.log_loss, "neg_log_loss", THREE),
        (metrics.brier_score_loss, "neg_brier_score", TWO - 1),
        (metrics.roc_auc_score, "roc_auc", TWO),
        (metrics.roc_auc_score, "roc_auc_ovr", THREE),
        (metrics.average_precision_score, "average_precision", TWO),
        (metrics.f1_score, "f1", TWO),
        (functools.partial(metrics.f1_score, average="macro"), "f1_macro", THREE),
        (metrics.matthews_corrcoef, "matthews_corrcoef", THREE),
    ],
)
def test_a_classification_metric_and_its_scorer_agree_with_scikit_learn(metric, scorer, y):
    scorer = metrics.get_scorer(scorer)

    by_function, by_scorer = (fit(GPUBoostClassifier, y, eval_metric=chosen) for chosen in (metric, scorer))

    assert by_function.best_iteration == by_scorer.best_iteration > 0
    assert by_scorer.best_score == pytest.approx(scorer(by_scorer, X, y, sample_weight=WEIGHTS))
    assert by_function.best_score == pytest.approx(abs(by_scorer.best_score))


def test_a_scorer_names_its_positive_class_on_any_device(device):
    y, scorer = np.where(TWO == 1, "no", "yes"), metrics.make_scorer(metrics.recall_score, pos_label="no")

    model = fit(GPUBoostClassifier, y, eval_metric=scorer, device=device)

    assert model.best_score == pytest.approx(scorer(model, X, y, sample_weight=WEIGHTS))


def test_a_function_of_margins_keeps_them():
    model = fit(GPUBoostRegressor, PRICES, objective="reg:gamma", eval_metric=lambda y, margin: margin.max())

    assert model.best_score == model.predict(X, output_margin=True).max()


class Forwards(GPUBoostRegressor):
    def __init__(self, share=0.5, **params):
        super().__init__(**params)
        self.share = share


class Fixes(GPUBoostRegressor):
    def __init__(self, share=0.5, n_estimators=3):
        super().__init__(n_estimators=n_estimators, max_depth=2)
        self.share = share


@pytest.mark.parametrize("model", [Forwards(n_estimators=3, max_depth=2), Fixes()])
def test_a_subclass_keeps_its_parameters(model, tmp_path):
    fitted = clone(clone(model).set_params(share=0.1)).fit(X, SIGNAL)
    fitted.save_model(tmp_path / "m.json")

    assert (fitted.share, fitted.booster_.n_rounds, fitted.booster_.params["max_depth"]) == (0.1, 3, 2)
    assert type(model)().load_model(tmp_path / "m.json").max_depth == 2


def test_a_number_for_verbose_logs_every_nth_round_and_the_last(capsys):
    curve = fit(GPUBoostRegressor, SIGNAL, verbose=2).evals_result()["validation_0"]["rmse"]

    assert capsys.readouterr().out.splitlines() == [f"[{at}]\tvalidation_0-rmse:{curve[at]:.6g}" for at in (0, 2, 4, 5)]


@pytest.mark.parametrize(
    ("params", "meant"),
    [
        ({"num_leaves": 3}, "max_leaves"),
        ({"max_iter": 3}, "n_estimators"),
        ({"feature_fraction": 1}, "colsample_bytree"),
        ({"lerning_rate": 1}, "learning_rate"),
        ({"objective": "binary"}, "binary:logistic"),
        ({"eval_metric": "average_precision"}, "aucpr"),
        ({"eval_metric": "neg_log_loss"}, "logloss"),
        ({"tree_method": "hist"}, None),
        ({"min_samples_split": 2}, None),
        ({"eval_metric": "f1"}, None),
    ],
    ids=str,
)
def test_an_error_suggests_only_a_fair_guess(params, meant):
    with pytest.raises(ValueError, match=next(iter(params)).removeprefix("eval_")) as caught:
        GPUBoostClassifier(**params).fit(X, TWO)

    assert str(caught.value).partition("Did you mean ")[2] == (f"{meant!r}?" if meant else "")


def test_a_bare_array_after_a_named_frame_gets_a_warning():
    frame = pd.DataFrame(X).add_prefix("x")
    model = GPUBoostClassifier(n_estimators=1).fit(frame, TWO)

    with pytest.warns(UserWarning, match="X does not have valid feature names, but GPUBoostClassifier was fitted"):
        model.predict_proba(X)
    with warnings.catch_warnings(action="error"):
        model.predict(frame)
