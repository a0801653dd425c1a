"""`XGBModel`, the base of the estimators."""

import json
import os
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuboost.utils.arrays import to_host
from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._booster.inspection import feature_names_and_types
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.quantile_matrix import BorrowedMatrix
from gpuboost.xgboost._sklearn.callables import as_objective, split_metrics
from gpuboost.xgboost._sklearn.params import Parametrised
from gpuboost.xgboost.callback import EvalsLog
from gpuboost.xgboost.config import XGBoostError
from gpuboost.xgboost.training import train

Rounds = tuple[int, int] | None
MODEL_PARAMS = {"objective", "base_score", "num_class", "num_parallel_tree", "quantile_alpha", "expectile_alpha"}


class XGBModel(Parametrised):
    """Takes XGBoost's parameters as keywords. After early stopping, it predicts with the rounds up to the best.

    `objective` may be a function `(y_true, margins) -> (gradient, hessian)`, and `eval_metric` one of
    `(y_true, y_pred)`. Either gets `sample_weight` too if the rows have weights.
    """

    objective: Any
    _estimator_type: str | None = None
    _plain_objective = "reg:squarederror"  # its link goes with a custom objective

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """`eval_set` lists (X, y) pairs. `xgb_model` is a booster, estimator or file to add rounds to."""
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        beside_sets = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        return self._fit(rows, list_sets(eval_set, beside_sets), verbose, xgb_model, feature_weights)

    def _fit(self, rows: dict[str, Any], sets: list[dict[str, Any]], verbose: Any, start: Any, weights: Any) -> Self:
        if weights is not None and self.feature_weights is not None:
            raise ValueError("`feature_weights` is given twice. Use the one in the constructor.")
        params = self._training_params(rows["label"])
        if rows["label"] is None:
            raise ValueError(
                f"{type(self).__name__} needs labels: it requires y to be passed, but the target y is None."
            )
        params["eval_metric"], metric = split_metrics(self.eval_metric, by_query=self._estimator_type == "ranker")
        dtrain = self._matrix(**rows, feature_weights=self.feature_weights if weights is None else weights)
        if not dtrain.num_row():
            raise ValueError(f"X has no rows, and {type(self).__name__} needs at least 1 sample.")
        matrices = [dtrain if all(own[name] is rows[name] for name in rows) else self._matrix(**own) for own in sets]
        history: EvalsLog = {}
        self._Booster = train(
            params,
            dtrain,
            self.get_num_boosting_rounds(),
            evals=[(matrix, f"validation_{index}") for index, matrix in enumerate(matrices)],
            obj=as_objective(self.objective) if callable(self.objective) else None,
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=history,
            verbose_eval=verbose,
            xgb_model=start.get_booster() if isinstance(start, XGBModel) else start,
            callbacks=self.callbacks,
            custom_metric=metric,
        )
        self.__dict__.pop("evals_result_", None)
        if history:
            self.evals_result_ = history
        return self

    def _training_params(self, y: Any) -> dict[str, Any]:
        params = self.get_xgb_params()
        return params | {"objective": params.get("objective") or self._plain_objective}

    def _matrix(self, data: Any, **info: Any) -> DMatrix:
        options = {"missing": self.missing, "enable_categorical": self.enable_categorical, "nthread": self.n_jobs}
        return BorrowedMatrix(data=data, **options, feature_types=self.feature_types, **info)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> np.ndarray:
        kind, rounds = "margin" if output_margin else "value", self._get_iteration_range(iteration_range)
        return to_host(
            self.get_booster().inplace_predict(X, rounds, kind, self.missing, validate_features, base_margin)
        )

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        """Each row's leaf in each tree."""
        rounds = self._get_iteration_range(iteration_range)
        return self.get_booster().predict(XGBModel._matrix(self, X), pred_leaf=True, iteration_range=rounds)

    def _get_iteration_range(self, iteration_range: Rounds) -> tuple[int, int]:
        begin, end = iteration_range or (0, 0)
        return begin, end or getattr(self.get_booster(), "best_iteration", -1) + 1

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted: need to call fit or load_model beforehand."
            )
        return self._Booster

    def set_params(self, **params: Any) -> Self:
        """A fitted booster takes them too, but for those that would change what it predicts."""
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            passed = {
                name: value for name, value in self.get_xgb_params().items() if name in params.keys() - MODEL_PARAMS
            }
            if "eval_metric" in passed:
                passed["eval_metric"] = split_metrics(self.eval_metric, by_query=False)[0]
            self._Booster.set_param(passed)
        return self

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        booster = self.get_booster().copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._estimator_type}))
        booster.save_model(fname)

    def load_model(self, fname: Any) -> None:
        booster = Booster({"device": self.device, "n_jobs": self.n_jobs}, model_file=fname)
        kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if kind is not None and kind != self._estimator_type:
            raise TypeError(f"Loading an estimator with different type. Expecting: {self._estimator_type}, got: {kind}")
        booster.set_attr(scikit_learn=None)
        self._Booster, self.objective, self.feature_types = booster, booster._settings.objective, booster.feature_types
        self.booster, self.base_score = "gbtree", self.intercept_.tolist()

    def evals_result(self) -> EvalsLog:
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result, `eval_set` is not used during training.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, object)

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """Shares of `importance_type`, which is the mean gain of a feature's splits by default."""
        booster = self.get_booster()
        names, _ = feature_names_and_types(booster._snapshot())
        by_name = booster.get_score(importance_type=self.importance_type or "gain")
        scores = np.array([by_name.get(name, 0) for name in names], np.float32)
        return scores / (scores.sum() or 1)

    @property
    def intercept_(self) -> np.ndarray:
        """The base score."""
        return self.get_booster()._snapshot().base_scores()

    @property
    def coef_(self) -> np.ndarray:
        raise AttributeError("Coefficients are not defined for trees.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = bool(self.enable_categorical)
        tags.target_tags.required = tags.no_validation = True
        return tags


def list_sets(eval_set: Any, beside: dict[str, Any]) -> list[dict[str, Any]]:
    """The arguments of each evaluation set's matrix. `beside` has lists with an entry for each set."""
    sets = [{"data": X, "label": y} for X, y in (() if eval_set is None else eval_set)]
    for name, values in beside.items():
        if values is not None and len(values) != len(sets):
            raise ValueError(f"`eval_set` has {len(sets)} sets, but the list of their {name} has {len(values)}.")
        for index, own in enumerate(sets):
            own[name] = None if values is None else values[index]
    return sets
