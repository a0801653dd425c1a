"""Run path-dependent TreeSHAP, for SHAP values and interaction values. `gpuboost.formulas.shap` has the derivation."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from gpuboost.analysis.explain.vector_shap import Group, VectorPlan, add_group
from gpuboost.backends.casting import copy_exactly
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import take_columns
from gpuboost.data.input.tables import Table
from gpuboost.formulas.shap import MAX_POINTS, TURNS, scatter_interactions, scatter_values, tabulate_edge
from gpuboost.model.prediction import map_rows
from gpuboost.trees.forest import Forest
from gpuboost.trees.shap_program import ShapProgram, Traversal, plan_traversal
from gpuboost.utils.arrays import Array, ceil_div
from gpuboost.utils.grid import Grid

Kind = Literal["values", "interactions", "path"]

GROUP_NODES = 1 << 17  # bounds a program's table, at 48 bytes for each node and point
KEPT_NODES = 1 << 20  # a larger model makes its tables anew for each block of rows
TILE_ROWS = 64
VECTOR_ROWS = 8
FEW_ROWS = 2  # the CPU explains this many faster one by one, and twice as many if the tables are not kept


def explain(table: Table, forest: Forest, backend: Backend, kind: Kind, base_margins: Array | None) -> Array:
    """Attribute each row's margins to the features.

    Parameters
    ----------
    kind : {"values", "interactions", "path"}
        SHAP values, SHAP interaction values, or Saabas's approximation along each row's own path.
    base_margins : array of shape (n_rows, n_outputs), optional
        They replace the intercept.

    Returns
    -------
    float64 array of shape (n_rows, n_outputs, n_features + 1)
        The last entry is the expected margin. Interactions repeat the last axis, and a single output has no axis.
    """
    xp = backend.xp
    with_interactions = kind == "interactions"
    n_outputs = forest.n_outputs
    width = table.values.shape[1] + 1
    plan = forest.derived("shap", lambda: VectorPlan(forest) if forest.has_vector_leaves else _Plan(forest))
    is_small = len(forest.nodes) <= KEPT_NODES
    n_used = len(plan.used)
    shape = (n_outputs, width, width) if with_interactions else (n_outputs, width)
    cells = (n_outputs, n_used, n_used) if with_interactions else (n_outputs, n_used)

    def kept_programs() -> list[ShapProgram | Group]:
        with backend.active():  # its end waits, since other threads will read them on other streams
            return list(plan.programs(kind, backend))

    def write(rows: slice, block: Array, results: Array) -> None:
        results[...] = 0
        if len(plan.used) and len(block):
            used = backend.put(plan.used)
            tiles = _tile(take_columns(block, used), backend)
            sums = xp.zeros((len(tiles), *cells, tiles.shape[2]), np.float64)
            key = "shap", kind, backend.name
            is_few = backend.name == "cpu" and kind != "path" and len(block) <= FEW_ROWS * (1 if is_small else 2)
            if is_few and isinstance(plan, _Plan):
                for row in range(len(block)):
                    sums[0, ..., row] = plan.explain_row(tiles[0, :, row].copy(), kind, cells)
            else:
                for program in forest.derived(key, kept_programs) if is_small else plan.programs(kind, backend):
                    if isinstance(program, Group):
                        add_group(tiles, program, sums, backend)
                    else:
                        backend.add_shap(tiles, program, sums, with_interactions)
            layout = tiles.shape[2], n_outputs, used, len(used), width
            grid = Grid(len(block), n_outputs, cost=math.prod(cells[1:]))
            backend.each(scatter_interactions if with_interactions else scatter_values, grid, sums, *layout, results)
        starts = backend.put(forest.intercept if base_margins is None else base_margins[rows])
        results.reshape(len(block), n_outputs, -1)[..., -1] = starts + backend.put(plan.means)

    scratch_bytes = 8 * (math.prod(cells) + 2 * len(plan.used))
    results = map_rows(write, table, math.prod(shape), np.dtype(np.float64), backend, scratch_bytes)
    return results.reshape(table.n_rows, *(shape[1:] if n_outputs == 1 else shape))


def _tile(block: Array, backend: Backend) -> Array:
    """Transpose rows into float64 tiles of shape (n_tiles, n_features, lanes), padded with missing values."""
    n_rows, n_features = block.shape
    lanes = min(ceil_div(n_rows, VECTOR_ROWS) * VECTOR_ROWS, TILE_ROWS)
    padded = backend.xp.full((ceil_div(n_rows, lanes) * lanes, n_features), np.nan, np.float64)
    copy_exactly(padded[:n_rows], block)
    return backend.xp.ascontiguousarray(padded.reshape(-1, lanes, n_features).transpose(0, 2, 1))


class _Plan:
    """What TreeSHAP needs of a forest, whatever the rows: a depth-first traversal for each group of trees.

    Attributes
    ----------
    used : integer array
        The features that the trees read. The traversals number only these.
    means : float64 array of shape (n_outputs,)
        The trees' expected sum.
    term_bound : float
        The sum over trees of depth times largest value, from which the fixed-point rounding is chosen.
    """

    def __init__(self, forest: Forest) -> None:
        narrow, self.used = forest.narrowed()
        n_outputs = forest.n_outputs
        firsts = np.flatnonzero(np.diff(forest.offsets[:-1] // GROUP_NODES, prepend=-1)).tolist()
        self.traversals: list[Traversal] = []
        self.n_points: list[int] = []  # for each traversal; n integrate degree 2n - 1, which is a path of 2n features
        self.means = np.zeros(n_outputs)
        self.term_bound = 0.0
        for first, stop in itertools.pairwise([*firsts, forest.n_trees]):
            group = narrow.trees(first, stop, forest.intercept)
            traversal = plan_traversal(group, first)
            roots = group.offsets[:-1]
            np.add.at(self.means, np.arange(first, stop) % n_outputs, traversal.edges["mean"][roots])
            largest = np.maximum.reduceat(np.abs(traversal.edges["mean"]), roots)
            self.term_bound += math.fsum(largest * np.maximum.reduceat(traversal.edges["depth"], roots))
            if len(traversal.steps):
                self.traversals.append(traversal)
                self.n_points.append((int(traversal.edges["n_features"].max()) + 1) // 2)
        self.depth = max((int(traversal.edges["depth"].max()) for traversal in self.traversals), default=0)

    def _rounder(self, kind: Kind) -> float:
        # The sizes of a level's terms add up to at most 4 times the largest leaf, and those of two levels' pairs to 16.
        bound = self.term_bound * (16 * self.depth if kind == "interactions" else 4)
        return math.ldexp(1.5, math.frexp(bound)[1] + 1)

    def explain_row(self, row: np.ndarray, kind: Kind, cells: tuple[int, ...]) -> np.ndarray:
        """Return the sums that the programs would give one row. It runs on the CPU, and needs no tables."""
        from gpuboost.backends.cpu.shap import LANES, ROW_LEVEL, add_row_shap

        sums = np.zeros(math.prod(cells))
        stack = np.zeros((self.depth + 1, ROW_LEVEL))
        for traversal, n_points in zip(self.traversals, self.n_points, strict=True):
            for points, weights in _quadrature(n_points):
                rule = np.resize(points, LANES), np.resize(weights, LANES), len(points)
                add_row_shap(row, traversal, *rule, self._rounder(kind), stack, sums, kind == "interactions")
        return sums.reshape(cells)

    def programs(self, kind: Kind, backend: Backend) -> Iterator[ShapProgram]:
        """Yield the traversals with their tables, on the backend's device."""
        rounder = self._rounder(kind)
        for traversal, n_points in zip(self.traversals, self.n_points, strict=True):
            edges = traversal.edges
            above = np.stack([edges["parent"], edges["parent_feature"]], axis=1)
            steps, starts, above, set_bits = map(
                backend.put, (traversal.steps, traversal.tree_starts, above, traversal.set_bits)
            )
            tables = _path_tables(edges, backend) if kind == "path" else _exact_tables(edges, n_points, backend)
            for table, weights in tables:
                yield ShapProgram(steps, starts, above, set_bits, table, backend.put(weights), rounder, self.depth)


