"""What the best split of a leaf gains, under the fit's rules or with some of them lifted."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.filled_bins import list_filled_bins
from gpuboost.analysis.diagnosis.formulas.leaf_entries import search_filled_bins, search_sparse_leaves
from gpuboost.analysis.diagnosis.formulas.leaf_histograms import (
    LANE_CELLS,
    SUM_CELLS,
    WORD_COLUMNS,
    add_piece,
    pack_bins,
)
from gpuboost.analysis.diagnosis.formulas.leaf_search import LEAF, PIECE, SEARCH, search_dense_leaves
from gpuboost.analysis.diagnosis.replay import Replay, Stretch, rules_for
from gpuboost.backends.sparse_sort import sort_entries
from gpuboost.formulas import growth
from gpuboost.formulas.records import TREE_NODE, record
from gpuboost.formulas.teams import ONE_BLOCK_STEPS
from gpuboost.formulas.tree_rules import direction_at, no_score, split_key, split_score
from gpuboost.training.growing.jobs import draw_features, make_settings
from gpuboost.utils.arrays import Array, on_gpu, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import entry

SHAPE = record("left column last_left_bin", "g h left_g left_h")  # a node, as `add_children` needs it
LANE_WORK = 1 << 25  # a lane for this much of `Backend.batch_cells`: a few for each core
MAX_LANES = 1024  # a GPU gives each a block, and is full with so many
PIECE_ROWS = 1 << 14  # a leaf with this many rows is cut into pieces of at least as many
MAX_PIECES = 64


class Variant(NamedTuple):
    columns: np.ndarray
    tree_params: np.ndarray


class LeafSearch:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.backend = replay, replay.backend
        backend, columns, n_rows = replay.backend, replay.columns, replay.data.n_rows
        is_dense, (n_dense, stride) = columns.places < len(columns.bins), columns.bins.shape
        self.dense = backend.put(np.flatnonzero(is_dense))
        self.sparse = sort_entries(columns.sparse, np.flatnonzero(~is_dense), backend)
        self.words = backend.xp.empty((-(-n_dense // WORD_COLUMNS), n_rows), np.int64)
        backend.each(pack_bins, Grid(*self.words.shape), columns.bins, n_dense, stride, n_rows, self.words)
        self.groups = backend.put(make_settings(replay.data, columns, replay.plan.params, replay.plan.objective)[1])
        self.n_lanes = min(backend.batch_cells // LANE_WORK, MAX_LANES)
        self.work = backend.xp.zeros(self.n_lanes * LANE_CELLS, np.int64)
        self.sums = backend.xp.empty(self.n_lanes * WORD_COLUMNS * SUM_CELLS, np.int64)
        self.column_of_feature = np.zeros(replay.data.n_features, np.int64)
        self.column_of_feature[columns.features] = np.arange(len(columns.features))
        sizes = self.sizes = np.zeros(1, SEARCH)
        sizes["n_lanes"], sizes["n_rows"] = self.n_lanes, n_rows
        sizes["n_columns"], sizes["n_dense"], sizes["n_sparse"] = len(is_dense), n_dense, len(is_dense) - n_dense
        sizes["n_outputs"] = replay.plan.n_outputs

    def variant(self, **lifted: Any) -> Variant:
        """The fit's rules, with some parameters changed."""
        replay, params = self.replay, dataclasses.replace(self.replay.plan.params, **lifted)
        columns, _, tree_params = make_settings(replay.data, replay.columns, params, replay.plan.objective)
        tree_params["gamma"], tree_params["prunes_after"] = 0, True  # so that `try_split` records any gain
        return Variant(columns, tree_params)

    def place(self, stretch: Stretch, variants: Sequence[Variant]) -> tuple[np.ndarray, np.ndarray]:
        """The nodes, as a grower would have written them for these rows, and the rules: a line for each variant."""
        forest, n_outputs = stretch.forest, self.replay.plan.n_outputs
        own, shapes = forest.nodes, np.zeros(len(forest.nodes), SHAPE)
        shapes["left"] = np.where(own["left"] < 0, -1, own["left"] + forest.offsets[forest.tree_of_node])
        shapes["column"], shapes["last_left_bin"] = self.column_of_feature[own["feature"]], own["threshold"] > -np.inf
        shapes["g"], shapes["h"] = stretch.sums.T
        _add_up_children(shapes)
        nodes = np.zeros((len(variants), len(own)), TREE_NODE)
        scaled_params = np.stack(
            [rules_for(stretch.scales, v.tree_params, stretch.first_round, n_outputs) for v in variants]
        )
        for index, variant in enumerate(variants):
            _place_nodes(
                shapes, forest.offsets, n_outputs, *variant, scaled_params[index], nodes.ravel(), index * len(own)
            )
        return nodes, scaled_params

    def gains(self, stretch: Stretch, chosen: np.ndarray, variants: Sequence[Variant]) -> np.ndarray:
        """Of shape (len(chosen), len(variants)), for some nodes that are leaves. It is 0 where no split gains."""
        if not (len(chosen) and variants):
            return np.zeros((len(chosen), len(variants)))
        forest, columns, n_outputs = stretch.forest, self.replay.columns, self.replay.plan.n_outputs
        leaves = _describe_leaves(stretch, chosen)
        nodes, scaled_params = self.place(stretch, variants)
        described, tree_params = (np.concatenate(arrays) for arrays in zip(*variants, strict=True))
        draw_orders = [
            draw_features(v.tree_params, columns, n_outputs, stretch.first_round, forest.n_rounds) for v in variants
        ]
        drawn = self.backend.put(np.array(draw_orders, np.int32, order="C"))
        sizes = self.sizes.copy()
        sizes["n_leaves"], sizes["n_variants"], sizes["counts_rows"] = (
            len(leaves),
            len(variants),
            tree_params["min_rows"].max() > 1,
        )
        sizes["n_nodes"], sizes["n_trees"] = len(forest.nodes), forest.n_trees
        shared = sizes, leaves, nodes.ravel(), described, self.groups, drawn, scaled_params.ravel(), tree_params
        gains = np.full((len(leaves), len(variants)), no_score())
        search_sparse = self._sort_sparse if on_gpu(self.words) else self._chain_sparse
        for search, columns_of in (self._search_dense, self.dense), (search_sparse, self.sparse.columns):
            if len(columns_of):
                gains = np.maximum(gains, to_host(search(stretch, sizes, leaves, shared).max(axis=0)))
        _turn_into_gains(gains, leaves, nodes, scaled_params, tree_params)
        return gains

    def _start_scores(self, sizes: np.ndarray, n_parts: int) -> Array:
        sizes["n_parts"] = n_parts
        return self.backend.xp.full(sizes[["n_parts", "n_leaves", "n_variants"]].item(), no_score(), np.float64)

    def _search_dense(self, stretch: Stretch, sizes: np.ndarray, leaves: np.ndarray, shared: Sequence[Any]) -> Array:
        scores = self._start_scores(sizes, len(self.words))
        pieces, rows = _cut_into_pieces(leaves), (stretch.rows, stretch.terms)
        longest = int((pieces["stop"] - pieces["start"]).max(initial=0))
        sizes["n_pieces"], grid = len(pieces), Grid(len(self.words), len(pieces), cost=8 * longest, team_steps=longest)
        partials = self.backend.xp.zeros(grid * LANE_CELLS, np.int64)
        self.backend.each(add_piece, grid, sizes, pieces, *rows, self.words, partials)
        n_busy = min(self.n_lanes, len(self.words) * len(leaves))
        cost = len(self.words) * int((8 * leaves["n_rows"] * (leaves["n_pieces"] == 0) + 2048).sum()) // n_busy
        grid = Grid(n_busy, cost=cost, team_steps=ONE_BLOCK_STEPS)
        arguments = *shared, *rows, scores, self.dense, self.words, partials, self.work, self.sums
        self.backend.each(search_dense_leaves, grid, *arguments)
        return scores

    def _chain_sparse(self, stretch: Stretch, sizes: np.ndarray, leaves: np.ndarray, shared: Sequence[Any]) -> Array:
        xp, sparse, n_trees = self.backend.xp, self.sparse, stretch.forest.n_trees
        scores = self._start_scores(sizes, min(-(-self.n_lanes // n_trees), len(sparse.columns)))
        entries = sparse.starts, sparse.sorted_rows, sparse.sorted_bins, sparse.common_bins, sparse.columns
        heads, links = xp.full(scores.shape[:2], -1, np.int64), xp.empty((n_trees, len(sparse.rows)), np.int64)
        arguments = (
            *shared,
            stretch.leaves,
            stretch.terms,
            scores,
            _number_slots(stretch, leaves),
            stretch.places,
            *entries,
        )
        grid = Grid(self.n_lanes, cost=16 * links.size // self.n_lanes + 1)
        self.backend.each(search_sparse_leaves, grid, *arguments, heads, links, self.sums)
        return scores

    def _sort_sparse(self, stretch: Stretch, sizes: np.ndarray, leaves: np.ndarray, shared: Sequence[Any]) -> Array:
        scores, sparse = self._start_scores(sizes, 1), self.sparse
        for filled in list_filled_bins(stretch, self.backend.put(_number_slots(stretch, leaves)), sparse):
            n_histograms = len(filled.starts) - 1
            sums = self.backend.xp.empty(3 * (len(filled.keys) + n_histograms), np.int64)
            arguments = *shared, scores, *filled, sparse.common_bins, sparse.columns, sums
            self.backend.each(search_filled_bins, n_histograms, *arguments)
        return scores


def _number_slots(stretch: Stretch, leaves: np.ndarray) -> np.ndarray:
    """Each node's index in `leaves`, or -1. One more -1 at the end serves the rows that were not drawn."""
    slots = np.full(len(stretch.forest.nodes) + 1, -1, np.int32)
    slots[leaves["node"]] = np.arange(len(leaves))
    return slots


def _cut_into_pieces(leaves: np.ndarray) -> np.ndarray:
    owners = leaves.repeat(leaves["n_pieces"])
    places, pieces = np.arange(len(owners)) - owners["first_piece"], np.empty(len(owners), PIECE)
    pieces["start"] = owners["start"] + owners["n_rows"] * places // owners["n_pieces"]
    pieces["stop"] = owners["start"] + owners["n_rows"] * (places + 1) // owners["n_pieces"]
    return pieces


def _describe_leaves(stretch: Stretch, chosen: np.ndarray) -> np.ndarray:
    starts, n_rows = (np.cumsum(stretch.n_rows) - stretch.n_rows)[chosen], stretch.n_rows[chosen]
    n_pieces = np.minimum(n_rows // PIECE_ROWS, MAX_PIECES)
    pieces = np.cumsum(n_pieces) - n_pieces, n_pieces
    fields = chosen, stretch.forest.tree_of_node[chosen], starts, n_rows, *pieces, *stretch.sums[chosen].T
    return np.rec.fromarrays(fields, dtype=LEAF).view(LEAF, np.ndarray)


@entry
def _add_up_children(shapes: np.ndarray) -> None:
    for index in range(len(shapes) - 1, -1, -1):
        shape = shapes[index]
        if shape.left >= 0:
            shape.left_g, shape.left_h = shapes[shape.left].g, shapes[shape.left].h
            shape.g, shape.h = shape.left_g + shapes[shape.left + 1].g, shape.left_h + shapes[shape.left + 1].h


@entry
def _place_nodes(
    shapes: np.ndarray,
    offsets: np.ndarray,
    n_outputs: int,
    columns: np.ndarray,
    tree_params: np.ndarray,
    scaled_params: np.ndarray,
    nodes: np.ndarray,
    first: int,
) -> None:
    for tree in range(len(scaled_params)):
        root = offsets[tree]
        growth.place_root(nodes[first + root], tree % n_outputs, scaled_params[tree])
        growth.start_leaf(nodes[first + root], shapes[root].g, shapes[root].h, scaled_params[tree])
        for index in range(root, offsets[tree + 1]):
            shape, node = shapes[index], nodes[first + index]
            if shape.left >= 0:
                column = columns[shape.column]
                direction = direction_at(shape.last_left_bin, column.has_missing != 0, column.direction)
                score = split_score(shape.left_g, shape.left_h, shape.g, shape.h, direction, node, scaled_params[tree])
                key = split_key(shape.column, shape.last_left_bin, False)
                growth.try_split(node, score, key, shape.g, shape.h, scaled_params[tree], tree_params[0])
                growth.add_children(nodes, first + index, first + shape.left, shape, column, scaled_params[tree])


@entry
def _turn_into_gains(
    scores: np.ndarray, leaves: np.ndarray, nodes: np.ndarray, scaled_params: np.ndarray, tree_params: np.ndarray
) -> None:
    for slot, leaf in enumerate(leaves):
        for variant in range(len(tree_params)):
            node = nodes[variant, leaf.node]
            growth.try_split(
                node, scores[slot, variant], 0, leaf.g, leaf.h, scaled_params[variant, leaf.tree], tree_params[variant]
            )
            scores[slot, variant] = node.worth if node.worth > 0 else 0.0
