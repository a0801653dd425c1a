"""The `Booster`. It holds the state, and leaves the work to the other modules of this package."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gpuboost.model.model import Model
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, as_array, to_host
from gpuboost.xgboost._booster.configuration import read_config, write_config
from gpuboost.xgboost._booster.dumps import FeatureMap, dump_trees, write_dump
from gpuboost.xgboost._booster.feature_info import FeatureInfo
from gpuboost.xgboost._booster.grow import EmptyDataUpdater, GrowUpdater
from gpuboost.xgboost._booster.inspection import score_features, split_value_histogram, trees_frame
from gpuboost.xgboost._booster.model_files import from_document, to_document
from gpuboost.xgboost._booster.prediction import (
    Predictor,
    finish_outputs,
    inplace_table,
    matrix_table,
    read_base_margin,
    read_range,
    squeeze_outputs,
)
from gpuboost.xgboost._booster.refresh import RefreshPruneUpdater
from gpuboost.xgboost._booster.slicing import slice_model
from gpuboost.xgboost._booster.snapshot import Snapshot
from gpuboost.xgboost._booster.updater import Gradients, Updater, score_model
from gpuboost.xgboost._data.features import Categories
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.metrics import metric_names, score_of_no_rows
from gpuboost.xgboost._settings.parameters import Parameters, Settings
from gpuboost.xgboost._settings.translation import blank_model, count_outputs, with_settings
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error, unsupported
from gpuboost.xgboost.objective import Objective
from gpuboost.xgboost_format.documents import Document, encode_document, read_document, write_document

Evals = Sequence[tuple[DMatrix, str]]
CustomObjective = Callable[[np.ndarray, DMatrix], tuple[Any, Any]] | Objective
CustomMetric = Callable[[np.ndarray, DMatrix], Any]  # gives (name, value), or a list of those
Scores = list[tuple[str, str, float]]  # the set's name, the metric's name and the score

FREE_TO_CHANGE = {"learning_rate", "verbosity", "validate_parameters"}  # between rounds, with no new updater


class Booster:
    """A boosted model with its parameters. `train` makes one, and so does loading a file.

    Indexing picks rounds: `booster[:10]` is a new booster with the first ten.

    Parameters
    ----------
    params : dict, or list of (name, value), optional
        XGBoost's parameters.
    cache : sequence of DMatrix, optional
        Matrices from which to take the features' number, names and types.
    model_file : str, path, bytes or Booster, optional
        A model file, the result of `save_raw`, or a booster to copy.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> booster = xgb.Booster({"objective": "binary:logistic"}, [dtrain])
    >>> for iteration in range(3):
    ...     booster.update(dtrain, iteration)
    >>> booster.predict(dtrain).shape
    (20,)
    >>> xgb.Booster(model_file=booster[:2].save_raw()).num_boosted_rounds()
    2
    """

    def __init__(
        self, params: Parameters | None = None, cache: Sequence[DMatrix] | None = None, model_file: Any = None
    ) -> None:
        self._settings = Settings()
        self._attributes: dict[str, str] = {}
        self._features = FeatureInfo()
        self._fitted: Model | None = None  # without the updater's rounds; None until the base score is fixed
        self._updater: Updater | None = None
        self._old_trees: Forest | None = None  # those that process_type=update goes through
        self._last_predictor: Predictor | None = None
        if isinstance(model_file, Booster):
            vars(self).update(model_file.__getstate__())
        elif isinstance(model_file, str | os.PathLike | bytes | bytearray):
            self.load_model(model_file)
        elif model_file is not None:
            raise TypeError(f"Unknown type of model_file: {type(model_file)}.")
        for matrix in cache or ():
            self._adopt_features(matrix)
        self.set_param(params or {})

    # The model and its parameters

    def _model(self, matrix: DMatrix | None = None) -> Model:
        """Return the native model so far. Before any round it has no trees, and `matrix` tells its outputs."""
        if self._updater is not None:
            return self._updater.model()
        if self._fitted is not None:
            return self._fitted
        if not self._features.n_features:
            raise XGBoostError("0 feature is supplied: the booster has been neither trained nor loaded.")
        with as_xgboost_error():
            n_outputs = count_outputs(self._settings, matrix)
            return blank_model(self._settings, self._features.n_features, self._features.categorical, n_outputs)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._model(), self._settings, self._features)

    def _adopt_features(self, matrix: DMatrix) -> None:
        self._features = self._features.completed_by(matrix, has_trees=self.num_boosted_rounds() > 0)

    def num_boosted_rounds(self) -> int:
        """Return the number of rounds. Each has `num_parallel_tree` trees for each output.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 3).num_boosted_rounds()
        3
        """
        if self._updater is not None:
            return self._updater.n_rounds // self._settings.n_parallel
        return 0 if self._fitted is None else self._fitted.forest.n_rounds // self._settings.n_parallel

    def num_features(self) -> int:
        """Return the number of features, or 0 before the booster has seen data or loaded a model.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).num_features()
        1
        """
        return self._features.n_features

    def reset(self) -> Self:
        """Release the memory that training holds. The model stays as it is.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).reset().num_boosted_rounds()
        1
        """
        self._last_predictor = None
        if self._updater is not None:
            self._fitted = self._updater.model()
            self._updater = None
        return self

    def set_param(self, params: Parameters | str, value: Any = None) -> None:
        """Set parameters for the rounds to come. A new objective or base score also changes predictions.

        Parameters
        ----------
        params : str, dict, or list of (name, value)
            One name, or several names with their values. Values of `eval_metric` join the earlier ones.
        value : optional
            The value, if `params` is one name.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.Booster().set_param({"max_depth": 2, "eta": 0.1})
        """
        settings = copy.copy(self._settings)
        n_parallel = self._settings.n_parallel
        changed = settings.update({params: value} if isinstance(params, str) else params)
        if settings.n_parallel != n_parallel and self.num_boosted_rounds():
            raise XGBoostError(f"The booster has rounds with num_parallel_tree={n_parallel}, so that cannot change.")
        if self._updater is not None and changed and (self._updater.is_ahead or changed - FREE_TO_CHANGE):
            self.reset()
        if self._fitted is not None and self._updater is None and changed - FREE_TO_CHANGE:
            self._fitted = with_settings(self._fitted, settings, "base_score" in changed)
        self._settings.given = settings.given  # in place, since the updater shares the object

    def attr(self, key: str) -> str | None:
        """Return one attribute.

        Parameters
        ----------
        key : str
            Its name.

        Returns
        -------
        str or None
            None if it is not set.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.Booster().attr("owner") is None
        True
        """
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        """Return all attributes, as a dict of text sorted by name.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.Booster().attributes()
        {}
        """
        return dict(sorted(self._attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Set attributes, which are saved with the model.

        Parameters
        ----------
        **kwargs
            Values by name. Each is kept as text, and None deletes the attribute.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.Booster().set_attr(owner="pricing", version=2)
        """
        merged = self._attributes | kwargs
        self._attributes = {key: str(value) for key, value in merged.items() if value is not None}

    def _early_stopping_attr(self, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"`{key}` is only defined when early stopping is used.")
        return value

    @property
    def best_iteration(self) -> int:
        """The best round of early stopping, counted from 0.

        `predict` still uses all rounds, unless it is given `iteration_range=(0, best_iteration + 1)`.
        """
        return int(self._early_stopping_attr("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        """The score of the best round. It exists only after early stopping."""
        return float(self._early_stopping_attr("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def feature_names(self) -> list[str] | None:
        """The features' names, or None. They can be set."""
        return copy.copy(self._features.names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._features = dataclasses.replace(self._features, names=None if names is None else list(names) or None)

    @property
    def feature_types(self) -> list[str] | None:
        """The features' types as `DMatrix` spells them, or None. They can be set."""
        return copy.copy(self._features.types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._features = dataclasses.replace(self._features, types=None if types is None else list(types) or None)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the categories that the model knows for each categorical feature.

        Parameters
        ----------
        export_to_arrow : bool, default False
            Has no effect: the result always has `to_arrow`.

        Returns
        -------
        Categories
            Pass it as `feature_types` to give another data frame the same codes.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).get_categories().empty()
        True
        """
        features = self._features
        return Categories(features.categories, features.names or list(map(str, range(features.n_features))))

    # Training

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round. Bins and margins are kept from one call to the next.

        Parameters
        ----------
        dtrain : DMatrix
            The training data.
        iteration : int
            The round's number, which is passed on to an `Objective`.
        fobj : callable or Objective, optional
            A custom objective: `fobj(margins, dtrain)` returns the gradient and the Hessian.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.Booster().update(xgb.DMatrix([[0], [1]], [0, 8]), 0)
        """
        if fobj is None:
            self._add_round(dtrain)
        else:
            self.boost(dtrain, iteration, fobj=fobj)

    def boost(
        self, dtrain: DMatrix, iteration: int, grad: Any = None, hess: Any = None, fobj: CustomObjective | None = None
    ) -> None:
        """Add one round that fits the given gradients, or those of `fobj`. Row weights are not applied.

        Parameters
        ----------
        dtrain : DMatrix
            The training data.
        iteration : int
            The round's number, which is passed on to an `Objective`.
        grad, hess : array of shape (n_rows,) or (n_rows, n_outputs), optional
            The loss's first and second derivatives by the margin. Give these or `fobj`.
        fobj : callable or Objective, optional
            A custom objective: `fobj(margins, dtrain)` returns the gradient and the Hessian.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.Booster().boost(xgb.DMatrix([[0], [1]]), 0, grad=[4.0, -4.0], hess=[1.0, 1.0])
        """
        if (fobj is None) == (grad is None) or (grad is None) != (hess is None):
            raise ValueError("Provide either the objective, or the gradient and hessian, not both.")
        self._adopt_features(dtrain)
        if fobj is not None:
            margins = finish_outputs(self._training_margins(dtrain), self._settings, is_margin=True)
            grad, hess = fobj(iteration, margins, dtrain) if isinstance(fobj, Objective) else fobj(margins, dtrain)
        self._add_round(dtrain, (_by_row(grad, dtrain.num_row()), _by_row(hess, dtrain.num_row())))

    def _training_margins(self, matrix: DMatrix) -> np.ndarray:
        """Return a copy of the margins at which a custom objective takes the next round's gradients."""
        if self._updater is not None and self._updater.can_continue(matrix, is_custom=True):
            return self._updater.training_margins()
        starts_over = self._settings["process_type"] == "update" and self._old_trees is None
        return self._margins(matrix, range(0 if starts_over else self.num_boosted_rounds())).copy()

    def _add_round(self, matrix: DMatrix, gradients: Gradients | None = None, n_expected: int = 1) -> None:
        """Add one round. `n_expected` are likely to come with nothing changed between them, and may grow at once."""
        with as_xgboost_error():
            if self._updater is None or not self._updater.can_continue(matrix, gradients is not None):
                self.reset()
                self._adopt_features(matrix)
                self._updater = self._make_updater(matrix, gradients, n_expected)
                if not self._settings["eval_metric"]:  # later metrics join the default one
                    self._settings.update({"eval_metric": metric_names(self._settings)})
            try:
                self._updater.add_round(gradients, n_expected)
            except BaseException:
                self.reset()  # the grower's margins are void
                raise

    def _make_updater(self, matrix: DMatrix, gradients: Gradients | None, n_expected: int) -> Updater:
        """Return the updater for `process_type`: one that grows new trees, or one that reworks the old ones."""
        start = self._model(matrix)
        settings = self._settings
        categories = self._features.categories
        if settings["process_type"] == "default":
            self._old_trees = None
            if not matrix.num_row():
                return EmptyDataUpdater(matrix, categories, start, settings, gradients)
            return GrowUpdater(matrix, categories, start, settings, gradients, self._fitted is None, n_expected)
        old_trees = self._old_trees or start.forest.expanded()  # the updaters give a leaf one value
        if self._old_trees is None:
            start = dataclasses.replace(start, forest=old_trees.trees(0, 0, old_trees.intercept))
        if not old_trees.n_trees:
            raise XGBoostError("process_type=update needs trees to update. Pass a model as xgb_model.")
        updater = RefreshPruneUpdater(matrix, categories, start, settings, gradients, old_trees)
        self._old_trees = old_trees
        return updater

    # Evaluation

    def eval_set(
        self, evals: Evals, iteration: int = 0, feval: CustomMetric | None = None, output_margin: bool = True
    ) -> str:
        """Score the model on several sets.

        Parameters
        ----------
        evals : sequence of (DMatrix, str)
            The sets and their names.
        iteration : int, default 0
            The number that starts the line.
        feval : callable, optional
            A custom metric: `feval(predictions, matrix)` returns a name and a score, or a list of those.
        output_margin : bool, default True
            Give `feval` margins in place of predictions.

        Returns
        -------
        str
            `[iteration]`, and then a tab and `set-metric:score` for each score.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> dtrain = xgb.DMatrix([[0], [1]], [0, 8])
        >>> line = xgb.train({}, dtrain, 1).eval_set([(dtrain, "train")])
        """
        cells = [f"\t{name}-{metric}:{value:.17f}" for name, metric, value in self._evaluate(evals)]
        custom = self._evaluate_custom(evals, feval, output_margin)
        cells += [f"\t{name}-{metric}:{value:.6f}" for name, metric, value in custom]
        return f"[{iteration}]{''.join(cells)}"

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """Score the model on one set.

        Parameters
        ----------
        data : DMatrix
            The set, with its labels.
        name : str, default "eval"
            Its name in the result.
        iteration : int, default 0
            The number that starts the line.

        Returns
        -------
        str
            A line as from `eval_set`.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> dtrain = xgb.DMatrix([[0], [1]], [0, 8])
        >>> line = xgb.train({}, dtrain, 1).eval(dtrain, "train")
        """
        return self.eval_set([(data, name)], iteration)

    def _evaluate(self, evals: Evals) -> Scores:
        """Score each set by each built-in metric."""
        for matrix, name in evals:
            self._adopt_features(matrix)
            if not isinstance(name, str):
                raise TypeError(f"The name of an evaluation set must be a string, not {type(name).__name__}.")
        with as_xgboost_error():
            return [(name, *score) for matrix, name in evals for score in self._scores(matrix).items()]

    def _scores(self, matrix: DMatrix) -> dict[str, float]:
        if not matrix.num_row():
            self._settings.warn("Empty dataset: an evaluation set has no rows, so its scores mean nothing.")
            return {name: score_of_no_rows(name) for name in metric_names(self._settings)}
        if self._updater is not None:
            return self._updater.scores(matrix)
        return score_model(self._model(matrix), matrix, self._features.categories, self._settings)

    def _evaluate_custom(self, evals: Evals, feval: CustomMetric | None, output_margin: bool) -> Scores:
        """Score each set by a custom metric, if there is one."""
        if feval is None:
            return []
        scores = []
        for matrix, name in evals:
            result = feval(self.predict(matrix, output_margin=output_margin), matrix)
            results = result if isinstance(result, list) else [result]
            scores += [(name, metric, float(value)) for metric, value in results]
        return scores

    # Prediction

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        *,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Predict for a matrix. By default all rounds count, even after early stopping.

        Parameters
        ----------
        data : DMatrix
            The rows.
        output_margin : bool, default False
            Return the margins, without the objective's link.
        pred_leaf : bool, default False
            Return each row's leaf in each tree.
        pred_contribs : bool, default False
            Return SHAP values, with the bias as the last column.
        approx_contribs : bool, default False
            Use Saabas's faster approximation for those values.
        pred_interactions : bool, default False
            Return SHAP interaction values, as a square matrix for each row.
        validate_features : bool, default True
            Check that the feature names are those of the fit.
        training : bool, default False
            Has no effect, since there is no dropout.
        iteration_range : (int, int), default (0, 0)
            The first round to use, and the one after the last. An end of 0 means all rounds.
        strict_shape : bool, default False
            Keep the axis of the outputs even if there is only one.

        Returns
        -------
        float32 array
            Of shape (n_rows, n_outputs) for predictions and margins, (n_rows, n_outputs, n_features + 1) for SHAP
            values, and with that last axis twice for interactions. Leaves have the shape (n_rows, n_trees), or with
            `strict_shape` (n_rows, n_rounds, n_outputs, num_parallel_tree).

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 30).predict(xgb.DMatrix([[1]])).round()
        array([8.], dtype=float32)
        """
        if not isinstance(data, DMatrix):
            raise TypeError(f"Expecting data to be a DMatrix object, got: {type(data)}. See also `inplace_predict`.")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise ValueError("One type of prediction at a time.")
        if validate_features and data.num_row():
            self._features.check_names(data._names)
        self._features.check_types(data._types, data._categories)
        rounds = read_range(iteration_range, self.num_boosted_rounds())
        settings = self._settings
        with as_xgboost_error():
            if pred_leaf:
                predictor = self._predictor(self._snapshot().model_as_saved(), rounds)
                return predictor.leaves(matrix_table(data, self._features), settings, strict_shape)
            if pred_contribs or pred_interactions:
                values = self._predictor(self._model(data), rounds).shap_values(
                    matrix_table(data, self._features),
                    data._info.get("base_margin"),
                    settings,
                    interactions=pred_interactions,
                    approximate=approx_contribs,
                )
                return squeeze_outputs(values, strict_shape)
            margins = self._margins(data, rounds).copy()
            return to_host(finish_outputs(margins, settings, is_margin=output_margin, strict_shape=strict_shape))

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        """Predict for an array, a data frame or a sparse matrix, with no `DMatrix`.

        Parameters
        ----------
        data : array, data frame or sparse matrix of shape (n_rows, n_features)
            The rows.
        iteration_range : (int, int), default (0, 0)
            The first round to use, and the one after the last. An end of 0 means all rounds.
        predict_type : {"value", "margin"}, default "value"
            Whether to apply the objective's link.
        missing : float, default NaN
            A value that means missing, as NaN does.
        validate_features : bool, default True
            Check that the feature names are those of the fit.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        strict_shape : bool, default False
            Keep the axis of the outputs even if there is only one.

        Returns
        -------
        float32 array of shape (n_rows,) or (n_rows, n_outputs)
            A CuPy array if the rows are on a GPU.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 30).inplace_predict([[1]]).round()
        array([8.], dtype=float32)
        """
        if predict_type not in ("value", "margin"):
            raise XGBoostError(f'predict_type must be "value" or "margin", not {predict_type!r}.')
        if isinstance(data, DMatrix):
            raise TypeError("A DMatrix is not supported by inplace prediction. Use `predict`.")
        predictor = self._predictor(self._model(), read_range(iteration_range, self.num_boosted_rounds()))
        table = inplace_table(data, missing, self._features, validate_features)
        with as_xgboost_error():
            margins = predictor.margins(table, read_base_margin(base_margin, table.n_rows), self._settings)
        return finish_outputs(margins, self._settings, is_margin=predict_type == "margin", strict_shape=strict_shape)

    def _predictor(self, model: Model, rounds: range) -> Predictor:
        predictor = self._last_predictor
        source = (model, rounds, self._settings.n_parallel)
        if predictor is None or predictor.source != source:
            predictor = self._last_predictor = Predictor(*source)
        return predictor

    def _margins(self, matrix: DMatrix, rounds: range) -> np.ndarray:
        """Return margins from a prediction cache, so they must not be changed."""
        updater = self._updater
        if updater and not updater.is_ahead and len(rounds) == self.num_boosted_rounds() and matrix.num_row():
            return updater.margins(matrix)  # between two rounds, only the new trees need a walk
        return self._predictor(self._model(matrix), rounds).cached_margins(matrix, self._features, self._settings)

    # Inspection

    def get_dump(self, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Write out each tree as text.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map: a text file with a line of index, name and type for each feature.
        with_stats : bool, default False
            Also show each node's cover and each split's gain.
        dump_format : {"text", "json", "dot"}, default "text"
            The notation.

        Returns
        -------
        list of str

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).get_dump()[0].splitlines()[0]
        '0:[f0<0.5] yes=1,no=2,missing=2'
        """
        snapshot = self._snapshot()
        with as_xgboost_error():
            trees = dump_trees(snapshot.model_as_saved(), dump_format, with_stats, fmap, self._features.types)
        return snapshot.in_xgboost_order(trees)

    def dump_model(self, fout: Any, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text") -> None:
        """Write the trees of `get_dump` to a file. Unlike that of `save_model`, it cannot be loaded.

        Parameters
        ----------
        fout : str, path or open text file
            Where to write.
        fmap : str or path, optional
            A feature map: a text file with a line of index, name and type for each feature.
        with_stats : bool, default False
            Also show each node's cover and each split's gain.
        dump_format : {"text", "json", "dot"}, default "text"
            The notation.

        Examples
        --------
        >>> import io
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).dump_model(io.StringIO(), dump_format="json")
        """
        write_dump(self.get_dump(fmap, with_stats, dump_format), fout, dump_format)

    def get_score(self, fmap: FeatureMap = "", importance_type: str = "weight") -> dict[str, float]:
        """Return the importance of each feature that a tree splits on.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map: a text file with a line of index, name and type for each feature.
        importance_type : {"weight", "gain", "cover", "total_gain", "total_cover"}, default "weight"
            The number of the feature's splits, their mean gain or cover, or their total gain or cover.

        Returns
        -------
        dict of str to float

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).get_score(importance_type="cover")
        {'f0': 2.0}
        """
        with as_xgboost_error():
            scores = score_features(self._snapshot().named_model(), importance_type, fmap)
        return {name: float(np.float32(score)) for name, score in scores.items()}

    def get_fscore(self, fmap: FeatureMap = "") -> dict[str, float]:
        """Return the number of splits on each feature that has any.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map: a text file with a line of index, name and type for each feature.

        Returns
        -------
        dict of str to float

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 3).get_fscore()
        {'f0': 3.0}
        """
        return self.get_score(fmap)

    def trees_to_dataframe(self, fmap: FeatureMap = "") -> Any:
        """Return the trees as a table with a row for each node.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map: a text file with a line of index, name and type for each feature.

        Returns
        -------
        pandas.DataFrame
            Yes is the child for `x < Split`, for the codes in Category, or for an indicator that is present.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).trees_to_dataframe()["Feature"].tolist()
        ['f0', 'Leaf', 'Leaf']
        """
        return trees_frame(self._snapshot(), fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: FeatureMap = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Return a histogram of the thresholds at which trees split a numeric feature.

        Parameters
        ----------
        feature : str
            The feature's name.
        fmap : str or path, optional
            A feature map: a text file with a line of index, name and type for each feature.
        bins : int, optional
            The largest number of bins. The default is the number of distinct thresholds.
        as_pandas : bool, default True
            Return a data frame if pandas is installed.

        Returns
        -------
        pandas.DataFrame or array of shape (n_bins, 2)
            The upper edge and the count of each bin that is not empty.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 3).get_split_value_histogram("f0")["Count"].tolist()
        [3.0]
        """
        return split_value_histogram(self._snapshot(), feature, fmap, bins, as_pandas)

    # Files, copies and slices

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Save the model in XGBoost's own format. Training parameters are not saved.

        Parameters
        ----------
        fname : str or path
            The file is JSON if this ends in .json, and else UBJSON.

        Examples
        --------
        >>> import tempfile
        >>> import gpuboost.xgboost as xgb
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).save_model(f"{folder}/model.json")
        """
        path = os.path.expanduser(fname)
        with as_xgboost_error():
            write_document(self._document(), path)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the content of the file that `save_model` writes.

        Parameters
        ----------
        raw_format : {"ubj", "json"}, default "ubj"
            UBJSON or JSON.

        Returns
        -------
        bytearray

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).save_raw("json")[:10]
        bytearray(b'{"learner"')
        """
        with as_xgboost_error():
            return bytearray(encode_document(self._document(), raw_format))

    def _document(self) -> Document:
        settings = self._settings
        is_fixed = settings["base_score"] is not None or (self._fitted is not None and not self.num_boosted_rounds())
        estimates_base_score = bool(settings["boost_from_average"]) and not is_fixed
        return to_document(self._snapshot(), self._attributes, estimates_base_score)

    def load_model(self, fname: str | os.PathLike[str] | bytes | bytearray) -> None:
        """Replace the model by one that this class, or XGBoost 1.7 to 3.x, saved.

        Parameters
        ----------
        fname : str, path or bytes
            A JSON or UBJSON model file, or its content.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> saved = xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).save_raw()
        >>> xgb.Booster().load_model(saved)
        """
        source = fname if isinstance(fname, bytes | bytearray) else os.path.expanduser(fname)
        with as_xgboost_error():
            loaded = from_document(read_document(source))
        self._settings.update(loaded.params)
        self._settings.unset("base_score")
        self._fitted = loaded.model
        self._features = loaded.features
        self._attributes = loaded.attributes
        self._updater = self._old_trees = None

    def save_config(self) -> str:
        """Return the parameters as JSON text, laid out as XGBoost does. `load_config` reads them back.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> config = xgb.train({"max_depth": 2}, xgb.DMatrix([[0], [1]], [0, 8]), 1).save_config()
        """
        return write_config(self._snapshot())

    def load_config(self, config: str) -> None:
        """Take the parameters of a configuration. Those that describe the model itself stay.

        Parameters
        ----------
        config : str
            The result of `save_config`, from this class or from XGBoost.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> config = xgb.train({"max_depth": 2}, xgb.DMatrix([[0], [1]], [0, 8]), 1).save_config()
        >>> xgb.Booster().load_config(config)
        """
        with as_xgboost_error():
            params = read_config(config)
        self.reset()
        self._settings.unset("eval_metric")
        self.set_param(params)

    def copy(self) -> Self:
        """Return a copy that can be trained or changed without affecting this booster.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.train({}, xgb.DMatrix([[0], [1]], [0, 8]), 1).copy().num_boosted_rounds()
        1
        """
        return copy.copy(self)

    def __getitem__(self, rounds: Any) -> Self:
        """Return a round or a slice of rounds, as a booster with the same base score and no best iteration."""
        sliced = self.copy()
        sliced._fitted = slice_model(self._model(), rounds, self._settings.n_parallel)
        sliced.set_attr(best_iteration=None, best_score=None)
        return sliced

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    def __getstate__(self) -> dict[str, Any]:
        fitted = self._fitted if self._updater is None else self._updater.model()
        transient = dict.fromkeys(["_updater", "_old_trees", "_last_predictor"])
        return vars(self) | transient | {"_settings": self._settings.for_saving(), "_fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "handle" in state:  # after `install`, the real XGBoost's pickles lead here
            raise unsupported("A pickle of the real XGBoost", "Save the model there with save_model, and load that.")
        vars(self).update(state)
        if "_features" not in state:  # version 0.1.0 pickled the fields one by one
            self._features = FeatureInfo(*map(vars(self).pop, ["_n_features", "_names", "_types", "_labels"]))
            self._updater = self._old_trees = self._last_predictor = None


def _by_row(values: Any, n_rows: int) -> Array:
    """Give derivatives a row for each row of the data. Older programs pass those of several outputs flat."""
    array = as_array(values)
    is_flat = array.ndim and len(array) != n_rows and array.size % n_rows == 0
    return array.reshape(n_rows, -1) if is_flat else array
