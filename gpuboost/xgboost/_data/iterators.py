"""`DataIter`, and the reading of its batches."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.sparse_matrix import SparseMatrix, stack
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host, wait_for
from gpuboost.xgboost._data.features import Categories, Features, align, check_finite, read_features, stored
from gpuboost.xgboost._data.row_info import read_numbers
from gpuboost.xgboost.config import XGBoostError


class DataIter(abc.ABC):
    """The base class of an iterator that gives a matrix its rows in batches.

    It is read several times, and must give the same rows each time.

    Parameters
    ----------
    cache_prefix, release_data, on_host, min_cache_page_bytes : optional
        Have no effect, since nothing is cached on disk.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> class Halves(xgb.DataIter):
    ...     def reset(self):
    ...         self.batches = [slice(0, 10), slice(10, 20)]
    ...
    ...     def next(self, input_data):
    ...         if not self.batches:
    ...             return False
    ...         rows = self.batches.pop(0)
    ...         input_data(data=X[rows], label=y[rows])
    ...         return True
    >>> xgb.QuantileDMatrix(Halves()).num_row()
    20
    """

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix
        self.on_host = on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @abc.abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abc.abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Hand over the next batch.

        Parameters
        ----------
        input_data : callable
            Call it once, as `input_data(data=X, label=y, ...)`, with any fields of `DMatrix.set_info`.

        Returns
        -------
        bool
            True after handing over a batch, or False if none is left.
        """


def read_batches(
    source: DataIter, missing: float, enable_categorical: bool, copy: bool = False
) -> Iterator[tuple[Features, dict[str, Any]]]:
    """Yield the features and the fields of each batch, in one pass. Every batch gets the codes of the first."""
    batch: dict[str, Any] = {}
    first: Features | None = None

    def input_data(*unnamed: Any, **named: Any) -> None:
        if unnamed or "data" not in named:
            raise TypeError("Keyword arguments are required, as in input_data(data=X, label=y).")
        batch.update(named)

    source.reset()
    while source.next(input_data):
        if not batch:
            raise XGBoostError("The iterator's `next` returned True without calling `input_data`.")
        features = read_features(batch.pop("data"), missing, enable_categorical, copy)
        check_finite(features.values)
        names = batch.pop("feature_names", None)
        types = batch.pop("feature_types", None)
        categories = features.categories
        if isinstance(types, Categories):
            categories = types.by_feature
            types = None
        names = features.names if names is None else names
        types = features.types if types is None else types
        first = first or Features(np.empty((0, features.values.shape[1])), names, types, categories)
        if (width := features.values.shape[1]) != first.values.shape[1] or _names_differ(names, first.names):
            raise XGBoostError(f"Inconsistent number of columns or names: a batch has {width}, unlike the first.")
        yield replace(first, values=align(features.values, features.categories, first.categories, width)), dict(batch)
        batch.clear()
        wait_for(stored(features.values))  # the source may refill or free its buffer for the next batch
    source.reset()
    if first is None:
        raise XGBoostError("The iterator must yield at least 1 batch.")


def _names_differ(names: Any, others: Any) -> bool:
    return names is not None and others is not None and list(names) != list(others)


def join_batches(
    source: DataIter, missing: float, enable_categorical: bool, keeps_values: bool = True
) -> tuple[Features, dict[str, Any]]:
    """Return all batches as one. Unless `keeps_values`, the features have no rows, so the fields have `n_rows`."""
    blocks = []
    fields = dict[str, list[np.ndarray]]()
    sizes = []
    for features, info in read_batches(source, missing, enable_categorical, copy=keeps_values):  # it may reuse buffers
        sizes.append(len(features.values))
        blocks.append(features.values if keeps_values else np.empty((0, features.values.shape[1]), np.float32))
        for name, value in info.items():
            if value is not None and sizes[-1]:
                fields.setdefault(name, []).append(to_host(read_numbers(value, name)).copy())
    if partial := [name for name, parts in fields.items() if len(parts) != np.count_nonzero(sizes)]:
        raise XGBoostError(f"Some batches have {partial[0]} and some do not.")
    info = {name: parts[0] if name == "feature_weights" else np.concatenate(parts) for name, parts in fields.items()}
    return replace(features, values=_join(blocks)), info | {"n_rows": sum(sizes)}


def _join(blocks: list[Array]) -> Array:
    """Stack blocks of rows on the first one's device. The result is sparse if any block is."""
    with device_of(first := stored(blocks[0])):
        if not any(isinstance(block, SparseMatrix) for block in blocks):
            return namespace(first).concatenate([beside(block, first) for block in blocks])
        rows = [block if isinstance(block, SparseMatrix) else SparseMatrix.from_dense(block) for block in blocks]
        return stack([block.moved(lambda array: beside(array, first)) for block in rows]).missing_where_absent()
