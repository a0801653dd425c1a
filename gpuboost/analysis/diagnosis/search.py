"""Compute the gain of each leaf's best split, under the fit's parameters or with some of its controls lifted."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.formulas.leaf_entries import Entries
from gpuboost.analysis.diagnosis.formulas.leaf_histograms import (
    SUM_CELLS,
    WORD_CELLS,
    WORD_COLUMNS,
    DenseColumns,
    add_piece,
    pack_bins,
)
from gpuboost.analysis.diagnosis.formulas.leaf_search import (
    LEAF,
    PIECE,
    SEARCH_SIZES,
    DenseScratch,
    Search,
    search_dense_leaves,
)
from gpuboost.analysis.diagnosis.replay import Replay, RoundBatch, scale_params
from gpuboost.analysis.diagnosis.sparse_search import search_by_lists, search_by_sorting
from gpuboost.backends.sparse_sort import sort_entries
from gpuboost.formulas import growth
from gpuboost.formulas.records import TREE_NODE, record
from gpuboost.formulas.teams import ONE_BLOCK_STEPS
from gpuboost.formulas.tree_rules import direction_at, no_score, split_key, split_score
from gpuboost.training.growing.jobs import draw_features, make_settings
from gpuboost.utils.arrays import ceil_div, on_gpu, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import entry

SHAPE = record("left column last_left_bin", "g h left_g left_h")  # a node, as `add_children` needs it
TEAM_WORK = 1 << 25  # one team for this much of `Backend.batch_cells`: a few for each core
MAX_TEAMS = 1024  # a GPU gives each a block, and is full with so many
PIECE_ROWS = 1 << 14  # a leaf with this many rows is cut into pieces of at least as many
MAX_PIECES = 64


class Variant(NamedTuple):
    """One setting of the training parameters, in the form that the kernels read."""

    columns: np.ndarray  # COLUMN (n_columns,)
    tree_params: np.ndarray  # TREE_PARAMS (1,)


class LeafSearch:
    """A histogram split search on the leaves of replayed trees, scored by the grower's own formulas."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.backend = backend = replay.backend
        columns = replay.columns
        n_rows = replay.data.n_rows
        n_dense, stride = columns.bins.shape
        is_dense = columns.places < n_dense

        words = backend.xp.empty((ceil_div(n_dense, WORD_COLUMNS), n_rows), np.int64)
        backend.each(pack_bins, Grid(*words.shape), columns.bins, n_dense, stride, n_rows, words)
        self.dense = DenseColumns(backend.put(np.flatnonzero(is_dense)), words)
        sparse = sort_entries(columns.sparse, np.flatnonzero(~is_dense), backend)
        self.sparse = Entries(sparse.starts, sparse.sorted_rows, sparse.sorted_bins, sparse.common_bins, sparse.columns)
        self.groups = backend.put(make_settings(replay.data, columns, replay.plan.params, replay.plan.objective)[1])
        self.column_of_feature = np.zeros(replay.data.n_features, np.int64)
        self.column_of_feature[columns.features] = np.arange(len(columns.features))

        self.n_teams = min(backend.batch_cells // TEAM_WORK, MAX_TEAMS)
        self.histograms = backend.xp.zeros(self.n_teams * WORD_CELLS, np.int64)
        self.sums = backend.xp.empty(self.n_teams * WORD_COLUMNS * SUM_CELLS, np.int64)
        self.sizes = np.zeros(1, SEARCH_SIZES)
        self.sizes["n_teams"] = self.n_teams
        self.sizes["n_rows"] = n_rows
        self.sizes["n_columns"] = len(is_dense)
        self.sizes["n_dense"] = n_dense
        self.sizes["n_sparse"] = len(is_dense) - n_dense
        self.sizes["n_outputs"] = replay.plan.n_outputs

    def variant(self, **lifted: Any) -> Variant:
        """Return the fit's parameters with those in `lifted` changed."""
        replay = self.replay
        params = dataclasses.replace(self.replay.plan.params, **lifted)
        columns, _, tree_params = make_settings(replay.data, replay.columns, params, replay.plan.objective)
        # These two make `try_split` record any gain.
        tree_params["gamma"] = 0
        tree_params["prunes_after"] = True
        return Variant(columns, tree_params)

    def place(self, batch: RoundBatch, variants: Sequence[Variant]) -> tuple[np.ndarray, np.ndarray]:
        """Rebuild the batch's nodes as a grower would have written them for these rows, under each variant.

        Returns
        -------
        nodes : TREE_NODE array of shape (n_variants, n_nodes)
        scaled_params : SCALED_PARAMS array of shape (n_variants, n_trees)
        """
        forest = batch.forest
        n_outputs = self.replay.plan.n_outputs
        stored = forest.nodes
        shapes = np.zeros(len(forest.nodes), SHAPE)
        shapes["left"] = np.where(stored["left"] < 0, -1, stored["left"] + forest.offsets[forest.tree_of_node])
        shapes["column"] = self.column_of_feature[stored["feature"]]
        shapes["last_left_bin"] = stored["threshold"] > -np.inf  # it matters only whether missing values go left alone
        shapes["g"], shapes["h"] = batch.sums.T
        _add_up_children(shapes)
        nodes = np.zeros((len(variants), len(stored)), TREE_NODE)
        scaled_params = np.stack(
            [scale_params(batch.scales, v.tree_params, batch.first_round, n_outputs) for v in variants]
        )
        for index, variant in enumerate(variants):
            _place_nodes(
                shapes, forest.offsets, n_outputs, *variant, scaled_params[index], nodes.ravel(), index * len(stored)
            )
        return nodes, scaled_params

    def gains(self, batch: RoundBatch, chosen: np.ndarray, variants: Sequence[Variant]) -> np.ndarray:
        """Return the gain of the best split of each chosen leaf under each variant, or 0 where no split gains.

        `chosen` indexes the batch's nodes. The result is float64 of shape (len(chosen), len(variants)).
        """
        if not (len(chosen) and variants):
            return np.zeros((len(chosen), len(variants)))
        search = self._describe_search(batch, chosen, variants)
        gains = np.full((len(chosen), len(variants)), no_score())
        if len(self.dense.columns):
            gains = np.maximum(gains, self._score_dense(search, batch))
        if len(self.sparse.columns):
            gains = np.maximum(gains, self._score_sparse(search, batch))
        _turn_into_gains(gains, search.leaves, search.nodes, search.scaled_params, search.tree_params)
        return gains

    def _describe_search(self, batch: RoundBatch, chosen: np.ndarray, variants: Sequence[Variant]) -> Search:
        """Gather the kernels' inputs. `_with_scores` adds the room for their results."""
        forest = batch.forest
        replay = self.replay
        nodes, scaled_params = self.place(batch, variants)
        tree_params = np.concatenate([variant.tree_params for variant in variants])
        trees = replay.plan.n_outputs, batch.first_round, forest.n_rounds
        draw_orders = [draw_features(v.tree_params, replay.columns, *trees, n_turns=replay.n_turns) for v in variants]
        sizes = self.sizes.copy()
        sizes["n_leaves"] = len(chosen)
        sizes["n_variants"] = len(variants)
        sizes["n_nodes"] = len(forest.nodes)
        sizes["n_trees"] = forest.n_trees
        sizes["counts_rows"] = tree_params["min_rows"].max() > 1
        return Search(
            sizes=sizes,
            leaves=_describe_leaves(batch, chosen),
            nodes=nodes,
            columns=np.concatenate([variant.columns for variant in variants]),
            scaled_params=scaled_params,
            tree_params=tree_params,
            groups=self.groups,
            draw_orders=self.backend.put(np.array(draw_orders, np.int32, order="C")),
            scores=None,
        )

    def _with_scores(self, search: Search, n_parts: int) -> Search:
        sizes = search.sizes.copy()
        sizes["n_parts"] = n_parts
        shape = n_parts, len(search.leaves), len(search.tree_params)
        return search._replace(sizes=sizes, scores=self.backend.xp.full(shape, no_score(), np.float64))

    def _score_dense(self, search: Search, batch: RoundBatch) -> np.ndarray:
        """Return each leaf's and variant's best score on the dense columns."""
        n_words = len(self.dense.words)
        search = self._with_scores(search, n_words)
        leaves = search.leaves

        pieces = _cut_into_pieces(leaves)
        search.sizes["n_pieces"] = len(pieces)
        longest = int((pieces["stop"] - pieces["start"]).max(initial=0))
        grid = Grid(n_words, len(pieces), cost=8 * longest, team_steps=longest)
        partials = self.backend.xp.zeros(grid * WORD_CELLS, np.int64)
        self.backend.each(add_piece, grid, search.sizes, pieces, batch.grouped, self.dense, partials)

        n_busy = min(self.n_teams, n_words * len(leaves))
        rows_left = np.where(leaves["n_pieces"] == 0, leaves["n_rows"], 0)
        cost = n_words * int((8 * rows_left + 2048).sum()) // n_busy
        grid = Grid(n_busy, cost=cost, team_steps=ONE_BLOCK_STEPS)
        scratch = DenseScratch(partials, self.histograms, self.sums)
        self.backend.each(search_dense_leaves, grid, search, batch.grouped, self.dense, scratch)
        return to_host(search.scores.max(axis=0))

    def _score_sparse(self, search: Search, batch: RoundBatch) -> np.ndarray:
        """Return each leaf's and variant's best score on the sparse columns."""
        if on_gpu(self.sums):
            search = self._with_scores(search, 1)
            search_by_sorting(search, batch, self.sparse, self.backend)
        else:
            n_parts = min(ceil_div(self.n_teams, batch.forest.n_trees), len(self.sparse.columns))
            search = self._with_scores(search, n_parts)
            search_by_lists(search, batch, self.sparse, self.sums, self.backend)
        return to_host(search.scores.max(axis=0))


def _cut_into_pieces(leaves: np.ndarray) -> np.ndarray:
    """Return a PIECE for each of the equal spans into which the large leaves' rows are cut."""
    owners = leaves.repeat(leaves["n_pieces"])
    places = np.arange(len(owners)) - owners["first_piece"]
    pieces = np.empty(len(owners), PIECE)
    pieces["start"] = owners["start"] + owners["n_rows"] * places // owners["n_pieces"]
    pieces["stop"] = owners["start"] + owners["n_rows"] * (places + 1) // owners["n_pieces"]
    return pieces


def _describe_leaves(batch: RoundBatch, chosen: np.ndarray) -> np.ndarray:
    """Return a LEAF record for each chosen node."""
    leaves = np.empty(len(chosen), LEAF)
    leaves["node"] = chosen
    leaves["tree"] = batch.forest.tree_of_node[chosen]
    leaves["start"] = (np.cumsum(batch.n_rows) - batch.n_rows)[chosen]
    leaves["n_rows"] = batch.n_rows[chosen]
    leaves["n_pieces"] = np.minimum(leaves["n_rows"] // PIECE_ROWS, MAX_PIECES)
    leaves["first_piece"] = np.cumsum(leaves["n_pieces"]) - leaves["n_pieces"]
    leaves["g"], leaves["h"] = batch.sums[chosen].T
    return leaves


@entry
def _add_up_children(shapes: np.ndarray) -> None:
    """Give each split the gradient sums of its leaves, from the bottom up."""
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
    """Grow the known trees again with the grower's formulas, writing one variant's nodes from `nodes[first]` on."""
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
    """Replace each split score by its gain in the loss's units, or by 0 if it gains nothing."""
    for slot, leaf in enumerate(leaves):
        for variant in range(len(tree_params)):
            node = nodes[variant, leaf.node]
            growth.try_split(
                node, scores[slot, variant], 0, leaf.g, leaf.h, scaled_params[variant, leaf.tree], tree_params[variant]
            )
            scores[slot, variant] = node.worth if node.worth > 0 else 0.0
