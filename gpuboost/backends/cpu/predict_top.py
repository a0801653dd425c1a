"""Takes a block of rows through the top levels of a tree with SIMD instructions.

Every split tests all 128 rows at once, and the rows that are at that split keep the result. That costs as much as two
rows' own steps, so it pays for as many nodes as a byte can count.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuboost.backends.cpu.predict_layout import BLOCK_ROWS
from gpuboost.backends.cpu.runtime.memory import INT32, Pointer, offset
from gpuboost.backends.cpu.runtime.simd import Vector, broadcast, load_vector, store_vector
from gpuboost.utils.jit import inlined

PLACES = Vector(types.uint8, BLOCK_ROWS)  # each row's node, counted from the root


@intrinsic
def _at_root(_: Any) -> Any:
    """Return a `PLACES` vector with every row at the root."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant_null(PLACES)

    return PLACES(), generate


@intrinsic
def _pass_split(_: Any, places: Any, bins: Any, node: Any, left: Any, last_left_bin: Any) -> Any:
    """Return `places`, with each row that is at `node` moved to a child."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places, bins = args[0], load_vector(builder, args[1], ir.IntType(8), BLOCK_ROWS)
        node, left, last_left_bin = (broadcast(builder, value, BLOCK_ROWS) for value in args[2:])
        is_right = builder.icmp_signed(">", bins, last_left_bin)
        children = builder.add(left, builder.zext(is_right, left.type))
        return builder.select(builder.icmp_unsigned("==", places, node), children, places)

    return PLACES(PLACES, bins, types.uint8, types.uint8, types.int8), generate


@intrinsic
def _store_nodes(_: Any, target: Any, places: Any, root: Any) -> Any:
    """Write `root + places` to `target` as 32-bit node indices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        wide = builder.zext(args[1], ir.VectorType(INT32, BLOCK_ROWS))
        store_vector(builder, args[0], builder.add(wide, broadcast(builder, args[2], BLOCK_ROWS)))

    return types.void(target, PLACES, types.int32), generate


@inlined
def descend_top_levels(reached: Pointer, block: Pointer, tree: Any, top: np.ndarray, mask: int) -> None:
    """Take a block through the top levels of a `TREE`, and write each row's node to `reached`.

    `mask` is applied to the cell at which a split's column begins.
    """
    places = _at_root()
    for count in range(tree.top_stop - tree.top_start):
        split = top[np.uint32(tree.top_start + count)]
        left = 2 * count + 1  # since the nodes are in breadth-first order
        places = _pass_split(places, offset(block, split.cell & mask), split.node, left, split.last_left_bin)
    _store_nodes(reached, places, tree.root)
