"""The methods of a fitted estimator that need only its `Booster`, however that was fitted."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from gpuboost.booster import Booster
from gpuboost.data.input.names import given_names
from gpuboost.data.input.records import is_records
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import Array

if TYPE_CHECKING:
    from gpuboost.analysis.compression.path import Compression


def documented_as[Method](original: Callable[..., Any]) -> Callable[[Method], Method]:
    """Give a method the docstring of one of `Booster`, with an estimator in place of `train` in the example."""
    text = (original.__doc__ or "").replace("import Dataset, train", "import GPUBoostRegressor")
    text = re.sub(r"train\(Dataset\(X, y\), (.*)\)$", r"GPUBoostRegressor(\1).fit(X, y)", text, flags=re.MULTILINE)

    def decorate(method: Method) -> Method:
        method.__doc__ = text
        return method

    return decorate


def passed_through(method: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a method of `Booster` into a method of a fitted estimator, with the same signature.

    A model does not hold its custom objective, so the estimator passes its own to a method that takes one.
    """
    takes_objective = "objective" in inspect.signature(method).parameters

    @documented_as(method)
    @functools.wraps(method, assigned=["__name__"])
    def call(self: "FittedModelMixin", *arguments: Any, **options: Any) -> Any:
        booster = self._fitted_booster()
        if takes_objective and booster.params["objective"] == "custom":
            options.setdefault("objective", self._custom_objective())
        return method(booster, *arguments, **options)

    return call


class FittedModelMixin:
    """Prediction, explanation and saving, for an estimator whose `fit` hands a `Booster` to `_adopt`."""

    device: str
    n_jobs: Any
    score: Callable[..., float]  # each estimator has its own

    def _adopt(self, booster: Booster) -> None:
        """Make `booster` the estimator's model, and set the fitted attributes from it."""
        self.booster_ = booster
        self.n_features_in_ = booster.n_features
        self.__dict__.pop("feature_names_in_", None)
        if booster.feature_names is not None:
            self.feature_names_in_ = np.array(booster.feature_names, object)

    def _read_rows(self, X: Any) -> tuple[Booster, Any]:
        """Return the model and X as it will read it, after scikit-learn's checks of the columns' number and names."""
        booster = self._fitted_booster()
        model = booster.model
        rows: Any = model.row_reader.read(X)
        if rows is None:
            rows = read_table(X, model.schema)
            rows.check_width(booster.n_features, type(self).__name__)
            is_unnamed = model.row_reader.has_names and not given_names(rows.names)
        else:
            is_unnamed = model.row_reader.has_names and isinstance(X, np.ndarray | list) and not is_records(X)
            rows = X if rows is X else Table(rows, model.schema.names, model.schema.inputs.categories)
        if is_unnamed:
            text = f"X does not have valid feature names, but {type(self).__name__} was fitted with feature names"
            warnings.warn(text, UserWarning, stacklevel=3)
        return booster, rows

    @documented_as(Booster.predict)
    def predict(
        self, X: Any, output_margin: bool = False, *, base_margin: Any = None, iteration_range: Any = None
    ) -> Array:
        booster, table = self._read_rows(X)
        return booster.predict(table, output_margin, base_margin=base_margin, iteration_range=iteration_range)

    @documented_as(Booster.apply)
    def apply(self, X: Any, iteration_range: Any = None) -> Array:
        booster, table = self._read_rows(X)
        return booster.apply(table, iteration_range)

    @documented_as(Booster.warm_up)
    def warm_up(self) -> Self:
        self._fitted_booster().warm_up()
        return self

    trees_to_dataframe = passed_through(Booster.trees_to_dataframe)
    shap_values = passed_through(Booster.shap_values)
    shap_interaction_values = passed_through(Booster.shap_interaction_values)
    explain = passed_through(Booster.explain)
    feature_importances = passed_through(Booster.feature_importances)
    partial_dependence = passed_through(Booster.partial_dependence)
    diagnose = passed_through(Booster.diagnose)
    complexity = passed_through(Booster.complexity)
    rules = passed_through(Booster.rules)
    report = passed_through(Booster.report)
    save_model = passed_through(Booster.save_model)
    to_xgboost = passed_through(Booster.to_xgboost)
    save_xgboost = passed_through(Booster.save_xgboost)
    to_onnx = passed_through(Booster.to_onnx)

    def compress(
        self,
        X: Any,
        y: Any,
        eval_set: Any = None,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        tolerance: float = 0.01,
        max_rules: int | None = None,
    ) -> Self:
        """Distil the model into few rules that have about the same loss on new rows.

        Parameters
        ----------
        X, y
            The rows to fit the rules on; best those that the model was fitted on.
        eval_set : (X, y) or EvalSet, optional
            Rows that the model was not fitted on, to choose the number of rules by. Of a list, the last counts.
            Without it, the model is refitted on most of X and judged on the rest, up to five times.
        sample_weight, base_margin, groups : arrays with an entry for each row of X, optional
            As they were given to the fit.
        tolerance : float, default 0.01
            The fraction by which the loss may rise. If no model meets it, a warning says so and the best is returned.
        max_rules : int, optional
            The most rules to keep. By default 4,000 for each output.

        Returns
        -------
        estimator
            A new one of the same class. Its `compression` says how well that went.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gpuboost import GPUBoostRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = GPUBoostRegressor(n_estimators=20, max_depth=2).fit(X[:300], y[:300])
        >>> smaller = model.compress(X[:300], y[:300], eval_set=(X[300:], y[300:]), tolerance=0.05)
        >>> len(smaller.rules()) < len(model.rules())
        True
        """
        compressed = self._fitted_booster().compress(
            X,
            y,
            eval_set,
            sample_weight=sample_weight,
            base_margin=base_margin,
            groups=groups,
            tolerance=tolerance,
            max_rules=max_rules,
        )
        smaller = clone(self)
        smaller._adopt(compressed)
        return smaller

    @property
    def compression(self) -> "Compression | None":
        """In a result of `compress`, how well that went. Otherwise None."""
        check_is_fitted(self)
        return self.booster_.compression

    def _fitted_booster(self) -> Booster:
        """Return the model, set to the estimator's present `device` and `n_jobs`."""
        if not hasattr(self, "booster_"):
            check_is_fitted(self)  # it takes as long as predicting a row
        return Booster(self.booster_.model, self.device, self.n_jobs)

    def _custom_objective(self) -> Callable[..., Any] | None:
        """Return the function that the estimator has as its objective, if any."""
        return None
