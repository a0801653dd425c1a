"""The base class of the boosting estimators: scikit-learn's parameter protocol, `fit`, and loading models."""

import inspect
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning

from gpuboost.analysis.explain.importance import input_importances
from gpuboost.api import needs_values, read_init_model
from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.data.input.tables import read_table
from gpuboost.data.targets import read_targets
from gpuboost.estimators.fitted import FittedModelMixin, passed_through
from gpuboost.metrics import make_metric
from gpuboost.model.extension import derive_as
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, make_objective
from gpuboost.params import BINNING_PARAMS, FIELDS, check_names, check_params
from gpuboost.training.fitting import fit, mark_unset
from gpuboost.training.plan import inherit
from gpuboost.training.run import Start
from gpuboost.utils.arrays import as_array, shape_of, to_host

# The estimators' defaults. `max_bin` keeps its own, since None has a meaning there.
UNSET = dict.fromkeys(FIELDS) | {name: FIELDS[name].default for name in ("device", "max_bin")}


class FitRequest(NamedTuple):
    """The rows and parameters of a fit, as an estimator hands them to training."""

    rows: EvalSet  # those to train on
    eval_sets: dict[str, EvalSet]
    params: dict[str, Any]
    classes: np.ndarray | None = None
    class_weight: Any = None  # already in the rows' weights


