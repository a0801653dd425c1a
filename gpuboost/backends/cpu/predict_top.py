"""Takes a block of rows through the top levels of a tree with SIMD instructions.

Every node of a level tests all 64 rows at once, and the rows that are at that node keep the result. That costs as much
as a few rows' own steps, so it pays only while a level has few nodes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.memory import INT32, Pointer, offset
from gpuboost.backends.cpu.runtime.simd import Vector, broadcast, load_vector, store_vector
from gpuboost.trees.forest import Packed
from gpuboost.utils.jit import inlined

BLOCK_ROWS = 64
LEVEL_BYTES = 64  # the thresholds of the widest level that pays
PLACES = Vector(types.uint8, BLOCK_ROWS)  # each row's node, counted from the root


@intrinsic
def _at_root(_: Any) -> Any:
    """Return a `PLACES` vector with every row at the root."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant_null(PLACES)

    return PLACES(), generate


@intrinsic
def _pass_node(
    _: Any, moved: Any, places: Any, node: Any, left: Any, values: Any, threshold: Any, nan_right: Any
) -> Any:
    """Return `moved`, but with a child of `node` for each row that `places` has at that node."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved, places, node, left, address, threshold, nan_right = args
        values = load_vector(builder, address, threshold.type, BLOCK_ROWS)
        node, left, threshold = (broadcast(builder, value, BLOCK_ROWS) for value in (node, left, threshold))
        is_right = builder.select(
            nan_right, builder.fcmp_unordered(">=", values, threshold), builder.fcmp_ordered(">=", values, threshold)
        )
        children = builder.add(left, builder.zext(is_right, left.type))
        return builder.select(builder.icmp_unsigned("==", places, node), children, moved)

    return PLACES(PLACES, PLACES, types.uint8, types.uint8, values, values.dtype, types.boolean), generate


@intrinsic
def _store_nodes(_: Any, target: Any, places: Any, root: Any) -> Any:
    """Write `root + places` to `target` as 32-bit node indices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide = builder.zext(args[1], ir.VectorType(INT32, BLOCK_ROWS))
        store_vector(builder, args[0], builder.add(wide, broadcast(builder, args[2], BLOCK_ROWS)))

    return types.void(target, PLACES, types.int32), generate


@inlined
def descend_top_levels(
    reached: Pointer, block: Pointer, itemsize: int, packed: Packed, tree: int, may_miss: bool
) -> int:
    """Take a block through a tree's top levels. Write each row's node to `reached`, and return its depth."""
    root = packed.roots[tree]
    places = _at_root()
    start, stop = 0, 1  # the nodes of the level, counted from the root
    level = 0
    # The last test ensures that the next level's nodes can be counted in a byte.
    while (
        level < packed.plain_depths[tree] and (stop - start) * itemsize <= LEVEL_BYTES and 3 * stop - 2 * start <= 256
    ):
        moved = places
        next_stop = stop
        for node in range(start, stop):
            step = packed.steps[np.uint32(root + node)]
            left, values = step.left - root, offset(block, (step.feature_and_missing_right >> 1) * BLOCK_ROWS)
            if may_miss:
                nan_right = (step.feature_and_missing_right & 1) != 0
                moved = _pass_node(moved, places, node, left, values, step.threshold, nan_right)
            else:
                moved = _pass_node(moved, places, node, left, values, step.threshold, False)
            next_stop += 2 * (left != node)
        places = moved
        start, stop = stop, next_stop
        level += 1
    _store_nodes(reached, places, root)
    return level
