"""The estimator that fits a lasso over all rules, which is the problem that boosting approximates."""

import math
import os
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from gpuboost.backends.protocol import Backend
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.row_values import read_column, read_weights
from gpuboost.data.input.tables import read_table
from gpuboost.estimators.base import warn_of_column_vector
from gpuboost.estimators.fitted import FittedModelMixin
from gpuboost.estimators.regressor import score_r2
from gpuboost.model.model import Model
from gpuboost.params import BINNING_PARAMS, LARGEST, check_params
from gpuboost.training.plan import make_plan
from gpuboost.trees.forest import Forest
from gpuboost.utils import param_domains as domains
from gpuboost.utils.arrays import to_host
from gpuboost.utils.errors import ParameterError

ALPHA_FACTOR = 0.5  # between what suits noisy labels, about 1, and precise ones
DOMAINS = {
    "alpha": domains.POSITIVE | domains.Domain("None", lambda value: value is None),
    "max_complexity": domains.NOT_NEGATIVE | domains.Domain("None", lambda value: value is None),
    "max_depth": domains.integers(1, LARGEST),
    "tol": domains.PROPER_FRACTION,
    "max_iter": domains.integers(1, LARGEST),
}
FIT_RESULTS = ("alpha_", "objective_", "duality_gap_", "gap_is_certified_", "n_iter_")


