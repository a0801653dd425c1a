"""Predictions, a partition at a time."""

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
    """`Booster.predict`, lazily. `model` is a `Booster`, a fitted estimator or the path of a saved one.

    The result for a Dask array is a Dask array. For a data frame it is a series, or a frame, with X's index.
    """
    booster = Booster.load(model) if isinstance(model, str | os.PathLike) else getattr(model, "booster_", model)
    if not isinstance(booster, Booster):
        raise TypeError(f"The model must be a Booster, a fitted estimator or a path, not {model!r}.")
    return map_rows(booster, "predict", X, output_margin, base_margin=base_margin, iteration_range=iteration_range)


def map_rows(model: Any, method: str, X: Any, *arguments: Any, **options: Any) -> Any:
    """A method of a `Booster` or a single-process estimator, for X of any kind."""
    if not dask.is_dask_collection(X):
        return getattr(model, method)(X, *arguments, **options)
    if X.ndim != 2:
        raise ValueError(f"X must be a 2D table of rows by features, but it is {X.ndim}D.")
    margins, booster, model = options.pop("base_margin", None), getattr(model, "booster_", model), copy.copy(model)
    if margins is not None:
        X, margins = pair_lazily(X, margins)
    if model.n_jobs in (None, -1):
        model.n_jobs = 1  # Dask runs a partition on each of a worker's threads
    blank = Table(np.full((1, booster.n_features), np.nan), booster.model.schema.names, booster.model.categories)
    sample = getattr(model, method)(blank, *arguments, **options)
    call = dask.delayed(_Call(model, method, arguments, options), name=f"gpuboost-{uuid.uuid4().hex}", traverse=False)
    if isinstance(X, dask.array.Array):
        return _map_array(call, by_rows(X), margins, sample)
    return _map_frame(call, X, margins, sample)


class _Call:
    """Dask sends it to each worker once."""

    def __init__(self, model: Any, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.model, self.method, self.arguments, self.options = model, method, arguments, options

    def on(self, partition: Any, margins: Any) -> Any:
        extra = {} if margins is None else {"base_margin": margins}
        return getattr(self.model, self.method)(partition, *self.arguments, **self.options, **extra)


def _map_array(call: Any, X: dask.array.Array, margins: Any, sample: np.ndarray) -> dask.array.Array:
    if margins is not None:
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X
        margins = _parted_like(margins, X.chunks[0])
    axes = "iabc"[: sample.ndim]
    return dask.array.blockwise(
        *(_Call.on, axes, call, None, X, "ij", margins, None if margins is None else "ik"),
        new_axes=dict(zip(axes[1:], sample.shape[1:], strict=True)),
        concatenate=True,
        meta=sample[:0] if sample.dtype.kind not in "biuf" else namespace(X._meta).asarray(sample[:0]),
    )


def _map_frame(call: Any, X: Any, margins: Any, sample: np.ndarray) -> Any:
    """Only by `map_partitions` does Dask know that the result lines up with X. It joins any other on the index."""
    if margins is not None and not (hasattr(margins, "map_partitions") and margins.npartitions == X.npartitions):
        raise ValueError("For a Dask data frame, base_margin must have X's partitions, as its own columns do.")
    dtype = "string" if any(isinstance(value, str) for value in sample) else None  # no rows would make it `object`
    meta = _labelled(sample[:0], X._meta, dtype)
    return X.map_partitions(_on_frame, call, margins, dtype, meta=meta, enforce_metadata=False)


def _on_frame(partition: Any, call: _Call, margins: Any, dtype: str | None) -> Any:
    return _labelled(call.on(partition, margins), partition, dtype)


def _labelled(values: Any, partition: Any, dtype: str | None) -> Any:
    """In the partition's own library."""
    table = values.reshape(len(values), math.prod(values.shape[1:]))
    frame = type(partition)(table, index=partition.index, dtype=dtype)
    return frame[0].rename(None) if values.ndim == 1 else frame


def _parted_like(margins: Any, sizes: tuple[int, ...]) -> dask.array.Array:
    if hasattr(margins, "to_dask_array"):
        margins = margins.to_dask_array()
    margins = dask.array.asarray(margins)
    margins = margins.copy().compute_chunk_sizes() if np.isnan(margins.shape[0]) else margins
    if len(margins) != sum(sizes):
        raise ValueError(f"base_margin has {len(margins)} rows, but X has {sum(sizes)}.")
    return (margins[:, None] if margins.ndim == 1 else margins).rechunk((sizes, -1))
