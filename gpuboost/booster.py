"""The fitted model."""

import copy
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.analysis.explain.dependence import PartialDependence, partial_dependence
from gpuboost.analysis.explain.importance import importances
from gpuboost.analysis.explain.shap import Kind, explain
from gpuboost.backends.protocol import Backend
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import read_columns
from gpuboost.data.input.tables import Table, read_table
from gpuboost.model.file import read_model, write_model
from gpuboost.model.frames import trees_to_dataframe
from gpuboost.model.model import Model
from gpuboost.model.prediction import check_machine, choose_backend, find_leaves, map_rows
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, device_of, namespace

if TYPE_CHECKING:
    from gpuboost.analysis.complexity.result import Complexity
    from gpuboost.analysis.compression.path import Compression
    from gpuboost.analysis.diagnosis.result import Diagnosis
    from gpuboost.analysis.rules.table import Rules
    from gpuboost.plot.report import Report

GPU_WORTHY_WALKS = 1 << 20  # rows times trees; fewer are done on the CPU before they could reach a GPU
EXPLAINING_WALKS = 32  # about what SHAP values or a partial dependence cost, in predictions


class Booster:
    """A model, from `train`, `Booster.load` or an estimator's `booster_`.

    Attributes
    ----------
    device, n_jobs
        Where `predict` works on host arrays, and with how many threads. You may change them. Every device gives the
        same predictions, so a model whose GPU is absent uses the CPU.
    compression : Compression or None
        In a result of `compress`, how well that went. A saved file does not keep it.
    """

    compression: "Compression | None" = None

    def __init__(self, model: Model, device: str = "auto", n_jobs: int = -1) -> None:
        self.model = model
        self.device = device
        self.n_jobs = n_jobs

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter that shaped the model, whether set or chosen."""
        return dict(self.model.params)

    @property
    def feature_names(self) -> Sequence[str] | None:
        """The column names of the fit, if all were text."""
        return self.model.feature_names

    @property
    def n_features(self) -> int:
        return self.model.n_features

    @property
    def n_trees(self) -> int:
        return self.model.forest.n_trees

    @property
    def n_rounds(self) -> int:
        return self.model.forest.n_rounds

    @property
    def best_iteration(self) -> int | None:
        """After early stopping, the best round, counted from 0. The model ends with it."""
        return (self.model.history or {}).get("best_iteration")

    @property
    def best_score(self) -> float | None:
        """After early stopping, the deciding metric at the best round."""
        return (self.model.history or {}).get("best_score")

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Each evaluation set's metrics after each round."""
        return copy.deepcopy((self.model.history or {}).get("evals", {}))

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        *,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Array:
        """Predict values or probabilities, or with `output_margin` the sums before the link.

        Parameters
        ----------
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.
        iteration_range : (begin, end), optional
            Use only the rounds from `begin` up to `end`; an end of 0 means all.

        Returns
        -------
        float64 array of shape (n_rows,) for one output, else (n_rows, n_outputs)
            A CuPy array if X is on a GPU, else a NumPy array. The objective multi:softmax gives class indices instead.
        """
        predictions = self.predict_outputs(X, output_margin, base_margin=base_margin, iteration_range=iteration_range)
        with device_of(predictions):
            if not output_margin and self.model.objective.predicts_class:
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
        """Like `predict`, but always of shape (n_rows, n_outputs)."""
        forest, objective = self.model.forest, None if output_margin else self.model.objective
        n_outputs, trees = forest.n_outputs, None
        if iteration_range is not None:  # of the whole forest, which backends keep ready
            begin, end = _read_range(iteration_range, self.n_rounds)
            trees = range(begin * n_outputs, end * n_outputs)
        table, backend = self._read_rows(X, forest, forest.n_trees if trees is None else len(trees))
        margins = self._starts(base_margin, table, iteration_range)

        def write(rows: slice, block: Array, outputs: Array) -> None:
            outputs[...] = backend.put(forest.intercept if margins is None else margins[rows])
            backend.predict(block, forest, outputs, None, trees)
            if objective is not None:
                objective.transform(outputs, backend)

        return map_rows(write, table, n_outputs, np.dtype(np.float64), backend, for_kernels=True)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Array:
        """The leaf that each row reaches in each tree, as `Node` in `trees_to_dataframe`: int32 (n_rows, n_trees)."""
        return find_leaves(*self._prepare(X, iteration_range))

    def _prepare(self, X: Any, iteration_range: Any, walks: int = 1) -> tuple[Table, Forest, Backend]:
        forest = self.model.forest.rounds(*_read_range(iteration_range, self.n_rounds))
        table, backend = self._read_rows(X, forest, forest.n_trees * walks)
        return table, forest, backend

    def _read_rows(self, X: Any, forest: Forest, walks_per_row: int) -> tuple[Table, Backend]:
        """X as a table that the forest can read, and the backend that is worth using for it."""
        table = read_table(X, self.model.schema)
        table.check_width(self.n_features, "the model")
        if forest.sets or not table.is_sparse:  # a look at every feature's labels takes longer than a sparse row
            table = read_table(table, categories=self.model.categories)
        is_small = table.n_rows * walks_per_row < GPU_WORTHY_WALKS
        return table, choose_backend(table, self.device, self.n_jobs, is_small)

    def trees_to_dataframe(self) -> Any:
        """One row for each node, as a pandas data frame with XGBoost's columns.

        A leaf's Gain is its value. Category lists the labels that a split sends right, to No. Times show as times.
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
        """What each feature adds to each row's margin, by exact TreeSHAP. The last column is the bias.

        `approximate` credits each split on the row's own path with the change in the mean below it instead.

        Returns
        -------
        float64 array of shape (n_rows, n_features + 1), or (n_rows, n_outputs, n_features + 1), where X lives
        """
        return self._explain(X, base_margin, iteration_range, "path" if approximate else "values")

    def shap_interaction_values(
        self, X: Any, *, base_margin: Any = None, iteration_range: tuple[int, int] | None = None
    ) -> Array:
        """Like `shap_values`, with one more axis of n_features + 1 over which each value is spread.

        A pair's effect is halved between its two cells, and the diagonal has the main effects and the bias.
        """
        return self._explain(X, base_margin, iteration_range, "interactions")

    def _explain(self, X: Any, base_margin: Any, iteration_range: Any, kind: Kind) -> Array:
        table, forest, backend = self._prepare(X, iteration_range, EXPLAINING_WALKS)
        return explain(table, forest, backend, kind, self._starts(base_margin, table, iteration_range))

    def _starts(self, base_margin: Any, table: Table, iteration_range: Any) -> Array | None:
        """The rows' own starting margins. A constant that was fitted on top of such margins counts with round 0."""
        forest = self.model.forest
        margins = _read_base_margin(base_margin, table, forest)
        if margins is None or not self.model.adds_intercept or (iteration_range is not None and iteration_range[0]):
            return margins
        with device_of(margins):
            return margins + namespace(margins).asarray(forest.intercept)

    def feature_importances(self, kind: str = "gain") -> np.ndarray:
        """Each feature's share of the splits' total "gain", "cover" or "count"."""
        return importances(self.model, kind)

    @property
    def feature_importances_(self) -> np.ndarray:
        """`feature_importances` by gain."""
        return self.feature_importances()

    def partial_dependence(
        self, X: Any, features: Any, grid: Any = None, *, output_margin: bool = False
    ) -> PartialDependence:
        """The mean prediction for the rows of X with one or two features set to each point of a grid.

        Parameters
        ----------
        features : a column name or index, or a list of two
        grid : int or values, or for two features an int or a list of one of those for each, optional
            The values to try, or how many: quantiles of X, or its most frequent categories. 50, or 20 each for two.
        """
        table, _, backend = self._prepare(X, None, EXPLAINING_WALKS)
        return partial_dependence(self.model, table, features, grid, output_margin, backend)

    # The analyses below load on first use, which keeps `import gpuboost` quick.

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
        """Find what refused the best split of every leaf, and whether the model is under-fitting.

        Parameters
        ----------
        X, y, sample_weight, qid, base_margin, groups
            As they were given to the fit.
        eval_set : as for `train`, optional
            Each set gets curves. The last one that is not the training rows judges the verdict and the refits.
        refit : bool
            Also fit again with one control loosened at a time, and base the verdict on that.
        objective : function, optional
            The loss of a model with a custom objective. An estimator passes its own.
        """
        from gpuboost.analysis.diagnosis.diagnose import diagnose

        rows = EvalSet(X, y, sample_weight, qid, base_margin, groups)
        return diagnose(self.model, rows, eval_set, refit, objective, self.device, self.n_jobs)

    def complexity(
        self, max_depth: int | None = None, anchor: Any = -math.inf, *, missing: bool | None = None
    ) -> "Complexity":
        """Bound the least total |weight| over all ways to write the model's function as a sum of trees.

        Parameters
        ----------
        max_depth : int, optional
            The depth of those trees; 0 is no limit. By default the model's `max_depth`, or its deepest tree's.
        anchor : -inf, inf, or a list of those with one for each feature
            Where the Hardy-Krause variation is anchored.
        missing : bool, optional
            Whether inputs with missing values count. By default they do if the splits show that training met some.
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
        """A model of few rules with about the same loss on new rows. Its `compression` says how well that went.

        Parameters
        ----------
        X, y, sample_weight, base_margin, groups
            The rows to fit the rules on; best those that the model was fitted on.
        eval_set : (X, y) or EvalSet, optional
            Rows that the model was not fitted on, to choose the number of rules by. Of a list, the last counts.
            Without it, the model is refitted on most of X and judged on the rest, up to five times.
        tolerance : float, default 0.01
            The share by which the loss may rise. If no model meets it, a warning says so and the best is returned.
        max_rules : int, optional
            By default 4,000 for each output.
        """
        from gpuboost.analysis.compression.compress import compress

        rows = EvalSet(X, y, sample_weight, None, base_margin, groups)
        model, compression = compress(self.model, rows, eval_set, tolerance, max_rules, self.device, self.n_jobs)
        smaller = Booster(model, self.device, self.n_jobs)
        smaller.compression = compression
        return smaller

    def rules(self) -> "Rules":
        """The leaves as a table of weighted rules, with equal ones merged and those that move the margin most first."""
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
        """Diagnose and explain the model on one HTML page, which a notebook shows and `path` is written to.

        The other arguments are those of `diagnose`.
        """
        from gpuboost.plot.report import report

        result = report(self, EvalSet(X, y, sample_weight, qid, base_margin, groups), eval_set, objective)
        if path is not None:
            result.save(path)
        return result

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. A failed or interrupted save leaves an earlier file whole."""
        write_model(self.model, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Booster":
        """Read a file from `save_model`. A damaged, foreign or newer one raises `ValueError`."""
        return cls(read_model(path))

    def to_xgboost(self, **options: Any) -> Any:
        """The model as an `xgboost.Booster`, which gives the same answers.

        Parameters
        ----------
        categories : data frame, or dict of lists by feature, optional
            The categories that XGBoost will meet, in the order of their codes. It refuses a frame with others.
        store_labels : bool, default True
            Let XGBoost match a frame's categories by label. treelite refuses a model that does.
        store_intercepts : bool, default True
            Give each class or target its own intercept, which needs XGBoost 3.1. If not, the first round adds them.
        missing_as_zero : bool, optional
            Send missing values where 0 goes. XGBoost then scores sparse rows as gpuboost does, but not NaN.
            By default, a model that was fitted on sparse rows does.
        allow_merging : bool, default False
            Export even if the model tells apart values that are one float32.
        """
        from gpuboost.xgboost_format.conversion import to_xgboost

        return to_xgboost(self.model, **options)

    def save_xgboost(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write XGBoost's .json or .ubj file, with the options of `to_xgboost`. It needs no xgboost installed."""
        from gpuboost.xgboost_format.conversion import save_xgboost

        save_xgboost(self.model, path, **options)

    @classmethod
    def from_xgboost(cls, model_or_path: Any, *, categories: Any = None) -> "Booster":
        """Read an XGBoost Booster or estimator, or its JSON or UBJSON file by path or as bytes.

        `categories` is the training frame, or a dict of labels by feature, for a model that stores only their codes.
        As in XGBoost, an entry that sparse rows do not store is missing to the result.
        """
        from gpuboost.xgboost_format.conversion import from_xgboost

        return cls(from_xgboost(model_or_path, categories))

    def __repr__(self) -> str:
        return f"<Booster: {self.model.params['objective']}, {self.n_trees} trees, {self.n_features} features>"


def _read_range(iteration_range: Any, n_rounds: int) -> tuple[int, int]:
    if iteration_range is None:
        return 0, n_rounds
    is_pair = isinstance(iteration_range, tuple | list) and len(iteration_range) == 2
    if not is_pair or not all(isinstance(bound, numbers.Integral) for bound in iteration_range):
        raise TypeError(f"iteration_range must be two integers, (begin, end), not {iteration_range!r}.")
    begin, end = int(iteration_range[0]), int(iteration_range[1]) or n_rounds
    if not 0 <= begin <= end <= n_rounds:
        raise ValueError(f"iteration_range {tuple(iteration_range)} does not lie within the model's {n_rounds} rounds.")
    return begin, end


def _read_base_margin(base_margin: Any, table: Table, forest: Forest) -> Array | None:
    if base_margin is None:
        return None
    shape = table.n_rows, forest.n_outputs
    margins = read_columns(base_margin, "base_margin", shape[0])
    margins = margins[:, None] if margins.ndim == 1 else margins.T
    if margins.shape != shape:
        raise ValueError(f"base_margin must have shape {shape}, with a column for each output, not {margins.shape}.")
    with device_of(margins):
        if not bool(namespace(margins).isfinite(margins).all()):
            raise ValueError("base_margin contains NaN or infinity.")
    return margins
