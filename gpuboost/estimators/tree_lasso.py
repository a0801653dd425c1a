"""The estimator that solves the problem which boosting approximates."""

import math
import os
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

from gpuboost.backends.protocol import Backend
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.row_values import read_column, read_weights
from gpuboost.data.input.tables import read_table
from gpuboost.estimators.regressor import GPUBoostRegressor
from gpuboost.model.model import Model
from gpuboost.params import BINNING_PARAMS, LARGEST, check_params
from gpuboost.training.plan import make_plan
from gpuboost.trees.forest import Forest
from gpuboost.utils import param_domains as of
from gpuboost.utils.arrays import shape_of, to_host
from gpuboost.utils.errors import ParameterError

ALPHA_SHARE = 0.5  # between what suits noisy labels, about 1, and precise ones
DOMAINS = {
    "alpha": of.POSITIVE | of.Domain("None", lambda value: value is None),
    "max_complexity": of.NOT_NEGATIVE | of.Domain("None", lambda value: value is None),
    "max_depth": of.integers(1, LARGEST),
    "tol": of.PROPER_FRACTION,
    "max_iter": of.integers(1, LARGEST),
}
FIT_RESULTS = ("alpha_", "objective_", "duality_gap_", "gap_is_certified_", "n_iter_")


class TreeLassoRegressor(GPUBoostRegressor):
    """Minimises `sum of weight * (y - f(x))^2 + alpha * complexity(f)` over all sums of trees on the binned features.

    Parameters
    ----------
    alpha : a number above 0, optional
        Unset: half the square root of the squared error of the best constant.
    max_depth : int, default 2
        The most conditions of a rule. Up to 2 the search for rules is exact.
    max_complexity : a number, 0 or more, optional
        In place of `alpha`: minimise the squared error among the functions of at most this complexity.
    tol : float, default 1e-6
        Stop when the duality gap is at most this share of the objective.
    max_iter : int, default 1000
        The most rounds of adding rules.
    max_bin, categorical_features, device, n_jobs
        As for `GPUBoostRegressor`.

    Attributes
    ----------
    booster_ : Booster
        One tree for each rule.
    objective_ : float
        With `max_complexity`, the squared error alone.
    duality_gap_ : float
        How far `objective_` can be above the optimum, if `gap_is_certified_`. Else it speaks only of the rules tried.
    gap_is_certified_ : bool
        False if `max_depth` is above 2, or if it is 2 and two features have too many categories to try all subsets.
    alpha_ : float
        The penalty in effect; with `max_complexity`, the one that gives the same fit.
    n_iter_ : int
    """

    def __init__(
        self,
        alpha: float | None = None,
        max_depth: int = 2,
        *,
        max_complexity: float | None = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        max_bin: int | None = 256,
        categorical_features: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha, self.max_depth, self.max_complexity = alpha, max_depth, max_complexity
        self.tol, self.max_iter, self.max_bin = tol, max_iter, max_bin
        self.categorical_features, self.device, self.n_jobs = categorical_features, device, n_jobs

    set_params = BaseEstimator.set_params
    importance_type = objective = None  # not parameters here, but the inherited methods read them

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Fit to an array or data frame, on the host or a GPU. NaN in X means missing."""
        from gpuboost.analysis.lasso.cells import Cells  # so that `import gpuboost` stays quick
        from gpuboost.analysis.lasso.tree_lasso import TreeLasso

        given = self._check_params()
        data = self._read_data(X, y, sample_weight)
        backend, weights = data.backend(), np.ones(data.n_rows)
        with backend.active():
            if sample_weight is not None:  # the Dataset's are float32
                weights = to_host(read_weights(sample_weight, data.n_given_rows)).astype(np.float64)
                weights = weights[weights > 0]
            cells = Cells(data, weights, backend)
            solver = TreeLasso(cells, given["max_depth"], given["tol"], given["max_iter"])
            if given["max_complexity"] is not None:
                found = solver.constrained(given["max_complexity"])
            else:
                found = solver.penalised(
                    given["alpha"] or ALPHA_SHARE * math.sqrt(solver.constant_error + cells.merged_error)
                )
            forest = cells.boxes(found.rules).to_forest(found.values, np.array([found.intercept]))
            model = _make_model(forest, data, weights, found.alpha, given["max_depth"], backend)
        self._adopt(Booster(model, backend.name, data._n_jobs))
        self.alpha_, self.objective_, self.duality_gap_ = found.alpha, found.objective, found.gap
        self.gap_is_certified_, self.n_iter_ = solver.pricing.is_exact, solver.pricing.n_calls
        if not solver.has_converged(found):
            warnings.warn(
                f"After {self.n_iter_} rounds the duality gap is {found.gap / found.objective:.2g} of the objective, "
                f"above tol={self.tol:g}. Raise max_iter, tol or alpha.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _check_params(self) -> dict[str, Any]:
        for name, domain in DOMAINS.items():
            if not domain.holds(value := getattr(self, name)):
                raise ParameterError(f"{name} must be {domain.text}, not {value!r}.")
        if self.alpha is not None and self.max_complexity is not None:
            raise ParameterError("Set alpha or max_complexity, not both: each decides the other.")
        return {name: domain.convert(getattr(self, name)) for name, domain in DOMAINS.items()}

    def _read_data(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        marks = check_params({"categorical_features": self.categorical_features})
        table = read_table(X, marked=marks.get("categorical_features"))
        table.check_trainable()
        if table.is_sparse:
            raise TypeError("TreeLassoRegressor does not take sparse X. Pass X.toarray().")
        if shape_of(y)[1:] == (1,):
            warning = "A column-vector y was passed when a 1d array was expected; it is read as one."
            warnings.warn(warning, DataConversionWarning, stacklevel=3)
        settings = {name: getattr(self, name) for name in (*BINNING_PARAMS, "device", "n_jobs")}
        return Dataset(table, read_column(y, "y", table.n_rows), sample_weight, **settings)

    def _adopt(self, booster: Booster) -> None:
        for name in FIT_RESULTS:
            self.__dict__.pop(name, None)
        super()._adopt(booster)

    def load_model(self, path: str | os.PathLike[str]) -> Self:
        """Take over a saved model, its depth, its binning and its `alpha_` as `alpha`. A file holds no objective."""
        booster = Booster.load(path)
        params = booster.params
        if params["objective"] != "reg:squarederror" or booster.model.forest.n_outputs > 1:
            raise ValueError("TreeLassoRegressor loads only models of one target under reg:squarederror.")
        kept = {name: params[name] for name in (*BINNING_PARAMS, "max_depth")}
        self.set_params(alpha=2 * params["reg_alpha"] or None, max_complexity=None, **kept)
        self._adopt(booster)
        return self


def _make_model(
    forest: Forest, data: Dataset, weights: np.ndarray, alpha: float, depth: int, backend: Backend
) -> Model:
    """Its parameters are those under which boosting has the same objective."""
    from gpuboost.analysis.lasso.node_rows import fill_covers

    fill_covers(forest, data.table(), backend.put(weights[None]), backend)
    given = {"n_estimators": forest.n_trees, "max_depth": depth, "reg_alpha": alpha / 2, "reg_lambda": 0.0}
    params = make_plan(given, data).recorded(data) | {"base_score": float(forest.intercept[0])}
    unset = [name for name in params if name not in (*given, *BINNING_PARAMS)]
    return Model(forest, params, unset, data.schema)