@functools.cache
def _quadrature(n_points: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the points and weights of Gauss-Legendre quadrature from 0 to 1, in parts of at most MAX_POINTS."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    parts = np.array_split(np.arange(n_points), ceil_div(n_points, MAX_POINTS))
    return [((points[part] + 1) / 2, weights[part] / 2) for part in parts]


def _exact_tables(edges: np.ndarray, n_points: int, backend: Backend) -> Iterator[tuple[Array, np.ndarray]]:
    """Yield the edges' table and the weights for each part of the quadrature."""
    fields = edges["earlier_fraction"], edges["fraction"], np.where(edges["n_steps"], 1.0, edges["mean"]), edges["side"]
    columns = [backend.put(np.ascontiguousarray(field)) for field in fields]
    for points, weights in _quadrature(n_points):
        table = backend.xp.empty((len(edges), TURNS, len(points), 2), np.float64)
        grid = Grid(len(edges), cost=4 * len(points))
        backend.each(tabulate_edge, grid, *columns, backend.put(points), len(points), table)
        yield table, weights


def _path_tables(edges: np.ndarray, backend: Backend) -> Iterator[tuple[Array, np.ndarray]]:
    """Yield the table for Saabas's approximation, which credits each edge of the row's path with its change in mean.

    Only that path has a product, of 1.
    """
    table = np.zeros((len(edges), TURNS, 1, 2))
    indices = np.arange(len(edges))
    table[indices, edges["side"], 0, 0] = 1
    table[indices, edges["side"], 0, 1] = edges["mean"] - edges["mean"][edges["parent"]]
    yield backend.put(table), np.ones(1)
