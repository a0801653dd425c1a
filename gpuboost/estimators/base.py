"""What the estimators share."""

import functools
import inspect
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from gpuboost.api import read_init_model
from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.data.input.names import given_names
from gpuboost.data.input.tables import Table, read_table
from gpuboost.data.targets import read_targets
from gpuboost.metrics import make_metric
from gpuboost.model.model import Model
from gpuboost.objectives import OBJECTIVES, Objective
from gpuboost.params import BINNING_PARAMS, FIELDS, check_names, check_params
from gpuboost.training.fitting import fit, mark_unset
from gpuboost.training.plan import inherit
from gpuboost.training.run import Start
from gpuboost.utils.arrays import Array, as_array, shape_of, to_host

if TYPE_CHECKING:
    from gpuboost.analysis.compression.path import Compression

UNSET = dict.fromkeys(FIELDS) | {name: FIELDS[name].default for name in ("device", "max_bin")}


class FitRequest(NamedTuple):
    """A fit, as an estimator hands it to training."""

    rows: EvalSet  # those to train on
    eval_sets: dict[str, EvalSet]
    params: dict[str, Any]
    classes: np.ndarray | None = None
    class_weight: Any = None  # already in the rows' weights


def passed_through(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of `Booster` as a method of a fitted estimator, which unlike a model holds its custom objective."""
    takes_objective = "objective" in inspect.signature(method).parameters

    @functools.wraps(method)
    def call(self: "GPUBoostEstimator", *arguments: Any, **options: Any) -> Any:
        booster = self._fitted_booster()
        if takes_objective and booster.params["objective"] == "custom" and callable(self.objective):
            options.setdefault("objective", self.objective)
        return method(booster, *arguments, **options)

    return call


class GPUBoostEstimator(BaseEstimator):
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
        """A pickle from an earlier version lacks the parameters that were added since."""
        super().__setstate__(UNSET | state)

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """A subclass that takes `**params` also has those of the class that it passes them to."""
        names: set[str] = set()
        for base in cls.__mro__:
            if "__init__" in vars(base):
                taken = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
                names |= {one.name for one in taken if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
                if not any(one.kind is one.VAR_KEYWORD for one in taken):
                    break
        return sorted(names)

    def set_params(self, **params: Any) -> Self:
        check_names((name.partition("__")[0] for name in params), self._get_param_names())
        return super().set_params(**params)

    def _boosting_params(self) -> dict[str, Any]:
        """Those that a subclass fixes too, but none that it adds."""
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
        """Fit to an array or data frame, on the host or a GPU. NaN in X means missing.

        Rows that share a value of `groups` stay on one side of every hold-out and fold that the fit makes.
        `eval_set` is a list of (X, y) pairs; the two arguments named after it are lists with an entry for each.
        `init_model` is a model to add rounds to: a fitted estimator, a `Booster` or the path of a saved one.
        After Ctrl-C the estimator holds the rounds so far.
        """
        sets = complete_eval_sets(eval_set, weight=sample_weight_eval_set, base_margin=base_margin_eval_set)
        return self._fit(EvalSet(X, y, sample_weight, None, base_margin, groups), sets, init_model, verbose)

    def _fit(self, rows: EvalSet, eval_sets: dict[str, EvalSet], init_model: Any, verbose: Any) -> Self:
        given, earlier = check_params(self._boosting_params()), read_init_model(init_model)
        params = given
        if earlier is not None:  # max_bin has no way to be unset but its default
            binning = {name: earlier.params[name] for name in BINNING_PARAMS if given.get(name) == UNSET[name]}
            params = inherit(given, earlier) | check_params(binning)
        params = params | check_params({"verbose": verbose})
        self._check_objective(params.get("objective"))
        table = read_table(rows.X, earlier.schema if earlier else None, marked=params.get("categorical_features"))
        table.check_trainable()
        if shape_of(rows.y)[1:] == (1,):
            warning = "A column-vector y was passed when a 1d array was expected; it is read as one."
            warnings.warn(warning, DataConversionWarning, stacklevel=3)
        request = self._translate(FitRequest(rows._replace(X=table), eval_sets, params), earlier)
        settings = {name: params[name] for name in (*BINNING_PARAMS, "n_jobs") if name in params}
        data = Dataset(**request.rows._asdict(), device=params.get("device", "auto"), **settings)

        def finish(model: Model, device: str, n_jobs: int) -> Booster:
            params = model.params | {"class_weight": request.class_weight}
            return Booster(mark_unset(model, given, earlier, params=params, classes=request.classes), device, n_jobs)

        try:
            self._adopt(
                fit(data, request.params, request.eval_sets, Start(earlier, table) if earlier else None, finish)
            )
        except KeyboardInterrupt as interrupt:
            if hasattr(interrupt, "booster"):
                self._adopt(interrupt.booster)
            raise
        return self

    def _translate(self, request: FitRequest, earlier: Model | None) -> FitRequest:
        return request

    def _check_objective(self, name: Any) -> None:
        if isinstance(name, str) and name in OBJECTIVES:
            objective = OBJECTIVES[name]
            kind = "Ranker" if objective.is_ranking else "Classifier" if objective.is_classifier else "Regressor"
            if not any(base.__name__ == f"GPUBoost{kind}" for base in type(self).__mro__):
                raise ValueError(f"The objective {name} needs GPUBoost{kind}, not {type(self).__name__}.")

    def _adopt(self, booster: Booster) -> None:
        self.booster_ = booster
        self.n_features_in_ = booster.n_features
        self.__dict__.pop("feature_names_in_", None)
        if booster.feature_names is not None:
            self.feature_names_in_ = np.array(booster.feature_names, object)

    def _reader(self, X: Any) -> tuple[Booster, Table]:
        """The model, and X as it reads it."""
        booster = self._fitted_booster()
        table = read_table(X, booster.model.schema)
        table.check_width(booster.n_features, type(self).__name__)
        if given_names(booster.model.schema.names) and not given_names(table.names):
            text = f"X does not have valid feature names, but {type(self).__name__} was fitted with feature names"
            warnings.warn(text, UserWarning, stacklevel=3)
        return booster, table

    def predict(
        self, X: Any, output_margin: bool = False, *, base_margin: Any = None, iteration_range: Any = None
    ) -> Array:
        """See `Booster.predict`. The result is a CuPy array if X is on a GPU, else a NumPy array."""
        booster, table = self._reader(X)
        return booster.predict(table, output_margin, base_margin=base_margin, iteration_range=iteration_range)

    def apply(self, X: Any, iteration_range: Any = None) -> Array:
        """See `Booster.apply`."""
        booster, table = self._reader(X)
        return booster.apply(table, iteration_range)

    def _measure(
        self, name: str, X: Any, y: Any, weight: Any = None, qid: Any = None, base_margin: Any = None
    ) -> float:
        """A built-in metric, negated if lower is better."""
        margins, backend = (
            to_host(self.predict(X, output_margin=True, base_margin=base_margin)),
            select_backend("cpu", 1),
        )
        targets, metric = read_targets(len(margins), backend, y, weight, qid), make_metric(name, self._objective())
        counted = margins if targets.rows is None else margins[targets.rows]
        score = float(metric.bind(targets, backend)(np.ascontiguousarray(counted.reshape(len(counted), -1).T)[None])[0])
        return score if metric.higher_is_better else -score

    def _objective(self) -> Objective:
        return self._fitted_booster().model.objective

    @property
    def best_iteration(self) -> int | None:
        """See `Booster.best_iteration`."""
        return self._fitted_booster().best_iteration

    @property
    def best_score(self) -> float | None:
        """See `Booster.best_score`."""
        return self._fitted_booster().best_score

    @property
    def feature_importances_(self) -> np.ndarray:
        """`feature_importances` by `importance_type`."""
        return self.feature_importances(self.importance_type or "gain")

    evals_result = passed_through(Booster.evals_result)
    trees_to_dataframe = passed_through(Booster.trees_to_dataframe)
    shap_values = passed_through(Booster.shap_values)
    shap_interaction_values = passed_through(Booster.shap_interaction_values)
    feature_importances = passed_through(Booster.feature_importances)
    partial_dependence = passed_through(Booster.partial_dependence)
    diagnose = passed_through(Booster.diagnose)
    complexity = passed_through(Booster.complexity)
    rules = passed_through(Booster.rules)
    report = passed_through(Booster.report)
    to_xgboost = passed_through(Booster.to_xgboost)
    save_xgboost = passed_through(Booster.save_xgboost)

    def compress(self, X: Any, y: Any, eval_set: Any = None, **options: Any) -> Self:
        """A new estimator of few rules. See `Booster.compress` for the options."""
        smaller = clone(self)
        smaller._adopt(self._fitted_booster().compress(X, y, eval_set, **options))
        return smaller

    @property
    def compression(self) -> "Compression | None":
        """In a result of `compress`, how well that went."""
        check_is_fitted(self)
        return self.booster_.compression

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its parameters, feature names and classes, as JSON."""
        self._fitted_booster().save_model(path)

    def load_model(self, path: str | os.PathLike[str]) -> Self:
        """Take over a saved model and the parameters that were set for it. Those that no file holds stay."""
        return self._take_over(Booster.load(path))

    @classmethod
    def from_xgboost(cls, model_or_path: Any, *, categories: Any = None) -> Self:
        """A fitted estimator; see `Booster.from_xgboost`."""
        return cls()._take_over(Booster.from_xgboost(model_or_path, categories=categories))

    def _take_over(self, booster: Booster) -> Self:
        params = booster.params | dict.fromkeys(booster.model.unset)
        self._check_objective(booster.params["objective"])
        if params["objective"] == "custom" and callable(self.objective):
            del params["objective"]
        self.__dict__.update(params)
        self._adopt(booster)
        return self

    def _fitted_booster(self) -> Booster:
        """The model on the estimator's present device."""
        if not hasattr(self, "booster_"):
            check_is_fitted(self)  # it takes as long as predicting a row
        return Booster(self.booster_.model, self.device, self.n_jobs)


def complete_eval_sets(eval_set: Any, **lists: Any) -> dict[str, EvalSet]:
    """Give each set its entry from each list, as the field that the list's keyword names."""
    sets = name_eval_sets(eval_set)
    for field, entries in lists.items():
        if entries is not None:
            if not isinstance(entries, list | tuple) or len(entries) != len(sets):
                raise ValueError(f"The {field} of the evaluation sets must be a list with one entry for each eval_set.")
            for (name, rows), entry in zip(sets.items(), entries, strict=True):
                sets[name] = rows._replace(**{field: entry})
    return sets


def on_host(data: Any) -> np.ndarray | None:
    return None if data is None else to_host(as_array(data))
