"""A custom objective as a class."""

import abc
from typing import Any

import numpy as np


class Objective(abc.ABC):
    """Pass an instance as `obj`, or as an estimator's `objective`."""

    @abc.abstractmethod
    def __call__(self, iteration: int, y_pred: np.ndarray, dtrain: Any) -> tuple[Any, Any]:
        """The gradient and the Hessian at the margins `y_pred`."""
