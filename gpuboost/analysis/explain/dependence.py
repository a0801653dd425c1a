"""Compute partial dependence: the mean prediction with some features held at each point of a grid."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.analysis.display import Displayed, Listing
from gpuboost.analysis.rules.boxes import take_trees
from gpuboost.backends.casting import convert_exactly
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import take_columns
from gpuboost.data.derived.features import CategoryPair, Derived
from gpuboost.data.input.categories import is_missing
from gpuboost.data.input.names import given_names
from gpuboost.data.input.schema import Schema, find_feature
from gpuboost.data.input.tables import Table, read_table
from gpuboost.data.input.times import NUMBER, kind_of, time_text
from gpuboost.data.reductions import sum_lines
from gpuboost.model.model import Model
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import to_host

GRID_SIZES = {1: 50, 2: 20}  # by the number of features
COPYING_WALKS = 10  # about what copying and packing a node costs


@dataclass(frozen=True, repr=False, eq=False)
class PartialDependence(Displayed):
    """The mean prediction with one or two features held at each point of a grid.

    `Booster.partial_dependence` returns it.

    Attributes
    ----------
    names : list of str
        The features that were held.
    grid : list of arrays
        Each feature's values: numbers, or categories or times as objects.
    values : float64 array
        The means, with an axis for each feature, and a last one for the outputs if there are several.

    Examples
    --------
    >>> import gpuboost
    >>> X, y = [[0, 5], [0, 6], [1, 5], [1, 6]], [0, 0, 2, 2]
    >>> booster = gpuboost.train(gpuboost.Dataset(X, y), n_estimators=1, learning_rate=1, reg_lambda=0, device="cpu")
    >>> dependence = booster.partial_dependence(X, 0)
    >>> dependence.grid[0].tolist(), dependence.values.round(3).tolist()
    ([0.0, 1.0], [0.0, 2.0])
    """

    names: list[str]
    grid: list[np.ndarray]
    values: np.ndarray

    def _parts(self) -> list[str | Listing]:
        points = list(itertools.product(*(map(_cell, axis.tolist()) for axis in self.grid)))
        means = self.values.reshape(len(points), -1)
        outputs = ["mean"] if means.shape[1] == 1 else [f"output {output}" for output in range(means.shape[1])]
        return [
            Listing(self.names + outputs, [[*point, *mean] for point, mean in zip(points, means.tolist(), strict=True)])
        ]


def _cell(point: Any) -> Any:
    return point if kind_of(type(point)) == NUMBER else time_text(point)


def partial_dependence(
    model: Model, table: Table, chosen: Any, grid: Any, output_margin: bool, backend: Backend
) -> PartialDependence:
    """Average the model over `table` at each grid point. `Booster.partial_dependence` describes the arguments."""
    table.check_trainable()
    is_single = chosen in (model.schema.names or ()) if isinstance(chosen, tuple) else np.ndim(chosen) == 0
    listed = [chosen] if is_single else list(chosen)
    names: Any = given_names(model.schema.names) or model.schema.inputs.shown_names
    names = names + model.names[len(names) :]
    features = [find_feature(feature, names, model.n_features, "features") for feature in listed]
    if len(features) not in GRID_SIZES or len(set(features)) < len(features):
        raise ValueError(f"features must be one feature or two different ones, not {chosen!r}.")
    grids = [grid] * len(features) if np.isscalar(grid) or grid is None or is_single else list(grid)
    if len(grids) != len(features):
        raise ValueError("For a list of features, grid must be a count or a list with an entry for each.")
    with backend.active():
        axes = [
            _read_axis(model, table, feature, GRID_SIZES[len(features)] if wanted is None else wanted, backend)
            for feature, wanted in zip(features, grids, strict=True)
        ]
        means = _average(model, table, features, axes, output_margin, backend)
    shown = [_decode_axis(axis, model.schema, feature) for axis, feature in zip(axes, features, strict=True)]
    values = means.reshape(*map(len, axes), -1)
    names = [model.names[feature] for feature in features]
    return PartialDependence(names, shown, values[..., 0] if values.shape[-1] == 1 else values)


def _read_axis(model: Model, table: Table, feature: int, wanted: Any, backend: Backend) -> np.ndarray:
    """Return a feature's grid, as numbers or category codes, from a count of points or a list of values."""
    if isinstance(wanted, int | np.integer):
        return _choose_axis(table, feature, int(wanted), backend)
    if np.ndim(wanted) != 1 or len(wanted) == 0:
        raise ValueError(f"grid must be a count or a list of values, not {wanted!r}.")
    given = np.fromiter(wanted if np.asarray(wanted).dtype.kind in "mM" else np.array(wanted, object), object)
    if isinstance(model.schema.derivation(feature), CategoryPair):
        codes = {label: code for code, label in enumerate(model.schema.labels(feature))}
        axis = np.array([codes.get(label, np.nan) for label in given], np.float64)
    else:
        schema = model.schema.only([feature])
        column = replace(read_table(given[:, None], schema), names=[model.names[feature]])
        axis = read_table(column, categories=schema.categories).values[:, 0].astype(np.float64)
    if strays := [label for label in given[np.isnan(axis)] if not is_missing(label)]:
        raise ValueError(f"grid holds {strays[0]!r}, which is not a category of {table.describe(feature)}.")
    return axis


