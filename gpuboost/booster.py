"""`Booster`, the public face of a fitted model. Each method hands its work to `gpuboost.model` or an analysis.

The analyses are imported on first use, so that a process which only loads a model and predicts starts quickly.
"""

import copy
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gpuboost.model.file import read_model, write_model
from gpuboost.model.frames import trees_to_dataframe
from gpuboost.model.model import Model
from gpuboost.model.prediction import check_machine, find_leaves
from gpuboost.model.predictor import EXPLAINING_WALKS, Predictor, predict_few
from gpuboost.serving.row_predictor import warm_up
from gpuboost.serving.row_widener import warm_up_widening
from gpuboost.utils.arrays import Array, device_of

if TYPE_CHECKING:
    import onnx

    from gpuboost.analysis.complexity.result import Complexity
    from gpuboost.analysis.compression.path import Compression
    from gpuboost.analysis.diagnosis.result import Diagnosis
    from gpuboost.analysis.explain.dependence import PartialDependence
    from gpuboost.analysis.explain.shap import Kind
    from gpuboost.analysis.rules.table import Rules
    from gpuboost.plot.report import Report


class Booster:
    """A fitted model, which predicts, explains itself and saves itself.

    Get one from `train`, `Booster.load`, `Booster.from_xgboost` or an estimator's ``booster_``.

    Parameters
    ----------
    model : Model
        The trees, with the parameters and columns of their fit.
    device : str, default "auto"
        Where to predict for rows that are on the host. Every device gives the same predictions, so a model whose GPU
        is absent uses the CPU. You may change this attribute at any time.
    n_jobs : int, default -1
        The number of CPU threads; -1 is one for each core. You may change this attribute too.

    Attributes
    ----------
    compression : Compression or None
        In a result of `compress`, how well that went. A saved file does not keep it.

    Examples
    --------
    >>> from gpuboost import Dataset, train
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> model = train(Dataset(X, y), n_estimators=50)
    >>> model
    <Booster: reg:squarederror, 50 trees, 2 features>
    >>> model.n_rounds, model.params["learning_rate"]
    (50, 0.1)
    """

    compression: "Compression | None" = None

    def __init__(self, model: Model, device: str = "auto", n_jobs: int = -1) -> None:
        self.model = model
        self.device = device
        self.n_jobs = n_jobs

    @property
    def params(self) -> dict[str, Any]:
        """A dict of every parameter that shaped the model, whether you set it or gpuboost chose it."""
        return dict(self.model.params)

    @property
    def feature_names(self) -> Sequence[str] | None:
        """The column names of the training rows, or None unless all were text."""
        return self.model.feature_names

    @property
    def n_features(self) -> int:
        """The number of columns of the training rows."""
        return self.model.schema.n_inputs

    @property
    def derived_features(self) -> dict[str, str]:
        """The formula of each feature that ``effort="high"`` derived from the columns, by its name.

        In SHAP values and `feature_importances`, these features follow the columns, in this order.
        """
        return self.model.schema.formulas

    @property
    def search(self) -> dict[str, Any] | None:
        """What a fit with ``effort="high"`` tried and kept, as plain data. It is None for any other fit.

        ``"trials"`` lists each trial fit with its recipe, the derived features that it tested, its held-out score by
        ``"metric"``, and whether those features were kept. ``"features"`` names the kept ones. ``"averaged"`` lists the
        fits whose mean the model is, and ``"score"`` is the held-out score of that mean.
        """
        return copy.deepcopy(self.model.search)

    @property
    def n_trees(self) -> int:
        """The number of trees: in each round, one for each output or one with vector leaves."""
        return self.model.forest.n_trees

    @property
    def n_rounds(self) -> int:
        """The number of boosting rounds."""
        return self.model.forest.n_rounds

    @property
    def best_iteration(self) -> int | None:
        """The round, counted from 0, that early stopping found best and the model ends with. Otherwise None."""
        return (self.model.history or {}).get("best_iteration")

    @property
    def best_score(self) -> float | None:
        """The metric that early stopping watched, at the best round. None without early stopping."""
        return (self.model.history or {}).get("best_score")

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return the learning curves that were recorded during the fit.

        Returns
        -------
        dict of dicts of lists of float
            By evaluation set and then by metric, the score after each round. Empty if the fit had no such set.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=2, learning_rate=0.5, reg_lambda=0, eval_set=[(X, y)])
        >>> model.evals_result()
        {'validation_0': {'rmse': [2.0, 1.0]}}
        """
        return copy.deepcopy((self.model.history or {}).get("evals", {}))

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        *,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """Predict a value, or the probabilities of classes, for each row.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        output_margin : bool, default False
            Return the margins: the sums of the trees, before the objective's link function.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.
        iteration_range : (int, int), optional
            Use only the rounds from the first number up to, but not including, the second. An end of 0 means all.

        Returns
        -------
        float64 array of shape (n_rows,) for one output, else (n_rows, n_outputs)
            A CuPy array if X is on a GPU, else a NumPy array. The objective multi:softmax gives class indices instead.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=50)
        >>> model.predict(X).round()
        array([0., 0., 8., 8.])
        >>> model.predict(X, iteration_range=(0, 10)).round()
        array([2., 2., 6., 6.])
        """
        model = self.model
        if (
            base_margin is None
            and iteration_range is None
            and (flat := predict_few(model, X, output_margin)) is not None
        ):
            check_machine(self.device, self.n_jobs)
            n_outputs = model.row_predictor.n_outputs
            if n_outputs == 1:
                return flat
            predictions = flat.reshape(-1, n_outputs)
        else:
            predictions = self._predictor.predict_outputs(X, output_margin, base_margin, iteration_range)
        if not output_margin and model.objective.predicts_class:
            with device_of(predictions):
                return predictions.argmax(axis=1)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def predict_outputs(
        self,
        X: Any,
        output_margin: bool = False,
        *,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """Predict as `predict` does, but always with a column for each output.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        output_margin : bool, default False
            Return the margins: the sums of the trees, before the objective's link function.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.
        iteration_range : (int, int), optional
            Use only the rounds from the first number up to, but not including, the second. An end of 0 means all.

        Returns
        -------
        float64 array of shape (n_rows, n_outputs)
            Where X lives. The objective multi:softmax gives probabilities here.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=50)
        >>> model.predict_outputs(X).shape
        (4, 1)
        """
        model = self.model
        if (
            base_margin is None
            and iteration_range is None
            and (flat := predict_few(model, X, output_margin)) is not None
        ):
            check_machine(self.device, self.n_jobs)
            return flat.reshape(-1, model.row_predictor.n_outputs)
        return self._predictor.predict_outputs(X, output_margin, base_margin, iteration_range)

    def warm_up(self) -> Self:
        """Compile the CPU's prediction kernels now, so that every request from here on runs at full speed.

        It is optional. Otherwise the first requests are answered by slower code with the same results, while another
        thread compiles. Call it before a server forks its workers, and they will share the result.

        Returns
        -------
        self
            This model.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [{"rooms": 1}, {"rooms": 2}, {"rooms": 3}, {"rooms": 4}], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=50)
        >>> model.warm_up().predict({"rooms": 4}).round()
        array([8.])
        """
        warm_up()
        if self.model.schema.derived:
            warm_up_widening()
        self.predict(np.full((1, self.n_features), np.nan))  # it lays the trees out and indexes the categories
        return self

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Array:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        iteration_range : (int, int), optional
            Use only the rounds from the first number up to, but not including, the second. An end of 0 means all.

        Returns
        -------
        int32 array of shape (n_rows, n_trees)
            Where X lives. Leaves are numbered as in the column Node of `trees_to_dataframe`.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.apply(X).tolist()
        [[1], [1], [2], [2]]
        """
        return find_leaves(*self._predictor.prepare(X, iteration_range))

    def trees_to_dataframe(self) -> Any:
        """List the nodes of all trees in a table with XGBoost's columns.

        Returns
        -------
        pandas.DataFrame
            A row for each node, with the columns Tree, Target, Node, ID, Feature, Split, Yes, No, Missing, Gain, Cover
            and Category. A leaf's Gain is its value. Category lists the categories that a split sends right, to No.
            A threshold on a column of times is shown as a time. A vector leaf has a row for each Target, and the splits
            of its tree have no Target.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.trees_to_dataframe()["Feature"].tolist()
        ['f0', 'Leaf', 'Leaf']
        """
        return trees_to_dataframe(self.model.forest, self.model.schema)

    def shap_values(
        self,
        X: Any,
        *,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
        approximate: bool = False,
    ) -> Array:
        """Compute what each feature adds to each row's margin, by exact TreeSHAP.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.
        iteration_range : (int, int), optional
            Use only the rounds from the first number up to, but not including, the second. An end of 0 means all.
        approximate : bool, default False
            Use Saabas's quicker method, which credits each split on the row's path with the change in the mean below.

        Returns
        -------
        float64 array of shape (n_rows, n_features + 1), or (n_rows, n_outputs, n_features + 1)
            Where X lives. The last column is the bias, and each row adds up to its margin. Any `derived_features` have
            columns of their own, before the bias.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.shap_values([[3, 0]])
        array([[4., 0., 4.]])
        """
        return self._explain(X, base_margin, iteration_range, "path" if approximate else "values")

    def shap_interaction_values(
        self, X: Any, *, base_margin: Any = None, iteration_range: tuple[int, int] | None = None
    ) -> Array:
        """Split each SHAP value into a main effect and interactions with the other features.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.
        iteration_range : (int, int), optional
            Use only the rounds from the first number up to, but not including, the second. An end of 0 means all.

        Returns
        -------
        float64 array of shape (n_rows, n_features + 1, n_features + 1)
            Where X lives. With several outputs, an axis for them follows the first. An interaction is halved between
            its two cells, and the diagonal has the main effects and the bias. The last axis sums to `shap_values`,
            and has its features.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.shap_interaction_values([[3, 0]])[0].diagonal()
        array([4., 0., 4.])
        """
        return self._explain(X, base_margin, iteration_range, "interactions")

    def explain(self, X: Any, *, base_margin: Any = None, iteration_range: tuple[int, int] | None = None) -> Any:
        """Compute SHAP values as a `shap.Explanation`, which the plots of the package shap take.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.
        iteration_range : (int, int), optional
            Use only the rounds from the first number up to, but not including, the second. An end of 0 means all.

        Returns
        -------
        shap.Explanation of shape (n_rows, n_features), or (n_rows, n_features, n_outputs)
            On the host. A row's `values` and `base_values` add up to its margin, and `data` holds X with categories and
            times as text. Pick one of several outputs by its index, or by its class or quantile as text. Any
            `derived_features` follow the columns of X.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> explanation = model.explain([[3, 0]])
        >>> explanation.values, explanation.base_values
        (array([[4., 0.]]), array([4.]))
        """
        from gpuboost.analysis.explain.explanation import make_explanation
        from gpuboost.data.input.tables import read_table

        table = read_table(X, self.model.schema)
        return make_explanation(self.model, table, self._explain(table, base_margin, iteration_range, "values"))

    def _explain(self, X: Any, base_margin: Any, iteration_range: Any, kind: "Kind") -> Array:
        from gpuboost.analysis.explain.shap import explain

        table, forest, backend = self._predictor.prepare(X, iteration_range, EXPLAINING_WALKS)
        return explain(
            table, forest, backend, kind, self._predictor.starting_margins(base_margin, table, iteration_range)
        )

    def feature_importances(self, kind: str = "gain") -> np.ndarray:
        """Measure how much the trees rely on each feature.

        Parameters
        ----------
        kind : {"gain", "cover", "count"}, default "gain"
            What to add up over a feature's splits: their gains, their Hessian sums, or their number.

        Returns
        -------
        array of shape (n_features,)
            Each feature's fraction of the total. Any `derived_features` have entries of their own, at the end.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.feature_importances("count")
        array([1., 0.])
        """
        from gpuboost.analysis.explain.importance import importances

        return importances(self.model, kind)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the splits' total gain. A derived feature's is shared among its sources."""
        from gpuboost.analysis.explain.importance import input_importances

        return input_importances(self.model, "gain")

    def partial_dependence(
        self, X: Any, features: Any, grid: Any = None, *, output_margin: bool = False
    ) -> "PartialDependence":
        """Compute the mean prediction with one or two features set to each point of a grid.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
            The rows to average over.
        features : str, int, or a list of two
            The columns to vary, by name or index. The features that are derived from them move along.
        grid : int or list of values, optional
            The values to try, or how many to take from the quantiles of X or its most frequent categories. For two
            features, an int or a list with such an entry for each. By default 50, or 20 each for two features.
        output_margin : bool, default False
            Return the margins: the sums of the trees, before the objective's link function.

        Returns
        -------
        PartialDependence

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.partial_dependence(X, 0, grid=[0, 3]).values
        array([0., 8.])
        """
        from gpuboost.analysis.explain.dependence import partial_dependence

        table, _, backend = self._predictor.prepare(X, None, EXPLAINING_WALKS)
        return partial_dependence(self.model, table, features, grid, output_margin, backend)

    def diagnose(
        self,
        X: Any,
        y: Any,
        eval_set: Any = None,
        *,
        sample_weight: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        refit: bool = False,
        objective: Callable[..., Any] | None = None,
    ) -> "Diagnosis":
        """Find what stopped each leaf from splitting, and judge whether the model is under-fitting.

        Parameters
        ----------
        X, y, sample_weight, qid, base_margin, groups
            The training rows, as they were given to the fit.
        eval_set : list or dict of (X, y) pairs or EvalSet, optional
            Each set gets learning curves. The last one that is not the training rows decides the verdict.
        refit : bool, default False
            Also fit again with one control loosened at a time, and base the verdict on that.
        objective : function, optional
            The loss of a model with a custom objective. An estimator passes its own.

        Returns
        -------
        Diagnosis
            Print it to read the verdict.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gpuboost import Dataset, train
        >>> X, y = load_diabetes(return_X_y=True)
        >>> X, y, held_out = X[:300], y[:300], (X[300:], y[300:])
        >>> model = train(Dataset(X, y), n_estimators=20, max_depth=2)
        >>> diagnosis = model.diagnose(X, y, eval_set=[held_out])
        >>> "max_depth" in str(diagnosis)
        True
        """
        from gpuboost.analysis.diagnosis.diagnose import diagnose
        from gpuboost.data.eval_set import EvalSet

        rows = EvalSet(X, y, sample_weight, qid, base_margin, groups)
        return diagnose(self.model, rows, eval_set, refit, objective, self.device, self.n_jobs)

    def complexity(
        self, max_depth: int | None = None, anchor: Any = -math.inf, *, missing: bool | None = None
    ) -> "Complexity":
        """Bound the model's complexity: the least total size of leaves of any trees with the same sum.

        Parameters
        ----------
        max_depth : int, optional
            The depth of those trees; 0 is no limit. By default the model's `max_depth`, or its deepest tree's.
        anchor : -inf, inf, or a list of those with one for each feature, derived ones too, default -inf
            Where the Hardy-Krause variation is anchored.
        missing : bool, optional
            Whether inputs with missing values count. By default they do if the splits show that training met some.

        Returns
        -------
        Complexity

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> round(float(model.complexity().upper), 6)
        8.0
        """
        from gpuboost.analysis.complexity.result import complexity

        return complexity(self.model, max_depth, anchor, missing, check_machine(self.device, self.n_jobs).n_jobs)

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
    ) -> "Booster":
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
        Booster
            A new model. Its `compression` says how well that went.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gpuboost import Dataset, train
        >>> X, y = load_diabetes(return_X_y=True)
        >>> X, y, held_out = X[:300], y[:300], (X[300:], y[300:])
        >>> model = train(Dataset(X, y), n_estimators=20, max_depth=2)
        >>> smaller = model.compress(X, y, eval_set=held_out, tolerance=0.05)
        >>> len(smaller.rules()) < len(model.rules())
        True
        """
        from gpuboost.analysis.compression.compress import compress
        from gpuboost.data.eval_set import EvalSet

        rows = EvalSet(X, y, sample_weight, None, base_margin, groups)
        model, compression = compress(self.model, rows, eval_set, tolerance, max_rules, self.device, self.n_jobs)
        smaller = Booster(model, self.device, self.n_jobs)
        smaller.compression = compression
        return smaller

    def rules(self) -> "Rules":
        """List the model's leaves as weighted rules.

        Returns
        -------
        Rules
            A table in which equal rules are merged, and those that move the margin most come first.

        Examples
        --------
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> sorted(rule.weight for rule in model.rules())
        [-4.0, 4.0]
        """
        from gpuboost.analysis.rules.table import rules

        return rules(self.model)

    def report(
        self,
        X: Any,
        y: Any,
        eval_set: Any = None,
        *,
        path: str | os.PathLike[str] | None = None,
        sample_weight: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        objective: Callable[..., Any] | None = None,
    ) -> "Report":
        """Diagnose and explain the model on one HTML page. This needs matplotlib.

        Parameters
        ----------
        X, y, sample_weight, qid, base_margin, groups
            The training rows, as they were given to the fit.
        eval_set : list or dict of (X, y) pairs or EvalSet, optional
            Each set gets learning curves. The last one that is not the training rows decides the verdict.
        path : str or path-like, optional
            A file to write the page to.
        objective : function, optional
            The loss of a model with a custom objective. An estimator passes its own.

        Returns
        -------
        Report
            A notebook shows it as the page.

        Examples
        --------
        >>> import os
        >>> import tempfile
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0], [1], [2], [3]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=2)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     report = model.report(X, y, path=f"{folder}/report.html")
        ...     os.listdir(folder)
        ['report.html']
        """
        from gpuboost.data.eval_set import EvalSet
        from gpuboost.plot.report import report

        result = report(self, EvalSet(X, y, sample_weight, qid, base_margin, groups), eval_set, objective)
        if path is not None:
            result.save(path)
        return result

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, with its parameters, feature names and classes.

        Parameters
        ----------
        path : str or path-like
            The file to write. It is JSON, unless its name ends in .gpuboost: that binary form loads far more quickly.
            A failed or interrupted save leaves an earlier file whole.

        Examples
        --------
        >>> import os
        >>> import tempfile
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=50)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save_model(f"{folder}/model.json")
        ...     os.listdir(folder)
        ['model.json']
        """
        write_model(self.model, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Booster":
        """Read a model that `save_model` wrote.

        Parameters
        ----------
        path : str or path-like
            The file to read.

        Returns
        -------
        Booster

        Raises
        ------
        ValueError
            If the file is damaged, is not a gpuboost model, or has a newer format.

        Examples
        --------
        >>> import tempfile
        >>> from gpuboost import Booster, Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     train(Dataset(X, y), n_estimators=50).save_model(f"{folder}/model.json")
        ...     model = Booster.load(f"{folder}/model.json")
        >>> model.predict(X).round()
        array([0., 0., 8., 8.])
        """
        return cls(read_model(path))

    def to_xgboost(
        self,
        *,
        categories: Any = None,
        store_labels: bool = True,
        store_intercepts: bool = True,
        missing_as_zero: bool | None = None,
        allow_merging: bool = False,
        vector_leaves: bool | None = None,
    ) -> Any:
        """Convert the model to XGBoost's own, which gives the same answers. This needs the xgboost package.

        Parameters
        ----------
        categories : data frame, or dict of lists by feature, optional
            The categories that XGBoost will meet, in the order of their codes. It refuses a frame with others.
        store_labels : bool, default True
            Let XGBoost match a frame's categories by name, which needs XGBoost 3.1. If False, it goes by their codes.
            treelite needs False.
        store_intercepts : bool, default True
            Give each class or target its own intercept, which needs XGBoost 3.1. If False, the first round adds them,
            and a `base_margin` does not replace them.
        missing_as_zero : bool, optional
            Send missing values where 0 goes. XGBoost then scores sparse rows as gpuboost does, but not NaN.
            By default this is done for a model that was fitted on sparse rows.
        allow_merging : bool, default False
            Export even if the model tells apart values that are equal in float32, to which XGBoost casts its input.
        vector_leaves : bool, optional
            Keep the model's vector leaves, if it has them. If False, each output gets its own copy of each tree, which
            shap, onnxmltools and XGBoost before 3.5 need. By default they are kept unless an untuned fit chose them.

        Returns
        -------
        xgboost.Booster
            A model whose trees use `derived_features` raises `ValueError`, since XGBoost cannot compute them.

        Examples
        --------
        >>> import numpy as np
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0)
        >>> model.to_xgboost().inplace_predict(np.array(X)).tolist()
        [0.0, 0.0, 8.0, 8.0]
        """
        from gpuboost.xgboost_format.conversion import to_xgboost

        return to_xgboost(
            self.model,
            categories=categories,
            store_labels=store_labels,
            store_intercepts=store_intercepts,
            missing_as_zero=missing_as_zero,
            allow_merging=allow_merging,
            vector_leaves=vector_leaves,
        )

    def save_xgboost(
        self,
        path: str | os.PathLike[str],
        *,
        categories: Any = None,
        store_labels: bool = True,
        store_intercepts: bool = True,
        missing_as_zero: bool | None = None,
        allow_merging: bool = False,
        vector_leaves: bool | None = None,
    ) -> None:
        """Write the model as a file that XGBoost loads. This does not need the xgboost package.

        Parameters
        ----------
        path : str or path-like
            The file to write. Its name must end in .json or .ubj, which chooses the format.
        categories : data frame, or dict of lists by feature, optional
            The categories that XGBoost will meet, in the order of their codes. It refuses a frame with others.
        store_labels : bool, default True
            Let XGBoost match a frame's categories by name, which needs XGBoost 3.1. If False, it goes by their codes.
            treelite needs False.
        store_intercepts : bool, default True
            Give each class or target its own intercept, which needs XGBoost 3.1. If False, the first round adds them,
            and a `base_margin` does not replace them.
        missing_as_zero : bool, optional
            Send missing values where 0 goes. XGBoost then scores sparse rows as gpuboost does, but not NaN.
            By default this is done for a model that was fitted on sparse rows.
        allow_merging : bool, default False
            Export even if the model tells apart values that are equal in float32, to which XGBoost casts its input.
        vector_leaves : bool, optional
            Keep the model's vector leaves, if it has them. If False, each output gets its own copy of each tree, which
            shap, onnxmltools and XGBoost before 3.5 need. By default they are kept unless an untuned fit chose them.

        Examples
        --------
        >>> import os
        >>> import tempfile
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=50)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save_xgboost(f"{folder}/model.ubj")
        ...     os.listdir(folder)
        ['model.ubj']
        """
        from gpuboost.xgboost_format.conversion import save_xgboost

        save_xgboost(
            self.model,
            path,
            categories=categories,
            store_labels=store_labels,
            store_intercepts=store_intercepts,
            missing_as_zero=missing_as_zero,
            allow_merging=allow_merging,
            vector_leaves=vector_leaves,
        )

    @classmethod
    def from_xgboost(cls, model_or_path: Any, *, categories: Any = None) -> "Booster":
        """Import a model from XGBoost.

        Parameters
        ----------
        model_or_path : xgboost.Booster, XGBoost estimator, path or bytes
            A live model, or its JSON or UBJSON file. Reading a file does not need the xgboost package.
        categories : data frame, or dict of lists by feature, optional
            The training frame or its categories, for a model that stores only their codes.

        Returns
        -------
        Booster
            As in XGBoost, it reads an entry that sparse rows do not store as missing.

        Examples
        --------
        >>> import tempfile
        >>> from gpuboost import Booster, Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     train(Dataset(X, y), n_estimators=50).save_xgboost(f"{folder}/model.ubj")
        ...     model = Booster.from_xgboost(f"{folder}/model.ubj")
        >>> model.predict(X).round()
        array([0., 0., 8., 8.])
        """
        from gpuboost.xgboost_format.conversion import from_xgboost

        return cls(from_xgboost(model_or_path, categories))

    @classmethod
    def from_lightgbm(cls, model_or_path: Any, *, frame: Any = None) -> "Booster":
        """Import a model from LightGBM.

        Parameters
        ----------
        model_or_path : lightgbm.Booster, LightGBM estimator, path, str or bytes
            A live model, its text file, or that text. Reading a file does not need the lightgbm package.
        frame : data frame, optional
            The training frame, whose rows are not read. It tells what a file does not: which names had spaces, and
            which columns were of a category type.

        Returns
        -------
        Booster
            It predicts what LightGBM does. A model that gpuboost cannot hold, or a damaged file, raises `ValueError`.

        Examples
        --------
        >>> import lightgbm
        >>> import numpy as np
        >>> from gpuboost import Booster
        >>> X, y = np.arange(100.0).reshape(-1, 1), np.repeat([0.0, 8.0], 50)
        >>> theirs = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 50)
        >>> Booster.from_lightgbm(theirs).predict([[10], [90]]).round()
        array([0., 8.])
        """
        from gpuboost.lightgbm_format.importing import from_lightgbm

        return cls(from_lightgbm(model_or_path, frame))

    def to_onnx(
        self, path: str | os.PathLike[str] | None = None, *, dtype: Any = "float64", base_margin: bool = False
    ) -> "onnx.ModelProto":
        """Export the model as a standard ONNX graph. This needs the onnx package.

        Parameters
        ----------
        path : str or path-like, optional
            A file to write the graph to.
        dtype : {"float64", "float32"}, default "float64"
            The type of the numeric inputs. The graph itself works in float64.
        base_margin : bool, default False
            Add an input of this name, which acts as the argument of `predict` does.

        Returns
        -------
        onnx.ModelProto
            It has an input of shape (n_rows,) for each named column, or else the matrix ``X``. A classifier's outputs
            are ``label`` and ``probabilities``, and any other model's is ``prediction``.

        Examples
        --------
        >>> import numpy as np
        >>> import onnxruntime
        >>> from gpuboost import Dataset, train
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> model = train(Dataset(X, y), n_estimators=50)
        >>> session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
        >>> session.run(None, {"X": np.array(X, np.float64)})[0].round()
        array([0., 0., 8., 8.])
        """
        from gpuboost.onnx_format.exporting import to_onnx

        return to_onnx(self.model, path, dtype, base_margin)

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self.model, self.device, self.n_jobs)

    def __repr__(self) -> str:
        return f"<Booster: {self.model.params['objective']}, {self.n_trees} trees, {self.n_features} features>"
