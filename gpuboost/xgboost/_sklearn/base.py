"""`XGBModel`, the base of the estimators."""

import json
import os
import sys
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

Rounds = tuple[int, int] | None
MODEL_PARAMS = {"objective", "base_score", "num_class", "num_parallel_tree", "quantile_alpha", "expectile_alpha"}


class XGBModel(Parametrised):
    """The base of the scikit-learn estimators. After early stopping, it predicts with the rounds up to the best.

    All parameters are keywords. One that is None has the default that is given here.

    Parameters
    ----------
    n_estimators : int, default 100
        The number of rounds.
    objective : str or callable, default "reg:squarederror"
        The loss, or a function `(y_true, margins) -> (gradient, hessian)`. That gets `sample_weight` too if the rows
        have weights.
    eval_metric : str, callable or a list of those, optional
        The metrics of `eval_set`. A function takes `(y_true, y_pred)`, and `sample_weight` if the rows have weights.
    early_stopping_rounds : int, optional
        Stop after this many rounds in which the last metric of the last set has not improved.
    callbacks : list of TrainingCallback, optional
        They are called before and after each round.
    learning_rate : float, default 0.3
        The factor of each tree's values.
    base_score : float, optional
        The prediction before any tree. By default it is estimated from the labels.
    max_depth : int, default 6
        The largest depth of a tree, or 0 for no limit.
    max_leaves : int, default 0
        The largest number of leaves of a tree, or 0 for no limit.
    grow_policy : {"depthwise", "lossguide"}, default "depthwise"
        Split level by level, or always the leaf that gains most.
    tree_method : {"auto", "hist", "exact", "approx"}, default "auto"
        "exact" gives each distinct value a bin. The others use `max_bin`.
    max_bin : int, default 256
        The largest number of bins of a feature.
    gamma : float, default 0
        The gain that a split must reach.
    min_child_weight : float, default 1
        The sum of Hessians that each child must reach.
    max_delta_step : float, default 0
        The largest size of a leaf's value before the learning rate, or 0 for no limit.
    reg_alpha, reg_lambda : float, default 0 and 1
        The L1 and L2 penalties on leaf values.
    subsample : float, default 1
        The fraction of the rows that each tree draws.
    sampling_method : {"uniform", "gradient_based"}, default "uniform"
        How those rows are drawn.
    colsample_bytree, colsample_bylevel, colsample_bynode : float, default 1
        The fraction of the features that each tree, each level and each split draws.
    feature_weights : array of shape (n_features,), optional
        Each feature's odds in those draws.
    scale_pos_weight : float, default 1
        A factor of the weights of positive rows.
    num_parallel_tree : int, default 1
        The number of trees of each round and output, which are averaged.
    monotone_constraints : sequence or dict, optional
        For each feature 1 if predictions must rise with it, -1 if they must fall, or 0.
    interaction_constraints : list of lists, optional
        The groups of features that may meet on one path of a tree.
    enable_categorical : bool, default True
        Accept a data frame's columns of a category type.
    feature_types : sequence of str, optional
        As in `DMatrix`.
    max_cat_to_onehot : int, default 4
        A feature with fewer categories than this is split by one category against the others.
    max_cat_threshold : int, default 64
        Limits the number of categories that any other categorical split sets apart.
    missing : float, default NaN
        A value that means missing, as NaN does.
    importance_type : str, default "gain"
        What `feature_importances_` measures, as in `Booster.get_score`.
    random_state : int or NumPy generator, default 0
        The seed of all draws.
    device : str, optional
        "cpu", "cuda" or "cuda:N". By default the GPU is used if one works.
    n_jobs : int, optional
        The number of threads. The default is all cores.
    verbosity : int, optional
        0 silences warnings.
    validate_parameters : bool, default True
        Warn of parameters that are not used.
    multi_strategy : {"one_output_per_tree", "multi_output_tree"}, optional
        Grow a tree for each class or target in a round, which is the default, or one tree with vector leaves.
    booster : str, optional
        Only "gbtree" is supported.
    **kwargs
        Any other parameter of `train`.

    Attributes
    ----------
    evals_result_ : dict
        Each round's scores, by set and then by metric, if `fit` had an `eval_set`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> model = xgb.XGBModel(n_estimators=3).fit(X, y)
    >>> model.get_booster().num_boosted_rounds()
    3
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
        """Fit a new model, or add rounds to `xgb_model`.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The features.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        eval_set : list of (X, y), optional
            Sets to score after each round. Early stopping watches the last.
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
        >>> model = xgb.XGBRegressor(n_estimators=3).fit([[0], [1]], [0, 8], sample_weight=[1, 3])
        >>> model.intercept_.tolist()
        [6.0]
        """
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        set_fields = {"weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        return self._fit(rows, list_sets(eval_set, set_fields), verbose, xgb_model, feature_weights)

    def _fit(self, rows: dict[str, Any], sets: list[dict[str, Any]], verbose: Any, start: Any, weights: Any) -> Self:
        """Train on `rows` and score `sets`, each of which holds the arguments of a matrix."""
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
        matrices = [
            dtrain if all(arguments[name] is rows[name] for name in rows) else self._matrix(**arguments)
            for arguments in sets
        ]
        history: EvalsLog = {}
        train = sys.modules["gpuboost.xgboost.sklearn"].train  # where MLflow's autolog replaces it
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
        """Predict for each row.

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
        float32 array of shape (n_rows,) or (n_rows, n_outputs)

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBRegressor(n_estimators=30).fit([[0], [1]], [0, 8])
        >>> model.predict([[0], [1]]).round().tolist()
        [0.0, 8.0]
        """
        kind = "margin" if output_margin else "value"
        rounds = self._get_iteration_range(iteration_range)
        return to_host(
            self.get_booster().inplace_predict(X, rounds, kind, self.missing, validate_features, base_margin)
        )

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        """Return the number of each row's leaf in each tree.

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
        >>> xgb.XGBRegressor(n_estimators=3).fit([[0], [1]], [0, 8]).apply([[0], [1]]).tolist()
        [[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]
        """
        rounds = self._get_iteration_range(iteration_range)
        return self.get_booster().predict(XGBModel._matrix(self, X), pred_leaf=True, iteration_range=rounds)

    def _get_iteration_range(self, iteration_range: Rounds) -> tuple[int, int]:
        begin, end = iteration_range or (0, 0)
        return begin, end or getattr(self.get_booster(), "best_iteration", -1) + 1

    def get_booster(self) -> Booster:
        """Return the fitted `Booster` itself, or raise `NotFittedError`.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.XGBRegressor(n_estimators=3).fit([[0], [1]], [0, 8]).get_booster().num_boosted_rounds()
        3
        """
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted: need to call fit or load_model beforehand."
            )
        return self._Booster

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A fitted booster takes them too, except those that would change what it predicts.

        Parameters
        ----------
        **params
            New values by name. A name that the constructor does not list is kept in `kwargs`.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.XGBRegressor().set_params(max_depth=2).max_depth
        2
        """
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
        """Save the model in XGBoost's own format, with the kind of estimator. Training parameters are not saved.

        Parameters
        ----------
        fname : str or path
            The file is JSON if this ends in .json, and else UBJSON.

        Examples
        --------
        >>> import tempfile
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBRegressor(n_estimators=3).fit([[0], [1]], [0, 8])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save_model(f"{folder}/model.json")
        """
        booster = self.get_booster().copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._estimator_type}))
        booster.save_model(fname)

    def load_model(self, fname: Any) -> None:
        """Load a model that an estimator or a booster saved, here or in XGBoost.

        Parameters
        ----------
        fname : str, path or bytes
            A model file or its content. The file of another kind of estimator raises `TypeError`.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> model = xgb.XGBRegressor()
        >>> model.load_model(xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 3).save_raw())
        >>> model.n_features_in_
        1
        """
        booster = Booster({"device": self.device, "n_jobs": self.n_jobs}, model_file=fname)
        kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if kind is not None and kind != self._estimator_type:
            raise TypeError(f"Loading an estimator with different type. Expecting: {self._estimator_type}, got: {kind}")
        booster.set_attr(scikit_learn=None)
        self._Booster = booster
        self.booster = "gbtree"
        self.objective = booster._settings.objective
        self.feature_types = booster.feature_types
        self.base_score = self.intercept_.tolist()

    def evals_result(self) -> EvalsLog:
        """Return each round's scores as a dict, by set ("validation_0", ...) and then by metric.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> X, y = [[0], [1]], [0, 8]
        >>> model = xgb.XGBRegressor(n_estimators=2).fit(X, y, eval_set=[(X, y)], verbose=False)
        >>> [round(score, 2) for score in model.evals_result()["validation_0"]["rmse"]]
        [3.4, 2.89]
        """
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result, `eval_set` is not used during training.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        """The number of features of the fit."""
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The features' names, if the fit had any."""
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, object)

    @property
    def best_score(self) -> float:
        """The score of the best round. It exists only after early stopping."""
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        """The best round, counted from 0. It exists only after early stopping."""
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of `importance_type`, by default the mean gain of its splits."""
        booster = self.get_booster()
        names, _ = feature_names_and_types(booster._snapshot())
        by_name = booster.get_score(importance_type=self.importance_type or "gain")
        scores = np.array([by_name.get(name, 0) for name in names], np.float32)
        return scores / (scores.sum() or 1)

    @property
    def intercept_(self) -> np.ndarray:
        """The base score of each output."""
        return self.get_booster()._snapshot().base_scores()

    @property
    def coef_(self) -> np.ndarray:
        """Raises `AttributeError`, since only linear models have coefficients."""
        raise AttributeError("Coefficients are not defined for trees.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = bool(self.enable_categorical)
        tags.target_tags.required = tags.no_validation = True
        return tags


def as_booster(model: Any) -> Booster:
    """Return a booster as it is, or an estimator's booster."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"`model` must be a Booster or an estimator, not {type(booster).__name__}.")
    return booster


def list_sets(eval_set: Any, fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the arguments of each evaluation set's matrix. `fields` has lists with an entry for each set."""
    sets = [{"data": X, "label": y} for X, y in (() if eval_set is None else eval_set)]
    for name, values in fields.items():
        if values is not None and len(values) != len(sets):
            raise ValueError(f"`eval_set` has {len(sets)} sets, but the list of their {name} has {len(values)}.")
        for index, arguments in enumerate(sets):
            arguments[name] = None if values is None else values[index]
    return sets
