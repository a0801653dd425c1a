"""One case of `bench.features` in each library. A fit returns a function that gives the held-out margins."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

import gpuboost
from bench.features.cases import Case
from bench.features.tables import Rows

SETTINGS: dict[str, Any] = {"learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1, "min_child_weight": 1}
LIGHTGBM_OBJECTIVES = {
    **{"reg:squarederror": "regression", "reg:absoluteerror": "regression_l1", "reg:quantileerror": "quantile"},
    **{"count:poisson": "poisson", "reg:gamma": "gamma", "reg:tweedie": "tweedie", "rank:ndcg": "lambdarank"},
    **{"binary:logistic": "binary", "multi:softprob": "multiclass"},
}

Margins = Callable[[], Any]


def fit_gpuboost(case: Case, rows: Rows, held: Rows, machine: dict[str, Any]) -> Margins:
    """Fit the case in gpuboost, and return a function that predicts the held-out margins."""
    params: dict[str, Any] = SETTINGS | case.params | machine | {"n_estimators": case.rounds}
    if case.uses_estimator:
        model = gpuboost.GPUBoostClassifier(**params).fit(rows.X, rows.y)
        return lambda: model.predict(held.X, output_margin=True)
    data = gpuboost.Dataset(rows.X, rows.y, qid=rows.qid, max_bin=params.get("max_bin", 256), **machine)
    if case.n_folds:
        booster = gpuboost.cv(data, case.n_folds, **params).boosters[0]
    else:
        watched = {"eval_set": [held[:2]], "eval_metric": case.metric} if case.has_eval_set else {}
        booster = gpuboost.train(data, **params, **watched)
    return lambda: booster.predict(held.X, output_margin=True)


def fit_xgboost(case: Case, rows: Rows, held: Rows, machine: dict[str, Any]) -> Margins:
    """Fit the case in XGBoost, and return a function that predicts the held-out margins."""
    params = {name: value for name, value in (SETTINGS | case.params | case.xgboost).items() if value is not None}
    params |= machine
    if case.uses_estimator:
        model = xgboost.XGBClassifier(n_estimators=case.rounds, **params).fit(rows.X, rows.y)
        return lambda: model.predict(held.X, output_margin=True)
    patience = params.pop("early_stopping_rounds", None)
    options = {"enable_categorical": True, "nthread": machine["n_jobs"]}
    if case.n_folds:  # its cv cannot slice a QuantileDMatrix
        keeper, data = _KeepModel(), xgboost.DMatrix(rows.X, rows.y, **options)
        xgboost.cv(params, data, case.rounds, nfold=case.n_folds, callbacks=[keeper])
        return lambda: keeper.booster.inplace_predict(held.X, predict_type="margin")
    labels: dict[str, Any] = {"label": rows.y, "qid": rows.qid}
    if params["objective"] == "survival:aft":
        labels = {"label_lower_bound": rows.y[:, 0], "label_upper_bound": rows.y[:, 1]}
    data = xgboost.QuantileDMatrix(rows.X, max_bin=params.get("max_bin", 256), **labels, **options)
    evals = [(xgboost.QuantileDMatrix(*held[:2], ref=data, **options), "held")] if case.has_eval_set else []
    params |= {"eval_metric": case.metric} if evals else {}
    booster = xgboost.train(params, data, case.rounds, evals=evals, early_stopping_rounds=patience, verbose_eval=False)
    return lambda: booster.inplace_predict(held.X, predict_type="margin")


class _KeepModel(xgboost.callback.TrainingCallback):
    """Keeps the first fold's booster, which XGBoost's `cv` does not return."""

    def after_training(self, model: Any) -> Any:
        self.booster = model.cvfolds[0].bst
        return model


def fit_lightgbm(case: Case, rows: Rows, held: Rows, machine: dict[str, Any]) -> Margins | None:
    """Fit the case in LightGBM, or return None if it lacks the feature. It accepts most of XGBoost's names."""
    objective = LIGHTGBM_OBJECTIVES.get(case.params["objective"])
    if case.lightgbm is None or objective is None or rows.y.ndim > 1 or machine["device"] != "cpu":
        return None
    import lightgbm

    params: dict[str, Any] = SETTINGS | {"min_samples_leaf": 1, "max_bin": 256} | case.params | case.lightgbm
    params |= {"objective": objective, "n_jobs": machine["n_jobs"], "verbose": -1, "subsample_freq": 1}
    params |= {"num_leaves": params.pop("max_leaves", 2 ** params["max_depth"]), "max_bin": params["max_bin"] - 1}
    params["min_child_samples"] = params.pop("min_samples_leaf")
    params["metric"] = {"logloss": "binary_logloss"}.get(case.metric, case.metric) if case.has_eval_set else "None"
    if case.uses_estimator:
        model = lightgbm.LGBMClassifier(n_estimators=case.rounds, **params).fit(rows.X, rows.y)
        return lambda: model.predict(held.X, raw_score=True)
    data = lightgbm.Dataset(rows.X, rows.y, group=None if rows.qid is None else np.bincount(rows.qid))
    if case.n_folds:
        params["metric"] = "binary_logloss"
        results: Any = lightgbm.cv(params, data, case.rounds, nfold=case.n_folds, return_cvbooster=True)
        boosters = results["cvbooster"].boosters[:1]
    else:
        watched = [data.create_valid(*held[:2])] if case.has_eval_set else []
        settings = [{"alpha": alpha} for alpha in params.pop("quantile_alpha", [])] or [{}]  # a model for each
        boosters = [lightgbm.train(params | own, data, case.rounds, watched) for own in settings]
    return lambda: np.column_stack([booster.predict(held.X, raw_score=True) for booster in boosters])


FITS = {"gpuboost": fit_gpuboost, "XGBoost": fit_xgboost, "LightGBM": fit_lightgbm}
