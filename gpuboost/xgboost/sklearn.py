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
from gpuboost.xgboost.training import train as train  # every estimator's `fit` looks it up here

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]


class XGBRegressor(RegressorMixin, XGBModel):
    """A scikit-learn regressor for one or several numeric targets.

    Parameters
    ----------
    objective : str or callable, default "reg:squarederror"
        The loss.
    **kwargs
        The parameters that `XGBModel` describes.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> model = xgb.XGBRegressor(n_estimators=20).fit(X, y)
    >>> model.score(X, y) > 0.99
    True
    """

    _estimator_type = "regressor"

    @spelled_out
    def __init__(self, *, objective: Any = "reg:squarederror", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class XGBClassifier(ClassifierMixin, XGBModel):
    """A scikit-learn classifier for the classes 0, 1, ..., or for several columns of 0 and 1.

    Parameters
    ----------
    objective : str or callable, default "binary:logistic"
        The loss. With more than two classes, it becomes "multi:softprob" unless it is "multi:softmax".
    **kwargs
        The parameters that `XGBModel` describes.

    Attributes
    ----------
    n_classes_ : int
        The number of classes.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> model = xgb.XGBClassifier(n_estimators=3).fit(X, y)
    >>> model.predict(X[[0, 19]]).tolist()
    [0, 1]
    """

    _estimator_type = "classifier"
    _plain_objective = "binary:logistic"

    @spelled_out
    def __init__(self, *, objective: Any = "binary:logistic", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def _training_params(self, y: Any) -> dict[str, Any]:
        """Check and count the classes in `y`, and return the parameters with an objective for that many."""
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
        """The classes, which are 0 to `n_classes_ - 1`."""
        return np.arange(self.n_classes_)

    def load_model(self, fname: Any) -> None:
        """Load a model that a classifier or a booster saved, and take the number of classes from it.

        Parameters
        ----------
        fname : str, path or bytes
            A model file or its content. The file of another kind of estimator raises `TypeError`.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBClassifier()
        >>> model.load_model(xgb.train({"objective": "binary:logistic"}, xgb.DMatrix([[0], [1]], [0, 1]), 1).save_raw())
        >>> model.n_classes_
        2
        """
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
        """Predict each row's class.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The features.
        output_margin : bool, default False
            Return the margins, without the objective's link.
        validate_features : bool, default True
            Check that the feature names are those of the fit.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        iteration_range : (int, int), optional
            The first round to use, and the one after the last. The default ends with the best round after early
            stopping.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_outputs) for several targets or several margins

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBClassifier(n_estimators=30, min_child_weight=0).fit([[0], [1]], [0, 1])
        >>> model.predict([[1], [0]]).tolist()
        [1, 0]
        """
        values = super().predict(X, output_margin, validate_features, base_margin, iteration_range)
        if output_margin:
            return values
        if (objective := self.get_booster()._settings.objective).startswith("multi:"):
            return values.astype(np.int32) if objective == "multi:softmax" else values.argmax(axis=1)
        return (values > 0.5).astype(int if values.ndim == 1 else float)

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        """Predict the probability of each class, or with several targets that of each being 1.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The features.
        validate_features : bool, default True
            Check that the feature names are those of the fit.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        iteration_range : (int, int), optional
            The first round to use, and the one after the last. The default ends with the best round after early
            stopping.

        Returns
        -------
        float32 array of shape (n_rows, n_classes) or (n_rows, n_targets)

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBClassifier(n_estimators=30, min_child_weight=0).fit([[0], [1]], [0, 1])
        >>> model.predict_proba([[1]]).round(1)
        array([[0.1, 0.9]], dtype=float32)
        """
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
    """An estimator that learns to order the rows of each query by relevance.

    Queries come as `group`, as `qid`, or as a pandas column of X named qid.

    Parameters
    ----------
    objective : {"rank:ndcg", "rank:map", "rank:pairwise"}, default "rank:ndcg"
        The loss.
    **kwargs
        The parameters that `XGBModel` describes.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> model = xgb.XGBRanker(n_estimators=3, min_child_weight=0).fit(X, y, group=[20])
    >>> scores = model.predict(X)
    >>> bool(scores[19] > scores[0])
    True
    """

    _estimator_type = "ranker"
    _plain_objective = "rank:ndcg"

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
        """Fit a new model, or add rounds to `xgb_model`.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The features.
        y : array of shape (n_rows,)
            Each row's relevance.
        group : array of shape (n_groups,), optional
            Each query's number of rows.
        qid : array of shape (n_rows,), optional
            Each row's query, in ascending order.
        sample_weight : array of shape (n_groups,), optional
            Each query's weight.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        eval_set : list of (X, y), optional
            Sets to score after each round. Early stopping watches the last.
        eval_group, eval_qid : list of arrays, optional
            The `group` or `qid` of each evaluation set.
        verbose : bool or int, default True
            Print the scores of each round, or of every so many rounds.
        xgb_model : Booster, estimator or path, optional
            A model to add rounds to.
        sample_weight_eval_set, base_margin_eval_set : list of arrays, optional
            The weights and the starting margins of each evaluation set.
        feature_weights : array of shape (n_features,), optional
            Each feature's odds in column sampling.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBRanker(n_estimators=3).fit([[0], [1], [0], [1]], [0, 1, 0, 2], qid=[7, 7, 9, 9])
        >>> model.get_booster().num_boosted_rounds()
        3
        """
        if not str(self.objective).startswith("rank:"):
            raise ValueError(f"XGBRanker needs a built-in ranking objective, not {self.objective!r}.")
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin, "group": group, "qid": qid}
        fields = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        sets = list_sets(eval_set, fields | {"group": eval_group, "qid": eval_qid})
        return self._fit(rows, sets, verbose, xgb_model, feature_weights)

    def _matrix(self, data: Any, **info: Any) -> DMatrix:
        if _has_qid(data):
            if info.get("qid") is not None:
                raise ValueError("X has the special column `qid`, and a `qid` is passed too. Remove one of them.")
            info["qid"] = data["qid"]
        if info.get("group") is None and info.get("qid") is None:
            raise ValueError("Either `group` or `qid` is required for ranking task, or the special column `qid` in X.")
        return super()._matrix(_without_qid(data), **info)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> np.ndarray:
        """Score each row. Within a query, a higher score ranks first. A column named qid is ignored.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The features.
        output_margin : bool, default False
            Return the margins, without the objective's link.
        validate_features : bool, default True
            Check that the feature names are those of the fit.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        iteration_range : (int, int), optional
            The first round to use, and the one after the last. The default ends with the best round after early
            stopping.

        Returns
        -------
        float32 array of shape (n_rows,)

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBRanker(n_estimators=3, min_child_weight=0).fit([[0], [1]], [0, 1], group=[2])
        >>> int(model.predict([[0], [1]]).argmax())
        1
        """
        return super().predict(_without_qid(X), output_margin, validate_features, base_margin, iteration_range)

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        """Return the number of each row's leaf in each tree. A column named qid is ignored.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The features.
        iteration_range : (int, int), optional
            The first round to use, and the one after the last. The default ends with the best round after early
            stopping.

        Returns
        -------
        float32 array of shape (n_rows, n_trees)

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBRanker(n_estimators=3, min_child_weight=0).fit([[0], [1]], [0, 1], group=[2])
        >>> model.apply([[0], [1]]).shape
        (2, 3)
        """
        return super().apply(_without_qid(X), iteration_range)

    def score(self, X: Any, y: Any) -> float:
        """Score the ranking by the last of `eval_metric`, or by default by the objective's metric.

        Parameters
        ----------
        X : data frame
            The features, and the column qid.
        y : array of shape (n_rows,)
            Each row's relevance.

        Returns
        -------
        float

        Examples
        --------
        >>> import pandas as pd
        >>> import gpuboost.xgboost as xgb
        >>> X, y = pd.DataFrame({"clicks": [0, 1], "qid": [7, 7]}), [0, 1]
        >>> xgb.XGBRanker(n_estimators=3, min_child_weight=0).fit(X, y).score(X, y)
        1.0
        """
        booster = self.get_booster()
        evals = [(self._matrix(X, label=y), "eval")]
        booster = booster[: self.best_iteration + 1] if hasattr(booster, "best_iteration") else booster
        metric = split_metrics(self.eval_metric, by_query=True)[1]
        scores = booster._evaluate_custom(evals, metric, output_margin=True) or booster._evaluate(evals)
        _, _, score = scores[-1]
        return score


def _has_qid(X: Any) -> bool:
    return nw.dependencies.is_pandas_like_dataframe(X) and "qid" in X.columns


def _without_qid(X: Any) -> Any:
    return X.drop(columns="qid") if _has_qid(X) else X


class RandomForest(XGBModel):
    """The base of the random forests, which fit one round of `n_estimators` parallel trees."""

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
        fractions = {"subsample": subsample, "colsample_bynode": colsample_bynode}
        super().__init__(learning_rate=learning_rate, reg_lambda=reg_lambda, **fractions, **kwargs)

    def _training_params(self, y: Any) -> dict[str, Any]:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "A random forest has one round, and so no `early_stopping_rounds` or `callbacks`."
            )
        return super()._training_params(y)

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that go to `train`, with `n_estimators` as `num_parallel_tree`.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.XGBRFRegressor(n_estimators=5).get_xgb_params()["num_parallel_tree"]
        5
        """
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        """Return 1, since all trees belong to one round.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.XGBRFRegressor(n_estimators=5).get_num_boosting_rounds()
        1
        """
        return 1


class XGBRFRegressor(RandomForest, XGBRegressor):
    """A random forest for regression: one round of `n_estimators` trees, which are averaged.

    Parameters
    ----------
    learning_rate : float, default 1.0
        The factor of the trees' mean.
    subsample, colsample_bynode : float, default 0.8
        The fraction of the rows that each tree draws, and of the features that each split draws.
    reg_lambda : float, default 1e-5
        The L2 penalty on leaf values.
    **kwargs
        The parameters that `XGBModel` describes.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> model = xgb.XGBRFRegressor(n_estimators=5).fit(X, y)
    >>> len(model.get_booster().get_dump())
    5
    """


class XGBRFClassifier(RandomForest, XGBClassifier):
    """A random forest for classification: one round of `n_estimators` trees, which are averaged.

    Parameters
    ----------
    learning_rate : float, default 1.0
        The factor of the trees' mean.
    subsample, colsample_bynode : float, default 0.8
        The fraction of the rows that each tree draws, and of the features that each split draws.
    reg_lambda : float, default 1e-5
        The L2 penalty on leaf values.
    **kwargs
        The parameters that `XGBModel` describes.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> model = xgb.XGBRFClassifier(n_estimators=5).fit(X, y)
    >>> model.predict_proba(X).shape
    (20, 2)
    """