class TreeLassoRegressor(RegressorMixin, FittedModelMixin, BaseEstimator):
    """Regression by few rules: a lasso over all sums of trees on the binned features.

    It minimises ``sum of weight * (y - f(x))^2 + alpha * complexity(f)``, where the complexity is the total size of the
    rules' weights. The result is an ordinary model with one tree for each rule. At depth 2 or more, an iteration takes
    time in proportion to ``features^2 * (rows + max_bin^2)``, so it suits tables with tens of features.

    Parameters
    ----------
    alpha : float, optional
        The price of complexity, above 0. By default ``sqrt(n) * std(y) / 2``, where n is the number of rows or the sum
        of their weights; tune it on held-out rows. It is twice boosting's `reg_alpha`, and 2n times the alpha of
        scikit-learn's Lasso.
    max_depth : int, default 2
        The most conditions of a rule; an interval counts as two. Up to 2 the search for rules is exact.
    max_complexity : float, optional
        In place of `alpha`: minimise the squared error among the functions of at most this complexity.
    tol : float, default 1e-6
        Stop when the duality gap is at most this fraction of the objective. Rounding puts a floor near 1e-8.
    max_iter : int, default 1000
        The most iterations of adding rules. A fit that ends above `tol` gives a ConvergenceWarning.
    max_bin : int or None, default 256
        The most bins of a feature, counting the one for missing values. None gives each distinct value its own bin.
    categorical_features : list of column names or indices, or a mask, optional
        Columns of numbers to read as categories. Text and category columns always are.
    device : str, default "auto"
        "cpu", "cuda", "cuda:N", or "auto" for the GPU if one works. Every device gives the same rules.
    n_jobs : int, optional
        The number of CPU threads. By default one for each core.

    Attributes
    ----------
    booster_ : Booster
        The fitted model, with one tree for each rule.
    objective_ : float
        The squared error plus `alpha` times the complexity. With `max_complexity`, the squared error alone.
    duality_gap_ : float
        If it is certified, no sum of trees on these bins has an objective below ``objective_ - duality_gap_``.
        Otherwise it speaks only of the rules that were tried.
    gap_is_certified_ : bool
        Whether the search for rules was exact. It is not if `max_depth` is above 2, or if it is 2 and two features
        have too many categories to try all subsets.
    alpha_ : float
        The penalty in effect. With `max_complexity`, the one that gives about the same fit.
    n_iter_ : int
        The number of iterations.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : object array of shape (n_features,)
        Their names. It is defined only if all were text.

    Examples
    --------
    >>> from gpuboost import TreeLassoRegressor
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> model = TreeLassoRegressor(alpha=2).fit(X, y)
    >>> len(model.rules()), model.predict(X).round(2)
    (1, array([0.5, 0.5, 7.5, 7.5]))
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
        self.alpha = alpha
        self.max_depth = max_depth
        self.max_complexity = max_complexity
        self.tol = tol
        self.max_iter = max_iter
        self.max_bin = max_bin
        self.categorical_features = categorical_features
        self.device = device
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the rules and their weights, by column generation.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_features)
            On the host or a GPU. NaN means missing, and categories are allowed. Sparse rows are refused.
        y : array of shape (n_rows,)
            The one target.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights.

        Returns
        -------
        self

        Examples
        --------
        >>> from gpuboost import TreeLassoRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = TreeLassoRegressor(max_complexity=4).fit(X, y)
        >>> model.predict(X).round(2)
        array([2., 2., 6., 6.])
        """
        from gpuboost.analysis.lasso.cells import Cells  # so that `import gpuboost` stays quick
        from gpuboost.analysis.lasso.tree_lasso import TreeLasso

        given = self._check_params()
        data = self._read_data(X, y, sample_weight)
        backend = data.backend()
        weights = np.ones(data.n_rows)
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
                    given["alpha"] or ALPHA_FACTOR * math.sqrt(solver.constant_error + cells.merged_error)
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

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            On the host or a GPU. A frame's columns are matched by name. NaN means missing.
        y : array of shape (n_rows,)
            The true values.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.

        Returns
        -------
        float

        Examples
        --------
        >>> from gpuboost import TreeLassoRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> round(TreeLassoRegressor(alpha=2).fit(X, y).score(X, y), 2)
        0.98
        """
        return score_r2(self.predict(X, base_margin=base_margin), y, sample_weight)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the splits' total gain, as from `feature_importances`."""
        return self.feature_importances()

    def _check_params(self) -> dict[str, Any]:
        for name, domain in DOMAINS.items():
            if not domain.holds(value := getattr(self, name)):
                raise ParameterError(f"{name} must be {domain.text}, not {value!r}.")
        if self.alpha is not None and self.max_complexity is not None:
            raise ParameterError("Set alpha or max_complexity, not both: each decides the other.")
        return {name: domain.convert(getattr(self, name)) for name, domain in DOMAINS.items()}

    def _read_data(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Check the training rows, and bin them."""
        marks = check_params({"categorical_features": self.categorical_features})
        table = read_table(X, marked=marks.get("categorical_features"))
        table.check_trainable()
        if table.is_sparse:
            raise TypeError("TreeLassoRegressor does not take sparse X. Pass X.toarray().")
        warn_of_column_vector(y)
        settings = {name: getattr(self, name) for name in (*BINNING_PARAMS, "device", "n_jobs")}
        return Dataset(table, read_column(y, "y", table.n_rows), sample_weight, **settings)

    def _adopt(self, booster: Booster) -> None:
        for name in FIT_RESULTS:
            self.__dict__.pop(name, None)
        super()._adopt(booster)

    def load_model(self, path: str | os.PathLike[str]) -> Self:
        """Read a saved model into this estimator, with its depth, its binning, and its ``alpha_`` as `alpha`.

        A file does not hold ``objective_`` or the other results of the solver, so they are then undefined.

        Parameters
        ----------
        path : str or path-like
            A file that `save_model` wrote, for one target under squared error.

        Returns
        -------
        self

        Examples
        --------
        >>> import tempfile
        >>> from gpuboost import TreeLassoRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     TreeLassoRegressor(alpha=2).fit(X, y).save_model(f"{folder}/model.json")
        ...     TreeLassoRegressor().load_model(f"{folder}/model.json").alpha
        2.0
        """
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
    """Wrap the rules' trees as a model, with the parameters under which boosting has the same objective."""
    from gpuboost.analysis.lasso.node_rows import fill_covers

    fill_covers(forest, data.table(), backend.put(weights[None]), backend)
    given = {"n_estimators": forest.n_trees, "max_depth": depth, "reg_alpha": alpha / 2, "reg_lambda": 0.0}
    params = make_plan(given, data).recorded(data) | {"base_score": float(forest.intercept[0])}
    unset = [name for name in params if name not in (*given, *BINNING_PARAMS)]
    return Model(forest, params, unset, data.schema)
