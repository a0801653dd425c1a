"""Lazy prediction for Dask arrays and data frames, one task for each partition."""

import copy
import math
import os
import uuid
from typing import Any

import dask
import dask.array
import numpy as np

from gpuboost.booster import Booster
from gpuboost.dask.pairing import pair_lazily
from gpuboost.dask.placement import by_rows
from gpuboost.data.input.tables import Table
from gpuboost.utils.arrays import namespace


def predict(
    model: Any, X: Any, output_margin: bool = False, *, base_margin: Any = None, iteration_range: Any = None
) -> Any:
    """Predict for a Dask array or data frame, lazily, as `Booster.predict` would.

    Parameters
    ----------
    model : Booster, fitted estimator or path
        The model, or the file that it was saved to.
    X : Dask array or data frame of shape (n_rows, n_features)
        Any other table is predicted at once, in this process.
    output_margin : bool, default False
        Return the raw sums of the trees, before the objective's link function.
    base_margin : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Each row's offset to the margin. For a data frame, it must have the partitions of X.
    iteration_range : (int, int), optional
        The first round to use, and the one after the last.

    Returns
    -------
    Dask array, series or data frame
        An array for an array. For a data frame it has the index of X, and is a series if there is one output.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> import gpuboost.dask
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = gpuboost.GPUBoostRegressor(n_estimators=5).fit(X, X[:, 0])
    >>> lazy = gpuboost.dask.predict(model, da.from_array(X, chunks=(50, 3)))
    >>> np.array_equal(lazy.compute(), model.predict(X))
    True
    """
    booster = Booster.load(model) if isinstance(model, str | os.PathLike) else getattr(model, "booster_", model)
    if not isinstance(booster, Booster):
        raise TypeError(f"The model must be a Booster, a fitted estimator or a path, not {model!r}.")
    return map_rows(booster, "predict", X, output_margin, base_margin=base_margin, iteration_range=iteration_range)


def map_rows(model: Any, method: str, X: Any, *arguments: Any, **options: Any) -> Any:
    """Call a method of a `Booster` or a single-process estimator: lazily for a Dask collection, and else at once."""
    if not dask.is_dask_collection(X):
        return getattr(model, method)(X, *arguments, **options)
    if X.ndim != 2:
        raise ValueError(f"X must be a 2D table of rows by features, but it is {X.ndim}D.")
    margins = options.pop("base_margin", None)
    booster = getattr(model, "booster_", model)
    model = copy.copy(model)
    if margins is not None:
        X, margins = pair_lazily(X, margins)
    if model.n_jobs in (None, -1):
        model.n_jobs = 1  # Dask runs a partition on each of a worker's threads
    # One row of missing values shows the shape and dtype of the result, which Dask must know beforehand.
    inputs = booster.model.schema.inputs
    blank = Table(np.full((1, booster.n_features), np.nan), inputs.names, inputs.categories)
    sample = getattr(model, method)(blank, *arguments, **options)
    call = dask.delayed(_Call(model, method, arguments, options), name=f"gpuboost-{uuid.uuid4().hex}", traverse=False)
    if isinstance(X, dask.array.Array):
        return _map_array(call, by_rows(X), margins, sample)
    return _map_frame(call, X, margins, sample)


class _Call:
    """A model's method with its arguments. It is one task of the graph, so Dask sends the model to each worker once."""

    def __init__(self, model: Any, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.model, self.method, self.arguments, self.options = model, method, arguments, options

    def on(self, partition: Any, margins: Any) -> Any:
        extra = {} if margins is None else {"base_margin": margins}
        return getattr(self.model, self.method)(partition, *self.arguments, **self.options, **extra)


def _map_array(call: Any, X: dask.array.Array, margins: Any, sample: np.ndarray) -> dask.array.Array:
    """Apply a delayed `_Call` to each chunk of an array. `sample` is its result for one row."""
    if margins is not None:
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
        margins = _rechunk_like(margins, X.chunks[0])
    axes = "iabc"[: sample.ndim]
    return dask.array.blockwise(
        *(_Call.on, axes, call, None, X, "ij", margins, None if margins is None else "ik"),
        new_axes=dict(zip(axes[1:], sample.shape[1:], strict=True)),
        concatenate=True,
        meta=sample[:0] if sample.dtype.kind not in "biuf" else namespace(X._meta).asarray(sample[:0]),
    )


def _map_frame(call: Any, X: Any, margins: Any, sample: np.ndarray) -> Any:
    """Apply a delayed `_Call` to each partition of a data frame. `sample` is its result for one row.

    Only through `map_partitions` does Dask know that the result lines up with X. It would join any other on the index.
    """
    if margins is not None and not (hasattr(margins, "map_partitions") and margins.npartitions == X.npartitions):
        raise ValueError("For a Dask data frame, base_margin must have X's partitions, as its own columns do.")
    dtype = "string" if any(isinstance(value, str) for value in sample) else None  # no rows would make it `object`
    meta = _with_index(sample[:0], X._meta, dtype)
    return X.map_partitions(_on_frame, call, margins, dtype, meta=meta, enforce_metadata=False)


def _on_frame(partition: Any, call: _Call, margins: Any, dtype: str | None) -> Any:
    return _with_index(call.on(partition, margins), partition, dtype)


def _with_index(values: Any, partition: Any, dtype: str | None) -> Any:
    """Return values as a series or frame with the partition's index, in the partition's library (pandas or cuDF)."""
    table = values.reshape(len(values), math.prod(values.shape[1:]))
    frame = type(partition)(table, index=partition.index, dtype=dtype)
    return frame[0].rename(None) if values.ndim == 1 else frame


def _rechunk_like(margins: Any, sizes: tuple[int, ...]) -> dask.array.Array:
    """Return `base_margin` as a 2D Dask array whose chunks have the given numbers of rows."""
    if hasattr(margins, "to_dask_array"):
        margins = margins.to_dask_array()
    margins = dask.array.asarray(margins)
    margins = margins.copy().compute_chunk_sizes() if np.isnan(margins.shape[0]) else margins
    if len(margins) != sum(sizes):
        raise ValueError(f"base_margin has {len(margins)} rows, but X has {sum(sizes)}.")
    return (margins[:, None] if margins.ndim == 1 else margins).rechunk((sizes, -1))
