"""The rows that a user gives for evaluation."""

from typing import Any, NamedTuple

from gpuboost.data.dataset import Dataset


class EvalSet(NamedTuple):
    """An entry of `eval_set`: rows to score after every round. A plain tuple with these fields in order will do.

    Attributes
    ----------
    X : array, data frame or sparse matrix of shape (n_rows, n_features)
    y : array of shape (n_rows,) or (n_rows, n_targets)
    weight : array of shape (n_rows,), optional
        Each row's weight in the metrics.
    qid : array of shape (n_rows,), optional
        The query of each row, for ranking.
    base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
        Each row's offset, such as the logarithm of its exposure.
    groups : array of shape (n_rows,), optional
        As in `Dataset`. It matters only where the tuple stands for training rows.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuboost import EvalSet, GPUBoostRegressor
    >>> X, y = np.arange(8.0).reshape(8, 1), np.arange(8.0)
    >>> held = EvalSet(X[::2], y[::2], weight=[1, 1, 2, 2])
    >>> model = GPUBoostRegressor(n_estimators=3, device="cpu").fit(X[1::2], y[1::2], eval_set={"held": held})
    >>> len(model.evals_result()["held"]["rmse"])
    3
    """

    X: Any
    y: Any
    weight: Any = None
    qid: Any = None
    base_margin: Any = None
    groups: Any = None  # matters only for training rows


def name_eval_sets(eval_set: Any, data: Dataset | None = None) -> dict[str, Any]:
    """Return `eval_set`, which is a list of entries, a dict of them or a single one, as a dict by name.

    Each entry becomes an `EvalSet`, unless it is the training Dataset `data`.
    """
    is_pair = isinstance(eval_set, tuple) and eval_set and not isinstance(eval_set[0], tuple | Dataset)
    if is_pair or isinstance(eval_set, Dataset):
        eval_set = [eval_set]
    if not isinstance(eval_set, dict):
        eval_set = {f"validation_{index}": entry for index, entry in enumerate([] if eval_set is None else eval_set)}
    for name, entry in eval_set.items():
        is_listed = isinstance(entry, tuple | list) and 2 <= len(entry) <= len(EvalSet._fields)
        if not is_listed and (data is None or entry is not data):
            raise TypeError(f"The eval_set {name} must be (X, y), an EvalSet, or the very Dataset that train is given.")
    return {str(name): entry if entry is data else EvalSet(*entry) for name, entry in eval_set.items()}
