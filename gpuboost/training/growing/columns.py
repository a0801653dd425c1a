"""Turns a Dataset's features into the columns that a grower splits on, and maps its splits back to features.

A column has at most 256 ordered bins. A numeric feature with more bins takes several columns, and a categorical feature
takes one for each of its encodings.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_columns import SparseBins
from gpuboost.data.binning.bins import allocate_columns, check_column_count
from gpuboost.data.binning.sparse_bins import MixedBins, find_places
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table
from gpuboost.model.model import Model
from gpuboost.params import Params
from gpuboost.training.categorical.encoder import SHARED, CategoryEncoder, ColumnPlan
from gpuboost.training.categorical.target_encoding import (
    Encoding,
)
from gpuboost.training.constraints import SplitOptions
from gpuboost.training.growing.resume import Folded, add_trees, forest_as_grown
from gpuboost.trees.forest import CategorySet, Forest, assemble
from gpuboost.utils.arrays import Array, copy_records


@dataclass(frozen=True)
class Columns:
    """The columns of one fit: the shared ones in the order of their features, then those of each output."""

    bins: Array  # uint8 (n_dense_columns, n_rows rounded up to 32), on the backend's device
    sparse: SparseBins | None  # the other columns, if there are any
    places: np.ndarray  # int32 (n_columns,): a column's row of `bins`, or len(bins) + its index in `sparse`
    bin_counts: np.ndarray
    has_missing: np.ndarray  # whether bin 0 is for missing values
    features: np.ndarray  # int32; a categorical feature that shows no effect may have no column
    outputs: np.ndarray  # int32: the one output whose trees may use the column, or -1 for all
    sources: np.ndarray  # int32: a numeric column's row of `thresholds`, else -1
    thresholds: np.ndarray
    encodings: dict[int, Encoding]  # of the other columns
    _sets: dict[tuple[int, int, bool], CategorySet] = field(default_factory=dict, init=False, repr=False)

    def assemble(self, batches: Sequence[tuple[np.ndarray, np.ndarray]], intercept: np.ndarray) -> Forest:
        """Make a forest of a grower's batches of (nodes, roots), with thresholds and category sets for bins."""
        batches = [(self._route_unseen(nodes), roots) for nodes, roots in batches]
        return assemble(batches, intercept, self.features, self.sources, self.thresholds, self._make_set)

    def resume(self, model: Model, data: Dataset, backend: Backend, margins: Array, table: Table | None = None) -> None:
        """Add a model's trees to float64 margins of shape (n_outputs, n_rows), exactly as the growers did.

        `table` has the rows that `data` was made from, which must then be no selection. Without it, each row stands in
        the middle of its bins, which matters only where a threshold of the model falls inside one.
        """
        folded = self.folded
        add_trees(forest_as_grown(model, data, folded), data, folded, backend, margins, table)

    @property
    def folded(self) -> Folded:
        """The out-of-fold columns, in which a training row's bin depends on its fold as well as its category."""
        return {
            (int(self.features[column]), max(int(self.outputs[column]), 0)): (
                encoding,
                self.bins[int(self.places[column])],
            )
            for column, encoding in self.encodings.items()
            if encoding.fold_bins is not None
        }

    def _route_unseen(self, nodes: np.ndarray) -> np.ndarray:
        """Send missing values with the average category, in the columns where no training row has any."""
        averages = np.zeros(len(self.features) + 1, np.uint8)
        averages[list(self.encodings)] = [encoding.average_bin for encoding in self.encodings.values()]
        if not averages.any():
            return nodes
        nodes = copy_records(nodes)
        average = averages[nodes["feature"].clip(-1, len(self.features))]
        nodes["default_left"] = np.where(average > 0, average <= nodes["last_left_bin"], nodes["default_left"])
        return nodes

    def _make_set(self, column: int, last_left_bin: int, default_left: bool) -> CategorySet:
        key = column, last_left_bin, default_left
        if key not in self._sets:
            self._sets[key] = self.encodings[column].right_of(last_left_bin, default_left)
        return self._sets[key]


