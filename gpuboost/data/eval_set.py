"""The rows that a user gives for evaluation."""

from typing import Any, NamedTuple

from gpuboost.data.dataset import Dataset


class EvalSet(NamedTuple):
    """An entry of `eval_set`. A plain tuple with these fields in order will do."""

    X: Any
    y: Any
    weight: Any = None
    qid: Any = None
    base_margin: Any = None
    groups: Any = None  # matters only for training rows


def name_eval_sets(eval_set: Any, data: Dataset | None = None) -> dict[str, Any]:
    """From a list of entries, a dict of them or a single one. Each becomes an `EvalSet`, unless it is `data`."""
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