def _choose_axis(table: Table, feature: int, size: int, backend: Backend) -> np.ndarray:
    """Choose at most `size` values of a feature: all of them, the commonest categories, or even quantiles."""
    if size < 1:
        raise ValueError(f"grid must have at least 1 point, not {size}.")
    index = backend.put(np.array([feature]))
    column = np.concatenate([to_host(take_columns(block, index))[:, 0] for _, block in table.blocks(backend)])
    column = column[np.isfinite(column)].astype(np.float64)
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= size:
        return values if len(values) else np.array([np.nan])
    if table.categories_of(feature) is not None:
        return np.sort(values[np.argsort(-counts, kind="stable")[:size]])
    return np.unique(np.quantile(column, (np.arange(size) + 0.5) / size, method="inverted_cdf"))


def _decode_axis(axis: np.ndarray, schema: Schema, feature: int) -> np.ndarray:
    """Return a grid in the user's terms: categories for codes, and times for their numbers."""
    if (categories := schema.categories[feature]) is None:
        return axis if schema.kind(feature) == NUMBER else np.array(schema.show(feature, axis), object)
    return np.array([*schema.show(feature, categories), None], object)[np.nan_to_num(axis, nan=-1).astype(int)]


def _average(
    model: Model, table: Table, features: list[int], axes: list[np.ndarray], output_margin: bool, backend: Backend
) -> np.ndarray:
    """Return the mean prediction at each grid point, of shape (n_points, n_outputs).

    From one point to the next, only the rounds with a split between the two are walked again, if that is cheaper.
    """
    xp = backend.xp
    objective = model.objective
    dependents = _find_dependents(model.schema, features)
    forest, used = model.forest.narrowed(*features, *model.schema.with_sources(dependents))
    points = list(itertools.product(*axes))
    places = np.searchsorted(used, features).tolist()
    intercept = backend.put(forest.intercept)
    n_outputs = forest.n_outputs
    changes = _changing_rounds(forest, places, axes)
    is_on_dependent = np.isin(model.forest.nodes["feature"], list(dependents))
    changes[:, forest.tree_of_node[is_on_dependent] // forest.trees_per_round] = True
    totals = xp.zeros((len(points), n_outputs), np.float64)
    for _, block in table.blocks(backend, extra=16 * (len(used) + 2 * n_outputs)):
        values = convert_exactly(take_columns(block, backend.put(used)), np.float64)
        columns = {feature: values[:, place] for place, feature in enumerate(used.tolist()) if dependents}
        margins = xp.empty((len(values), n_outputs), np.float64)
        walks = len(values) * forest.n_trees
        for index, (point, rounds) in enumerate(zip(points, changes, strict=True)):
            is_few = rounds.sum() * (2 * walks + COPYING_WALKS * len(forest.nodes)) < walks * len(rounds)
            if index and is_few:
                walked = take_trees(forest, rounds.repeat(forest.trees_per_round), n_outputs)
                before = xp.zeros(margins.shape, np.float64)
                backend.predict(values, walked, before)
                margins -= before
            else:
                walked = forest
                margins[...] = intercept
            for place, value in zip(places, point, strict=True):
                values[:, place] = value
            for feature, derived in dependents.items():
                columns[feature][...] = derived.compute(columns, model.categories)
            backend.predict(values, walked, margins)
            outputs = margins.copy()
            if not output_margin:
                objective.transform(outputs, backend)
            totals[index] += sum_lines(xp.ascontiguousarray(outputs.T), backend)
    return to_host(totals) / table.n_rows


def _find_dependents(schema: Schema, held: list[int]) -> dict[int, Derived]:
    """Return, in order, the other features that are derived from those held, directly or not."""
    dependents: dict[int, Derived] = {}
    for feature, derived in enumerate(schema.derived, schema.n_inputs):
        if feature not in held and any(source in held or source in dependents for source in derived.sources):
            dependents[feature] = derived
    return dependents


def _changing_rounds(forest: Forest, features: list[int], axes: list[np.ndarray]) -> np.ndarray:
    """Return whether each round has a split between each point and the one before: bools (n_points, n_rounds)."""
    indices = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    changes = np.zeros((indices.shape[1], forest.n_rounds), bool)
    for feature, axis, index in zip(features, axes, indices, strict=True):
        is_on_feature = (forest.nodes["feature"] == feature) & (forest.nodes["left"] >= 0)
        splits = forest.nodes[is_on_feature]
        rounds = forest.tree_of_node[is_on_feature] // forest.trees_per_round
        for point in np.flatnonzero(np.diff(index)) + 1:
            low, high = np.sort(axis[index[point - 1 : point + 1]])
            is_between = (low < splits["threshold"]) & (splits["threshold"] <= high)
            changes[point, rounds[is_between | (splits["set"] >= 0) | np.isnan(high)]] = True
    return changes