# Returns unweighted gradients and Hessians, as float32 of shape (n_outputs, n_rows, 2): those after a pilot fit on the
# given columns, or for None those at the starting margins.
TakeGradients = Callable[[Columns | None], Array]


def make_columns(
    data: Dataset,
    backend: Backend,
    take_gradients: TakeGradients,
    params: Params,
    options: SplitOptions,
) -> Columns:
    """Make the columns of a fit: the numeric ones as they were binned, and the encoded categories. Collective."""
    numeric = data.bins
    if not data.codes:
        is_dense, sparse = _dense_and_sparse(data, backend)
        return Columns(
            bins=backend.put(numeric.columns),
            sparse=sparse,
            places=find_places(is_dense),
            bin_counts=numeric.counts,
            has_missing=numeric.has_missing,
            features=numeric.features,
            outputs=np.full(len(is_dense), SHARED, np.int32),
            sources=np.arange(len(is_dense), dtype=np.int32),
            thresholds=numeric.thresholds,
            encodings={},
        )

    encoder = CategoryEncoder(data, backend, functools.partial(take_gradients, None), params, options)
    early = [ColumnPlan(SHARED, feature, source) for source, feature in enumerate(numeric.features.tolist())]
    early += encoder.plan_early()
    plans = early + encoder.plan_late(lambda: take_gradients(_fill(early, encoder) if early else None))
    plans += encoder.plan_pairs()
    return _fill(plans or [_blank_plan(data)], encoder)


def _dense_and_sparse(data: Dataset, backend: Backend) -> tuple[np.ndarray, SparseBins | None]:
    """Return a mask of the numeric columns that are dense, and the bins of the others."""
    if isinstance(data.bins, MixedBins):
        return data.bins.is_dense, data.bins.for_grower(backend)
    return np.ones(len(data.bins.features), bool), None


def _fill(plans: list[ColumnPlan], encoder: CategoryEncoder) -> Columns:
    """Allocate the planned columns on the device, and write each row's bins."""
    data = encoder.data
    backend = encoder.backend
    plans = sorted(plans, key=lambda plan: (plan.output, plan.feature))
    numeric = data.bins
    n_rows = data.n_rows
    is_dense, sparse = _dense_and_sparse(data, backend)
    numeric_places = find_places(is_dense)
    advice = "Each output has its own column for each categorical feature, so use fewer of either."
    check_column_count(len(plans), advice)
    outputs, features, sources = np.array(
        [(plan.output, plan.feature, plan.source) for plan in plans], np.int32
    ).T.copy()
    is_dense = np.append(is_dense, True)[sources]  # a categorical column's source of -1 picks the appended entry
    places = find_places(is_dense)
    bins = allocate_columns(int(is_dense.sum()), n_rows, len(plans) > data.n_features, advice, backend)
    bins[:, n_rows:] = 0
    for place, plan in enumerate(itertools.compress(plans, is_dense)):
        if plan.encoding is None:
            bins[place] = backend.put(numeric.columns[int(numeric_places[plan.source])])
        else:
            bins[place, :n_rows] = backend.put(plan.encoding.cell_bins())[encoder.cells(plan.feature)]
    return Columns(
        bins,
        sparse,
        places,
        np.array([numeric.counts[plan.source] if plan.encoding is None else plan.encoding.n_bins for plan in plans]),
        np.append(numeric.has_missing, True)[sources],
        features,
        outputs,
        sources,
        numeric.thresholds,
        {column: plan.encoding for column, plan in enumerate(plans) if plan.encoding is not None},
    )


def _blank_plan(data: Dataset) -> ColumnPlan:
    """Plan a column that cannot split, since a grower needs at least one."""
    categories = data.categories[0]
    assert categories is not None
    return ColumnPlan(SHARED, 0, encoding=Encoding(np.zeros(len(categories), np.uint8)))
