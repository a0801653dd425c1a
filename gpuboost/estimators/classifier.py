"""The estimator for binary, multiclass and multi-label classification."""

import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassifierMixin

from gpuboost.booster import Booster
from gpuboost.data.classes import encode_classes, encode_known
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import read_column, read_columns, read_weights
from gpuboost.data.input.tables import row_layout_of
from gpuboost.estimators.base import FitRequest, GPUBoostEstimator, estimator_for, on_host
from gpuboost.estimators.fitted import documented_as
from gpuboost.metrics.scoring import read_scoring
from gpuboost.model.model import Model
from gpuboost.objectives import OBJECTIVES
from gpuboost.training.class_weights import weigh_rows
from gpuboost.training.param_docs import document_params
from gpuboost.utils.arrays import Array, beside, device_of, namespace, shape_of, to_host
from gpuboost.utils.errors import blaming

if TYPE_CHECKING:
    import onnx

BINARY, MULTICLASS = "binary:logistic", "multi:softprob"


@document_params(
    f"{BINARY} for two classes or a 2-D y, and {MULTICLASS} for more classes.",
    lambda objective: estimator_for(objective) == "GPUBoostClassifier",
)
class GPUBoostClassifier(ClassifierMixin, GPUBoostEstimator):
    """Gradient-boosted trees that predict classes and their probabilities.

    {untuned}

    Classes may be of any type. A 2-D y of 0 and 1 holds several labels for each row, with NaN where one is unknown.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    booster_ : Booster
        The fitted model. Its `params` has the values that were chosen.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : object array of shape (n_features,)
        Their names. It is defined only if all were text.
    classes_ : array of shape (n_classes,)
        The classes, in the order of the columns of `predict_proba`. For a 2-D y, the indices of its columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuboost import GPUBoostClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GPUBoostClassifier().fit(X[::2], y[::2])
    >>> model.booster_.params["objective"], model.score(X[1::2], y[1::2]) > 0.9
    ('multi:softprob', True)
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _complete_request(self, request: FitRequest, earlier: Model | None) -> FitRequest:
        """Replace classes by their indices, choose the objective by their number, and apply `class_weight`."""
        rows, params = request.rows, request.params
        if shape_of(rows.y)[1:] not in ((), (1,)):
            _check_indicators(rows.y)
            return request._replace(params={"objective": BINARY} | params)
        if earlier is not None and earlier.is_one_versus_all:
            raise ValueError("To train a one-versus-all model further, give a 2-D y with a 0 or 1 for each class.")
        labels = read_column(rows.y, "y", rows.X.n_rows)
        if earlier is None:
            classes, codes = encode_classes(labels, rows.weight, rows.X.row_layout)
        else:
            classes = _classes_of(earlier)
            codes = encode_known(labels, classes)
        objective = params.get("objective", BINARY if len(classes) == 2 else MULTICLASS)
        is_multiclass = OBJECTIVES[objective].is_softmax if objective in OBJECTIVES else len(classes) > 2
        if (n_expected := params.get("num_class", len(classes) if is_multiclass else 2)) != len(classes):
            raise ValueError(f"y has {len(classes)} classes, but objective or num_class asks for {n_expected}.")
        params = params | {"objective": objective} | ({"num_class": len(classes)} if is_multiclass else {})
        if callable(objective):  # its margins will be read as log odds
            params.setdefault("eval_metric", "mlogloss" if is_multiclass else "logloss")
        if "eval_metric" in params:
            params["eval_metric"] = _for_codes(params["eval_metric"], classes)

        sets = {name: _encode_set(name, held, classes) for name, held in request.eval_sets.items()}
        rows, class_weight = rows._replace(y=codes), params.pop("class_weight", None)
        if class_weight is not None:  # before binning, so that it equals the same sample weights
            rows, class_weight = weigh_rows(rows, class_weight, classes)
        return FitRequest(rows, sets, params, classes, class_weight)

    def _adopt(self, booster: Booster) -> None:
        super()._adopt(booster)
        self.classes_ = _classes_of(booster.model)

    def decision_function(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Return the margins, which are the log odds of the classes.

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
        float64 array of shape (n_rows,) for two classes, else (n_rows, n_classes)
            Where X lives. For two classes, a positive margin favours ``classes_[1]``.

        Examples
        --------
        >>> from gpuboost import GPUBoostClassifier
        >>> X, y = [[0], [1], [2], [3]] * 10, ["no", "no", "yes", "yes"] * 10
        >>> model = GPUBoostClassifier(n_estimators=20).fit(X, y)
        >>> model.decision_function([[0], [3]]) > 0
        array([False,  True])
        """
        margins = super().predict(X, True, base_margin=base_margin, iteration_range=iteration_range)
        with device_of(margins):
            return margins[:, 1] - margins[:, 0] if self.booster_.model.params["num_class"] == 2 else margins

    def predict_proba(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Predict the probability of each class.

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
        float64 array of shape (n_rows, n_classes)
            Where X lives, in the order of ``classes_``. After a fit to a 2-D y, the probability that each label is 1.

        Examples
        --------
        >>> from gpuboost import GPUBoostClassifier
        >>> X, y = [[0], [1], [2], [3]] * 10, ["no", "no", "yes", "yes"] * 10
        >>> model = GPUBoostClassifier(n_estimators=20).fit(X, y)
        >>> model.predict_proba([[3]]).round(1)
        array([[0.1, 0.9]])
        """
        booster, table = self._read_rows(X)
        if booster.model.params["objective"] not in (BINARY, MULTICLASS):
            booster.model = booster.model.as_probabilities
        probabilities = booster.predict_outputs(table, base_margin=base_margin, iteration_range=iteration_range)
        if probabilities.shape[1] > 1:
            return probabilities
        with device_of(probabilities):
            return namespace(probabilities).concatenate([1 - probabilities, probabilities], axis=1)

    def predict(
        self, X: Any, output_margin: bool = False, *, base_margin: Any = None, iteration_range: Any = None
    ) -> Array:
        """Predict the likeliest class of each row.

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
        array of shape (n_rows,), or (n_rows, n_labels) after a fit to a 2-D y
            Where X lives, except that classes which are not numbers come back on the host.

        Examples
        --------
        >>> from gpuboost import GPUBoostClassifier
        >>> X, y = [[0], [1], [2], [3]] * 10, ["no", "no", "yes", "yes"] * 10
        >>> model = GPUBoostClassifier(n_estimators=20).fit(X, y)
        >>> model.predict([[0], [3]]).tolist()
        ['no', 'yes']
        """
        if output_margin:
            return super().predict(X, True, base_margin=base_margin, iteration_range=iteration_range)
        margins = self.decision_function(X, base_margin=base_margin, iteration_range=iteration_range)
        with device_of(margins):
            if self.booster_.model.is_multi_label:
                return (margins > 0).astype(np.int64)
            codes = (margins > 0).astype(np.int32) if margins.ndim == 1 else margins.argmax(axis=1)
            if self.classes_.dtype.kind in "biuf":
                return beside(self.classes_, codes)[codes]
            return self.classes_[to_host(codes)]

    @documented_as(Booster.to_onnx)
    def to_onnx(
        self, path: str | os.PathLike[str] | None = None, *, dtype: Any = "float64", base_margin: bool = False
    ) -> "onnx.ModelProto":
        from gpuboost.onnx_format.exporting import to_onnx

        return to_onnx(self._fitted_booster().model, path, dtype, base_margin, as_classifier=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        y : array of shape (n_rows,) or (n_rows, n_labels)
            The true classes. A row with several labels counts as right if all its known labels are.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.

        Returns
        -------
        float

        Examples
        --------
        >>> from gpuboost import GPUBoostClassifier
        >>> X, y = [[0], [1], [2], [3]] * 10, ["no", "no", "yes", "yes"] * 10
        >>> model = GPUBoostClassifier(n_estimators=20).fit(X, y)
        >>> model.score([[0], [3]], ["no", "no"])
        0.5
        """
        predicted = to_host(self.predict(X, base_margin=base_margin))
        if predicted.ndim == 2:
            labels = to_host(_check_indicators(y))
            is_right = ((predicted == labels) | np.isnan(labels)).all(axis=1)
        else:
            is_right = predicted == to_host(read_column(y, "y", len(predicted)))
        return float(np.average(is_right, weights=on_host(sample_weight)))


def _classes_of(model: Model) -> np.ndarray:
    """Return a model's classes. If it stores none, as for a 2-D y, they are indices, as in scikit-learn."""
    return np.arange(max(model.forest.n_outputs, 2)) if model.classes is None else model.classes


def _for_codes(metric: Any, classes: np.ndarray) -> Any:
    """Adapt `eval_metric` to encoded classes: metrics see indices, so a scorer's `pos_label` must be one too."""
    if isinstance(metric, list):
        return [_for_codes(member, classes) for member in metric]
    return metric if (scoring := read_scoring(metric)) is None else scoring.for_codes(classes)


def _check_indicators(y: Any) -> Array:
    """Read a 2-D y, and check that it holds only 0, 1 and NaN."""
    labels = read_columns(y, "y", shape_of(y)[0]).T
    with device_of(labels):
        if not bool(((labels == 0) | (labels == 1) | (labels != labels)).all()):
            raise ValueError("Unknown label type: a 2-D y holds several labels a row, each 0, 1 or NaN for unknown.")
    return labels


def _encode_set(name: str, held: EvalSet, classes: np.ndarray) -> EvalSet:
    """Replace an evaluation set's classes by their indices. Collective.

    A training fold may lack a class. No round can score that class's rows better than another, so they weigh 0.
    """
    with blaming(f"the eval_set {name}"):
        labels, row_layout = read_column(held.y, "y", shape_of(held.y)[0]), row_layout_of(held.X)
        codes = encode_known(labels, classes, allows_strays=True, row_layout=row_layout)
        with device_of(codes):
            if n_strays := row_layout.global_sum(int((codes < 0).sum())):
                text = f"The eval_set {name} has {n_strays} rows of classes that y lacks. Its metrics leave them out."
                warnings.warn(text, stacklevel=2)
                weights = 1 if held.weight is None else beside(read_weights(held.weight, len(codes)), codes)
                held = held._replace(weight=(codes >= 0) * weights)
    return held._replace(y=codes)
