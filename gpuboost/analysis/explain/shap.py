"""SHAP values and interaction values, as `gpuboost.formulas.shap` derives them."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from gpuboost.backends.casting import copy_exactly
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import take_columns
from gpuboost.data.input.tables import Table
from gpuboost.formulas.shap import MAX_POINTS, TURNS, scatter_interactions, scatter_values, tabulate_edge
from gpuboost.model.prediction import map_rows
from gpuboost.trees.forest import Forest
from gpuboost.trees.shap_program import ShapProgram, Traversal, plan_traversal
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid

Kind = Literal["values", "interactions", "path"]

GROUP_NODES = 1 << 17  # bounds a tour's table, at 48 bytes for each node and point
KEPT_NODES = 1 << 20  # a larger model makes its tables anew for each block of rows
TILE_ROWS, VECTOR_ROWS = 64, 8


def explain(table: Table, forest: Forest, backend: Backend, kind: Kind, base_margins: Array | None) -> Array:
    with_interactions, n_outputs, width = kind == "interactions", forest.n_outputs, table.values.shape[1] + 1
    shape = (n_outputs, width, width) if with_interactions else (n_outputs, width)
    xp, is_small, plan = backend.xp, len(forest.nodes) <= KEPT_NODES, forest.derived("shap", lambda: _Plan(forest))
    cells = (n_outputs, *[len(plan.used)] * (len(shape) - 1))

    def write(rows: slice, block: Array, results: Array) -> None:
        results[...] = 0
        if len(plan.used) and len(block):
            used = backend.put(plan.used)
            tiles = _tile(take_columns(block, used), backend)
            sums = xp.zeros((len(tiles), *cells, tiles.shape[2]), np.float64)
            for program in plan.keep_tours(kind, backend) if is_small else plan.tours(kind, backend):
                backend.add_shap(tiles, program, sums, with_interactions)
            layout = tiles.shape[2], n_outputs, used, len(used), width
            grid = Grid(len(block), n_outputs, cost=math.prod(cells[1:]))
            backend.each(scatter_interactions if with_interactions else scatter_values, grid, sums, *layout, results)
        starts = backend.put(forest.intercept if base_margins is None else base_margins[rows])
        results.reshape(len(block), n_outputs, -1)[..., -1] = starts + backend.put(plan.means)

    scratch_bytes = 8 * (math.prod(cells) + 2 * len(plan.used))
    results = map_rows(write, table, math.prod(shape), np.dtype(np.float64), backend, scratch_bytes)
    return results.reshape(table.n_rows, *shape[n_outputs == 1 :])


def _tile(block: Array, backend: Backend) -> Array:
    """Float64 (n_tiles, n_features, lanes). Rows past the end are missing values."""
    n_rows, n_features = block.shape
    lanes = min(-(-n_rows // VECTOR_ROWS) * VECTOR_ROWS, TILE_ROWS)
    padded = backend.xp.full((-(-n_rows // lanes) * lanes, n_features), np.nan, np.float64)
    copy_exactly(padded[:n_rows], block)
    return backend.xp.ascontiguousarray(padded.reshape(-1, lanes, n_features).transpose(0, 2, 1))


class _Plan:
    """A forest in groups of trees that read only the features in `used`."""

    def __init__(self, forest: Forest) -> None:
        narrow, self.used = forest.narrowed()
        n_outputs = forest.n_outputs
        firsts = np.flatnonzero(np.diff(forest.offsets[:-1] // GROUP_NODES, prepend=-1)).tolist()
        self.routes, self._kept = list[Traversal](), dict[tuple[Kind, str], list[ShapProgram]]()
        self.means, self.reach = np.zeros(n_outputs), 0.0
        for first, stop in itertools.pairwise([*firsts, forest.n_trees]):
            group = narrow.trees(first, stop, forest.intercept)
            route, roots = plan_traversal(group, first), group.offsets[:-1]
            np.add.at(self.means, np.arange(first, stop) % n_outputs, route.edges["mean"][roots])
            largest = np.maximum.reduceat(np.abs(route.edges["mean"]), roots)
            self.reach += math.fsum(largest * np.maximum.reduceat(route.edges["depth"], roots))
            self.routes += [route] * bool(len(route.steps))
        self.depth = max((int(route.edges["depth"].max()) for route in self.routes), default=0)

    def keep_tours(self, kind: Kind, backend: Backend) -> list[ShapProgram]:
        if (kind, backend.name) not in self._kept:
            with backend.active():  # its end waits, since other threads will read them on other streams
                tours = list(self.tours(kind, backend))
            self._kept[kind, backend.name] = tours
        return self._kept[kind, backend.name]

    def tours(self, kind: Kind, backend: Backend) -> Iterator[ShapProgram]:
        # The sizes of a level's terms add up to at most 4 times the largest leaf, and those of two levels' pairs to 16.
        bound = self.reach * (16 * self.depth if kind == "interactions" else 4)
        rounder = math.ldexp(1.5, math.frexp(bound)[1] + 1)
        for route in self.routes:
            edges = route.edges
            above = np.stack([edges["parent"], edges["parent_feature"]], axis=1)
            steps, starts, above, set_bits = map(backend.put, (route.steps, route.tree_starts, above, route.set_bits))
            for table, weights in (_path_tables if kind == "path" else _exact_tables)(edges, backend):
                yield ShapProgram(steps, starts, above, set_bits, table, backend.put(weights), rounder, self.depth)


def _exact_tables(edges: np.ndarray, backend: Backend) -> Iterator[tuple[Array, np.ndarray]]:
    """n points integrate a polynomial of degree 2n - 1, which is a path of 2n features."""
    points, weights = np.polynomial.legendre.leggauss((int(edges["n_features"].max()) + 1) // 2)
    fields = edges["earlier_fraction"], edges["fraction"], np.where(edges["n_steps"], 1.0, edges["mean"]), edges["side"]
    columns = [backend.put(np.ascontiguousarray(field)) for field in fields]
    for part in np.array_split(np.arange(len(points)), -(-len(points) // MAX_POINTS)):
        table = backend.xp.empty((len(edges), TURNS, len(part), 2), np.float64)
        grid = Grid(len(edges), cost=4 * len(part))
        backend.each(tabulate_edge, grid, *columns, backend.put((points[part] + 1) / 2), len(part), table)
        yield table, weights[part] / 2


def _path_tables(edges: np.ndarray, backend: Backend) -> Iterator[tuple[Array, np.ndarray]]:
    """Only the row's own path has a product, of 1, and each of its edges earns the change in the mean."""
    table, indices = np.zeros((len(edges), TURNS, 1, 2)), np.arange(len(edges))
    table[indices, edges["side"], 0, 0] = 1
    table[indices, edges["side"], 0, 1] = edges["mean"] - edges["mean"][edges["parent"]]
    yield backend.put(table), np.ones(1)
