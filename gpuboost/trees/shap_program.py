"""Turns trees into SHAP programs: their depth-first traversal as a flat list of steps, the same for every row.

Each split has a step that opens it before its children, and one that closes it after them. A leaf has no steps::

        a
      b   .          open a, open b, close b, close a
     . .

`gpuboost.formulas.shap` explains what the steps compute.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.records import SHAP_STEP
from gpuboost.formulas.shap import CLOSE, OPEN_FIRST, OPEN_ROOT, OPEN_SECOND
from gpuboost.trees.forest import Forest, pack
from gpuboost.utils.arrays import Array
from gpuboost.utils.jit import inlined, lazy_entry

# A node, and the edge into it.
EDGE = np.dtype(
    [
        ("fraction", "f8"),  # of the parent's cover
        ("earlier_fraction", "f8"),  # the product of the fractions above it that stem from the parent's feature
        ("mean", "f8"),  # of the leaves below, by cover
        ("parent", "i4"),
        ("parent_feature", "i4"),
        ("side", "i4"),
        ("depth", "i4"),
        ("n_features", "i4"),  # distinct ones on the path
        ("n_steps", "i4"),  # of the subtree
        ("first_step", "i8"),
    ]
)


class ShapProgram(NamedTuple):
    """What `Backend.add_shap` runs: the traversal of some trees, with its tables for some quadrature points.

    The arrays are on the backend's device.
    """

    steps: Array  # SHAP_STEP (n_steps,)
    tree_starts: Array  # int64 (n_trees + 1,)
    above: Array  # int32 (n_edges, 2): the edge into the parent, and the parent's feature
    set_bits: Array  # as in `Packed`
    table: Array  # float64 (n_edges, TURNS, n_points, 2): factors and rates
    weights: Array  # float64 (n_points,)
    rounder: float  # see `quantise`
    depth: int  # the most splits on a path


class Traversal(NamedTuple):
    """The part of a SHAP program that does not depend on the quadrature points. It is on the host."""

    steps: np.ndarray
    tree_starts: np.ndarray
    edges: np.ndarray  # EDGE (n_nodes,)
    set_bits: np.ndarray


def plan_traversal(forest: Forest, first_output: int) -> Traversal:
    """Write the depth-first traversal of a forest whose first tree adds to output `first_output`."""
    nodes = forest.nodes
    packed = pack(forest, np.dtype(np.float64))
    tree_starts = forest.offsets - np.arange(forest.n_trees + 1)  # two steps a split
    steps = np.zeros(tree_starts[-1], SHAP_STEP)
    edges = np.zeros(len(nodes), EDGE)
    set_starts = np.where(nodes["set"] >= 0, packed.set_starts, -1) if forest.sets else np.full(len(nodes), -1)
    outputs = (first_output + np.arange(forest.n_trees)) % forest.n_outputs
    _write_traversal(nodes, forest.offsets, outputs, set_starts, edges, steps)
    return Traversal(steps, tree_starts, edges, packed.set_bits)


@lazy_entry
def _write_traversal(
    nodes: np.ndarray, offsets: np.ndarray, outputs: np.ndarray, sets: np.ndarray, edges: np.ndarray, steps: np.ndarray
) -> None:
    """Fill in `edges` and `steps`: for each tree, sum from the leaves up and then place the steps from the root."""
    for tree, output in enumerate(outputs):
        root = offsets[tree]
        for index in range(offsets[tree + 1] - 1, root - 1, -1):
            _sum_children(nodes, edges, index, root + nodes[index].left)
        edges[root].first_step = root - tree
        for index in range(root, offsets[tree + 1]):
            if nodes[index].left >= 0:
                step = steps[edges[index].first_step]
                step.output, step.set_start = output, sets[index]
                _write_steps(nodes, edges, index, root, steps)


@inlined
def _sum_children(nodes: np.ndarray, edges: np.ndarray, index: int, left: int) -> None:
    """Compute a node's mean and number of steps from its children's, and describe the edges into them."""
    edge = edges[index]
    if nodes[index].left < 0:
        edge.mean = nodes[index].value
        return
    edge.n_steps = 2
    cover = max(nodes[left].cover, 0.0) + max(nodes[left + 1].cover, 0.0)
    for side in range(2):
        child = edges[left + side]
        child.fraction = max(nodes[left + side].cover, 0.0) / cover if cover > 0.0 else 0.5
        child.parent, child.parent_feature, child.side = index, nodes[index].feature, side
        edge.mean += child.fraction * child.mean
        edge.n_steps += child.n_steps


@inlined
def _write_steps(nodes: np.ndarray, edges: np.ndarray, index: int, root: int, steps: np.ndarray) -> None:
    """Write the opening and the closing step of a split, and decide where its children's steps begin."""
    node, edge, left = nodes[index], edges[index], root + nodes[index].left
    earlier = index
    while earlier != root and edges[earlier].parent_feature != node.feature:
        earlier = edges[earlier].parent
    # A leaf has no steps, and so goes second.
    first = left + (nodes[left].left < 0)
    second = 2 * left + 1 - first
    edges[first].first_step, edges[second].first_step = edge.first_step + 1, edge.first_step + 1 + edges[first].n_steps
    for child in range(left, left + 2):
        edges[child].depth, edges[child].n_features = edge.depth + 1, edge.n_features + (earlier == root)
        edges[child].earlier_fraction = (
            1.0 if earlier == root else edges[earlier].earlier_fraction * edges[earlier].fraction
        )

    step, last = steps[edge.first_step], edge.first_step + edge.n_steps - 1
    is_first = edge.first_step == edges[edge.parent].first_step + 1
    step.kind = OPEN_ROOT if index == root else OPEN_FIRST if is_first else OPEN_SECOND
    step.threshold, step.feature, step.default_turn = node.threshold, node.feature, 1 - node.default_left
    step.depth, step.edge, step.near, step.far = edge.depth, index, first, second
    step.earlier_depth, step.earlier_turn = edges[earlier].depth - 1, edges[earlier].side
    steps[last] = step
    steps[last].kind = CLOSE
    if nodes[second].left >= 0:
        steps[last].near, steps[last].far = second, first
