"""TreeSHAP for vector leaves.

A SHAP value is a weighted sum of the leaves' values, and the weights depend only on the splits and the row. So they are
computed once for all outputs, and what remains for each output is a multiplication and an addition for each weight.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.explain.leaf_weights import Cells, Edges, Paths, add_weighted_vectors, follow_edge, weigh_leaf
from gpuboost.backends.protocol import Backend
from gpuboost.trees.forest import Forest, node_means, pack
from gpuboost.trees.shap_program import plan_traversal
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid

GROUP_TERMS = 1 << 10  # about how many weights are kept for a row at once; a tile's then fit a core's cache


class Group(NamedTuple):
    """Some terms of a forest's SHAP values, on a backend's device."""

    edges: Edges
    chosen: Array  # the edges at which the rows are tested
    paths: Paths | None  # None if those tests are the weights
    quadrature: Array  # the points, and then their weights
    cells: Cells
    vectors: Array  # float64 (n_vectors, n_outputs)


class VectorPlan:
    """What TreeSHAP needs of a forest with vector leaves, whatever the rows.

    Attributes
    ----------
    used : integer array
        The features that the trees read. The groups number only these.
    means : float64 array of shape (n_outputs,)
        The trees' expected sum.
    """

    def __init__(self, forest: Forest) -> None:
        self.forest, self.used = forest.narrowed()
        self.edges = plan_traversal(self.forest, 0).edges
        self.parents = np.where(self.edges["depth"] > 0, self.edges["parent"], -1)
        self.leaves = np.flatnonzero(forest.nodes["left"] < 0)
        fractions = np.append(np.where(self.parents >= 0, self.edges["fraction"], 1), 1)
        probabilities = np.ones(len(self.leaves))
        for nodes in self._climb(self.leaves):
            probabilities *= fractions[nodes]
        self.means = np.einsum("l,lo->o", probabilities, self.vectors)

    @property
    def vectors(self) -> np.ndarray:
        assert self.forest.leaf_vectors is not None
        return np.ascontiguousarray(self.forest.leaf_vectors)

    def _climb(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the nodes, then their parents and so on, with -1 in place of a root and of anything above it."""
        while (nodes := np.where((nodes >= 0) & (self.parents[nodes] >= 0), nodes, -1)).max(initial=-1) >= 0:
            yield nodes
            nodes = np.where(nodes >= 0, self.parents[nodes], -1)

    def programs(self, kind: str, backend: Backend) -> Iterator[Group]:
        """Yield the terms of SHAP values of this kind, in groups."""
        return self._path_groups(backend) if kind == "path" else self._exact_groups(kind == "interactions", backend)

    def _put_edges(self, earlier: np.ndarray, backend: Backend) -> Edges:
        splits = self.forest.nodes[self.parents]
        packed = pack(self.forest, np.dtype(np.float64))
        set_starts = np.full(len(splits), -1)
        if self.forest.sets:
            set_starts = np.where(splits["set"] >= 0, packed.set_starts[self.parents], -1)
        fields = splits["feature"], splits["threshold"], set_starts, 1 - splits["default_left"], self.edges["side"]
        return Edges(*(backend.put(field.copy()) for field in (*fields, earlier, packed.set_bits)))

    def _path_groups(self, backend: Backend) -> Iterator[Group]:
        """Saabas's approximation has a term for each edge: its change in mean, for the rows that take it."""
        edges = self._put_edges(np.where(self.edges["depth"] > 1, self.parents, -1), backend)
        means = node_means(self.forest, self.vectors)
        children = np.flatnonzero(self.parents >= 0)
        for start in range(0, len(children), GROUP_TERMS):
            chosen = children[start : start + GROUP_TERMS]
            cells = _sort_terms(self.edges["parent_feature"][chosen], np.arange(len(chosen)), backend)
            changes = backend.put(means[chosen] - means[self.parents[chosen]])
            yield Group(edges, backend.put(chosen), None, None, cells, changes)

    def _exact_groups(self, with_interactions: bool, backend: Backend) -> Iterator[Group]:
        """Exact values have a term for each leaf and feature on its path, and interactions one for each pair too."""
        earlier = self._find_earlier_edges()
        features = self.edges["parent_feature"]
        edges = self._put_edges(earlier, backend)
        vectors = backend.put(self.vectors)
        all_links = self.edges["n_features"][self.leaves].astype(np.int64)
        all_terms = all_links * (all_links + 1) // 2 if with_interactions else all_links
        numbers = np.flatnonzero(all_terms)
        # n points integrate a polynomial of degree 2n - 1, which is a path of 2n features.
        points, point_weights = np.polynomial.legendre.leggauss((int(all_links.max()) + 1) // 2)
        quadrature = backend.put(np.concatenate([points + 1, point_weights]) / 2)
        for part in np.split(numbers, np.flatnonzero(np.diff(np.cumsum(all_terms[numbers]) // GROUP_TERMS)) + 1):
            links = self._find_links(self.leaves[part], earlier)
            link_starts, term_starts = (np.append(0, np.cumsum(counts[part])) for counts in (all_links, all_terms))
            firsts = seconds = np.arange(len(links))
            places = features[links].astype(np.int64)
            if with_interactions:  # each link is paired with itself and with those after it in its leaf
                n_partners = np.repeat(link_starts[1:], all_links[part]) - firsts
                firsts = np.repeat(firsts, n_partners)
                seconds = firsts + np.arange(len(firsts)) - np.repeat(np.cumsum(n_partners) - n_partners, n_partners)
                places = places[firsts] * len(self.used) + places[seconds]
            chosen, lines = np.unique(links, return_inverse=True)
            fractions = self.edges["earlier_fraction"][links] * self.edges["fraction"][links]
            paths = Paths(*map(backend.put, (link_starts, lines, fractions, term_starts, firsts, seconds)))
            cells = _sort_terms(places, np.repeat(part, all_terms[part]), backend)
            yield Group(edges, backend.put(chosen), paths, quadrature, cells, vectors)

    def _find_earlier_edges(self) -> np.ndarray:
        """Return for each edge the nearest one above it on the same feature, or -1."""
        features = self.edges["parent_feature"]
        earlier = np.full(len(self.edges), -1, np.int32)
        for above in self._climb(self.parents):
            is_found = (earlier < 0) & (above >= 0) & (features[above] == features)
            earlier[is_found] = above[is_found]
        return earlier

    def _find_links(self, leaves: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Return, leaf by leaf, the lowest edge on each feature of its path."""
        paths = np.stack(list(self._climb(leaves)), axis=1)
        rows, heights = np.nonzero((paths >= 0) & (earlier[paths] >= 0))
        depths = self.edges["depth"]
        paths[rows, depths[leaves[rows]] - depths[earlier[paths[rows, heights]]]] = -1
        return paths[paths >= 0].astype(np.int64)


def _sort_terms(places: np.ndarray, vectors: np.ndarray, backend: Backend) -> Cells:
    order = np.argsort(places, kind="stable")
    distinct, starts = np.unique(places[order].astype(np.int64), return_index=True)
    return Cells(*map(backend.put, (distinct, np.append(starts, len(order)), order, vectors[order])))


def add_group(tiles: Array, group: Group, sums: Array, backend: Backend) -> None:
    """Add a group's terms to `sums`. The arrays are as in `Backend.add_shap`."""
    xp = backend.xp
    paths = group.paths
    cells = group.cells
    _, n_features, lanes = tiles.shape
    n_lines = len(group.chosen)
    n_terms = len(cells.lines)
    n_cells = len(cells.places)
    n_outputs = sums.shape[1]
    step = max(backend.chunk_values // (n_terms * lanes), 1)
    for start in range(0, len(tiles), step):
        chunk = tiles[start : start + step]
        weights = meets = xp.empty((len(chunk), n_lines, lanes), np.float64)
        grid = Grid(len(chunk), n_lines, cost=lanes, team_steps=lanes)
        backend.each(follow_edge, grid, chunk, n_features, lanes, group.edges, group.chosen, n_lines, meets)
        if paths is not None:
            n_leaves = len(paths.link_starts) - 1
            n_points = len(group.quadrature) // 2
            weights, products = (xp.empty((len(chunk), count, lanes), np.float64) for count in (n_terms, n_leaves))
            grid = Grid(len(chunk), n_leaves, cost=lanes * n_points * n_terms // n_leaves, team_steps=lanes)
            arguments = meets, n_lines, lanes, paths, n_leaves, group.quadrature, n_points, products, weights
            backend.each(weigh_leaf, grid, *arguments)
        grid = Grid(len(chunk) * n_cells, n_outputs, cost=lanes * n_terms // (8 * n_cells), team_steps=lanes)
        targets = n_outputs, sums[0, 0].size // lanes, sums[start : start + step]
        backend.each(add_weighted_vectors, grid, weights, n_terms, lanes, cells, n_cells, group.vectors, *targets)
