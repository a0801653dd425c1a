"""The scikit-learn estimators."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from gpuboost.data.input.series import cudf_values
from gpuboost.utils.arrays import as_array, device_of, namespace, to_host
from gpuboost.xgboost._data.features import collected
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._sklearn.base import Rounds, XGBModel, list_sets
from gpuboost.xgboost._sklearn.callables import split_metrics
from gpuboost.xgboost._sklearn.params import spelled_out

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]


class XGBRegressor(RegressorMixin, XGBModel):
    """An `XGBModel` for one or several numeric targets."""

    _estimator_type = "regressor"

    @spelled_out
    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class XGBClassifier(ClassifierMixin, XGBModel):
    """An `XGBModel` for the classes 0, 1, ..., or for several columns of 0 and 1."""

    _estimator_type, _plain_objective = "classifier", "binary:logistic"

    @spelled_out
    def __init__(self, *, objective: Any = "binary:logistic", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def _training_params(self, y: Any) -> dict[str, Any]:
        with device_of(labels := as_array(cudf_values(y) if hasattr(y, "to_cupy") else collected(y))):
            classes = to_host(namespace(labels).unique(labels))
        if classes.tolist() != list(range(len(classes))):
            raise ValueError(
                f"Invalid classes inferred from unique values of `y`.  Expected: {np.arange(len(classes))}, got "
                f"{classes}. Encode the {len(classes)} class labels, or use GPUBoostClassifier, which takes any."
            )
        params = super()._training_params(y)
        self.n_classes_ = len(classes)
        if len(classes) > 2 and params["objective"] != "multi:softmax":
            params["objective"] = "multi:softprob"
            self.objective = self.objective if callable(self.objective) else params["objective"]
        if params["objective"].startswith("multi:"):
            params["num_class"] = max(len(classes), params.get("num_class") or 2)
        return params

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_classes_)

    def load_model(self, fname: Any) -> None:
        super().load_model(fname)
        self.n_classes_ = max(self.get_booster()._settings["num_class"], 2)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> np.ndarray:
        values = super().predict(X, output_margin, validate_features, base_margin, iteration_range)
        if output_margin:
            return values
        if (objective := self.get_booster()._settings.objective).startswith("multi:"):
            return values.astype(np.int32) if objective == "multi:softmax" else values.argmax(axis=1)
        return (values > 0.5).astype(int if values.ndim == 1 else float)

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        """A column for each class, or for each of several labels."""
        objective = self.get_booster()._settings.objective
        gives_classes = objective == "multi:softmax"
        values = super().predict(X, gives_classes, validate_features, base_margin, iteration_range)
        values = expit(values) if objective == "binary:logitraw" else values
        if values.ndim == 1:
            return np.column_stack([1 - values, values])
        return softmax(values, axis=1) if gives_classes else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class XGBRanker(XGBModel):
    """An `XGBModel` for ranking. Queries come as `group`, as `qid`, or as a pandas column of X named qid."""

    _estimator_type, _plain_objective = "ranker", "rank:ndcg"

    @spelled_out
    def __init__(self, *, objective: Any = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        group: Any = None,
        *,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """`group` has each query's number of rows, and `qid` ascends. `sample_weight` has a weight for each query."""
        if not str(self.objective).startswith("rank:"):
            raise ValueError(f"XGBRanker needs a built-in ranking objective, not {self.objective!r}.")
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin, "group": group, "qid": qid}
        beside = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        sets = list_sets(eval_set, beside | {"group": eval_group, "qid": eval_qid})
        return self._fit(rows, sets, verbose, xgb_model, feature_weights)

    def _matrix(self, data: Any, **info: Any) -> DMatrix:
        if _has_qid(data):
            if info.get("qid") is not None:
                raise ValueError("X has the special column `qid`, and a `qid` is passed too. Remove one of them.")
            info["qid"] = data["qid"]
        if info.get("group") is None and info.get("qid") is None:
            raise ValueError("Either `group` or `qid` is required for ranking task, or the special column `qid` in X.")
        return super()._matrix(_without_qid(data), **info)

    def predict(self, X: Any, *arguments: Any, **options: Any) -> np.ndarray:
        return super().predict(_without_qid(X), *arguments, **options)

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        return super().apply(_without_qid(X), iteration_range)

    def score(self, X: Any, y: Any) -> float:
        """The last of `eval_metric`, by default the objective's. X must have the column qid."""
        booster, evals = self.get_booster(), [(self._matrix(X, label=y), "eval")]
        booster = booster[: self.best_iteration + 1] if hasattr(booster, "best_iteration") else booster
        metric = split_metrics(self.eval_metric, by_query=True)[1]
        return (booster._evaluate_custom(evals, metric, output_margin=True) or booster._evaluate(evals))[-1][-1]


def _has_qid(X: Any) -> bool:
    return nw.dependencies.is_pandas_like_dataframe(X) and "qid" in X.columns


def _without_qid(X: Any) -> Any:
    return X.drop(columns="qid") if _has_qid(X) else X


class RandomForest(XGBModel):
    """One round of `n_estimators` parallel trees."""

    @spelled_out
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        shares = {"subsample": subsample, "colsample_bynode": colsample_bynode}
        super().__init__(learning_rate=learning_rate, reg_lambda=reg_lambda, **shares, **kwargs)

    def _training_params(self, y: Any) -> dict[str, Any]:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "A random forest has one round, and so no `early_stopping_rounds` or `callbacks`."
            )
        return super()._training_params(y)

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1


class XGBRFRegressor(RandomForest, XGBRegressor):
    """A random forest for regression."""


class XGBRFClassifier(RandomForest, XGBClassifier):
    """A random forest for classification."""
