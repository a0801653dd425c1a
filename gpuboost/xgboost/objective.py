"""A custom objective as a class."""

import abc
from typing import Any

import numpy as np


class Objective(abc.ABC):
    """The base class of a custom objective. Pass an instance as `obj`, or as an estimator's `objective`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> class SquaredError(xgb.objective.Objective):
    ...     def __call__(self, iteration, y_pred, dtrain):
    ...         return y_pred - dtrain.get_label(), np.ones_like(y_pred)
    >>> xgb.train({}, dtrain, 3, obj=SquaredError()).num_boosted_rounds()
    3
    """

    @abc.abstractmethod
    def __call__(self, iteration: int, y_pred: np.ndarray, dtrain: Any) -> tuple[Any, Any]:
        """Compute the loss's derivatives by the margin.

        Parameters
        ----------
        iteration : int
            The round's number.
        y_pred : float32 array of shape (n_rows,) or (n_rows, n_outputs)
            The margins so far.
        dtrain : DMatrix
            The training data.

        Returns
        -------
        gradient, hessian : arrays of the shape of `y_pred`
        """