class GPUBoostEstimator(FittedModelMixin, BaseEstimator):
    """An estimator that takes every parameter of `gpuboost.params` and fits by boosting."""

    def __init__(self, **params: Any) -> None:
        check_names(params)
        self.__dict__.update(UNSET | params)

    # scikit-learn, and help(), read an estimator's parameters from this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in UNSET.items()),
        ]
    )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle, and leave unset any parameter that its version did not have."""
        super().__setstate__(UNSET | state)

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """List the parameters. A subclass that takes `**params` also has those of the class it passes them to."""
        names: set[str] = set()
        for base in cls.__mro__:
            if "__init__" in vars(base):
                taken = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
                names |= {arg.name for arg in taken if arg.kind not in (arg.VAR_KEYWORD, arg.VAR_POSITIONAL)}
                if not any(arg.kind is arg.VAR_KEYWORD for arg in taken):
                    break
        return sorted(names)

    def set_params(self, **params: Any) -> Self:
        """Change parameters. They take effect at the next fit, apart from `device`, `n_jobs` and `importance_type`.

        Parameters
        ----------
        **params
            New values by name. None unsets a parameter, and an unknown name raises `ParameterError`.

        Returns
        -------
        self

        Examples
        --------
        >>> from gpuboost import GPUBoostRegressor
        >>> GPUBoostRegressor().set_params(max_depth=3)
        GPUBoostRegressor(max_depth=3)
        """
        check_names((name.partition("__")[0] for name in params), self._get_param_names())
        return super().set_params(**params)

    def _boosting_params(self) -> dict[str, Any]:
        """Return the training parameters, with those that a subclass fixes but none that it adds."""
        return {name: getattr(self, name, unset) for name, unset in UNSET.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        init_model: Any = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """Fit the trees to rows and their targets.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            On the host or a GPU. NaN means missing. Text and category columns are read as categories.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            Numbers, or for a classifier, classes of any type. With several targets, NaN marks an unknown one.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Margins to start from, such as the logarithm of an exposure. Pass them to `predict` too.
        groups : array of shape (n_rows,), optional
            Rows that share a value stay on one side of every hold-out and fold that the fit makes.
        eval_set : list, or dict by name, of (X, y) pairs or EvalSet, optional
            Rows to score after each round. Early stopping watches the last set.
        sample_weight_eval_set, base_margin_eval_set : list of arrays, optional
            The weights and the starting margins of each evaluation set.
        init_model : fitted estimator, Booster or path, optional
            A model to add rounds to. Unset parameters then keep its values.
        verbose : bool or int, optional
            Replaces the estimator's `verbose` for this fit.

        Returns
        -------
        self
            The fitted estimator. After Ctrl-C it holds the rounds so far.

        Examples
        --------
        >>> from gpuboost import GPUBoostRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = GPUBoostRegressor(n_estimators=50).fit(X, y, eval_set=[(X, y)])
        >>> model.predict(X).round()
        array([0., 0., 8., 8.])
        """
        sets = complete_eval_sets(eval_set, weight=sample_weight_eval_set, base_margin=base_margin_eval_set)
        return self._fit(EvalSet(X, y, sample_weight, None, base_margin, groups), sets, init_model, verbose)

    def _fit(self, rows: EvalSet, eval_sets: dict[str, EvalSet], init_model: Any, verbose: Any) -> Self:
        """Check the parameters, bin the rows, train, and adopt the result."""
        given = check_params(self._boosting_params())
        earlier = read_init_model(init_model)
        params = given
        if earlier is not None:  # max_bin has no way to be unset but its default
            binning = {name: earlier.params[name] for name in BINNING_PARAMS if given.get(name) == UNSET[name]}
            params = inherit(given, earlier) | check_params(binning)
        params = params | check_params({"verbose": verbose})
        self._check_objective(params.get("objective"))
        table = read_table(rows.X, earlier.schema if earlier else None, marked=params.get("categorical_features"))
        table.check_trainable()
        warn_of_column_vector(rows.y)
        request = self._complete_request(FitRequest(rows._replace(X=table), eval_sets, params), earlier)
        settings = {name: params[name] for name in (*BINNING_PARAMS, "n_jobs") if name in params}
        keep_values = needs_values(params, earlier)
        data = Dataset(
            **request.rows._asdict(), device=params.get("device", "auto"), keep_values=keep_values, **settings
        )

        def finish(model: Model, device: str, n_jobs: int) -> Booster:
            params = model.params | {"class_weight": request.class_weight}
            return Booster(mark_unset(model, given, earlier, params=params, classes=request.classes), device, n_jobs)

        data, start = (derive_as(earlier, data), Start(earlier, table)) if earlier else (data, None)
        try:
            self._adopt(fit(data, request.params, request.eval_sets, start, finish))
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "booster"):
                self._adopt(interrupt.booster)
            raise
        return self

    def _complete_request(self, request: FitRequest, earlier: Model | None) -> FitRequest:
        """Let a subclass choose the objective and encode the labels. `earlier` is the model to continue, if any."""
        return request

    def _check_objective(self, name: Any) -> None:
        """Refuse an objective's name that is unknown or belongs to another estimator, before any rows are read."""
        if not isinstance(name, str) or name == "custom":
            return
        kind = estimator_for(make_objective({"objective": name}))
        if not any(base.__name__ == kind for base in type(self).__mro__):
            raise ValueError(f"The objective {name} needs {kind}, not {type(self).__name__}.")

    def _measure(
        self, name: str, X: Any, y: Any, weight: Any = None, qid: Any = None, base_margin: Any = None
    ) -> float:
        """Score rows by a built-in metric, negated if lower is better."""
        margins = to_host(self.predict(X, output_margin=True, base_margin=base_margin))
        backend = select_backend("cpu", 1)
        targets = read_targets(len(margins), backend, y, weight, qid)
        metric = make_metric(name, self._objective())
        counted = margins if targets.rows is None else margins[targets.rows]
        one_round = np.ascontiguousarray(counted.reshape(len(counted), -1).T)[None]  # (1, n_outputs, n_rows)
        score = float(metric.bind(targets, backend)(one_round)[0])
        return score if metric.higher_is_better else -score

    def _objective(self) -> Objective:
        return self._fitted_booster().model.objective

    @property
    def best_iteration(self) -> int | None:
        """The round, counted from 0, that early stopping found best and the model ends with. Otherwise None."""
        return self._fitted_booster().best_iteration

    @property
    def best_score(self) -> float | None:
        """The metric that early stopping watched, at the best round. None without early stopping."""
        return self._fitted_booster().best_score

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the splits' total gain, or of what `importance_type` names.

        A derived feature's fraction is shared among its sources.
        """
        return input_importances(self._fitted_booster().model, self.importance_type or "gain")

    @property
    def derived_features(self) -> dict[str, str]:
        """The formula of each feature that ``effort="high"`` derived from the columns, by its name."""
        return self._fitted_booster().derived_features

    evals_result = passed_through(Booster.evals_result)

    def load_model(self, path: str | os.PathLike[str]) -> Self:
        """Read a saved model into this estimator, with the parameters that were set for it.

        Parameters that no file holds, such as `device`, stay as they are.

        Parameters
        ----------
        path : str or path-like
            A file that `save_model` wrote.

        Returns
        -------
        self

        Examples
        --------
        >>> import tempfile
        >>> from gpuboost import GPUBoostRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     GPUBoostRegressor(n_estimators=50).fit(X, y).save_model(f"{folder}/model.json")
        ...     model = GPUBoostRegressor().load_model(f"{folder}/model.json")
        >>> model.n_estimators, model.predict(X).round()
        (50, array([0., 0., 8., 8.]))
        """
        return self._take_over(Booster.load(path))

    @classmethod
    def from_xgboost(cls, model_or_path: Any, *, categories: Any = None) -> Self:
        """Make a fitted estimator from an XGBoost model whose objective suits this class.

        Parameters
        ----------
        model_or_path : xgboost.Booster, XGBoost estimator, path or bytes
            A live model, or its JSON or UBJSON file. Reading a file does not need the xgboost package.
        categories : data frame, or dict of lists by feature, optional
            The training frame or its categories, for a model that stores only their codes.

        Returns
        -------
        estimator
            As in XGBoost, it reads an entry that sparse rows do not store as missing.

        Examples
        --------
        >>> import tempfile
        >>> from gpuboost import GPUBoostRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     GPUBoostRegressor(n_estimators=50).fit(X, y).save_xgboost(f"{folder}/model.ubj")
        ...     model = GPUBoostRegressor.from_xgboost(f"{folder}/model.ubj")
        >>> model.predict(X).round()
        array([0., 0., 8., 8.])
        """
        return cls()._take_over(Booster.from_xgboost(model_or_path, categories=categories))

    @classmethod
    def from_lightgbm(cls, model_or_path: Any, *, frame: Any = None) -> Self:
        """Make a fitted estimator from a LightGBM model whose objective suits this class.

        Parameters
        ----------
        model_or_path : lightgbm.Booster, LightGBM estimator, path, str or bytes
            A live model, its text file, or that text. Reading a file does not need the lightgbm package.
        frame : data frame, optional
            The training frame, whose rows are not read. It tells what a file does not: which names had spaces, and
            which columns were of a category type.

        Returns
        -------
        estimator
            It predicts what LightGBM does. A classifier gets the classes of a LightGBM estimator, or else 0, 1, ...

        Examples
        --------
        >>> import lightgbm
        >>> import numpy as np
        >>> from gpuboost import GPUBoostClassifier
        >>> X, y = np.arange(100.0).reshape(-1, 1), np.repeat(["no", "yes"], 50)
        >>> theirs = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(X, y)
        >>> GPUBoostClassifier.from_lightgbm(theirs).predict([[10], [90]]).tolist()
        ['no', 'yes']
        """
        estimator = cls()._take_over(Booster.from_lightgbm(model_or_path, frame=frame))
        model = estimator.booster_.model
        if model.classes is not None and model.is_multi_label:
            raise ValueError(
                "A multiclassova model of just the classes 0 and 1 cannot be told from a multi-label one. "
                "Use Booster.from_lightgbm, and take the argmax of its predictions."
            )
        return estimator

    def _take_over(self, booster: Booster) -> Self:
        """Adopt a loaded model together with its parameters."""
        params = booster.params | dict.fromkeys(booster.model.unset)
        self._check_objective(booster.params["objective"])
        if params["objective"] == "custom" and callable(self.objective):
            del params["objective"]
        self.__dict__.update(params)
        self._adopt(booster)
        return self

    def _custom_objective(self) -> Callable[..., Any] | None:
        return self.objective if callable(self.objective) else None


def complete_eval_sets(eval_set: Any, **lists: Any) -> dict[str, EvalSet]:
    """Name the evaluation sets, and fill in their fields from lists: `weight=[a, b]` gives two sets their weights."""
    sets = name_eval_sets(eval_set)
    for field, entries in lists.items():
        if entries is not None:
            if not isinstance(entries, list | tuple) or len(entries) != len(sets):
                raise ValueError(f"The {field} of the evaluation sets must be a list with one entry for each eval_set.")
            for (name, rows), entry in zip(sets.items(), entries, strict=True):
                sets[name] = rows._replace(**{field: entry})
    return sets


def estimator_for(objective: Objective) -> str:
    """Return the name of the estimator class that takes an objective."""
    if objective.is_ranking:
        return "GPUBoostRanker"
    return "GPUBoostClassifier" if objective.is_classifier else "GPUBoostRegressor"


def warn_of_column_vector(y: Any) -> None:
    """Warn of a y of shape (n_rows, 1), as scikit-learn asks. Call it from a helper of `fit`, to blame fit's caller."""
    if shape_of(y)[1:] == (1,):
        text = "A column-vector y was passed when a 1d array was expected; it is read as one."
        warnings.warn(text, DataConversionWarning, stacklevel=4)


def on_host(data: Any) -> np.ndarray | None:
    return None if data is None else to_host(as_array(data))
