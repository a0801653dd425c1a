"""Takes a block of rows through the top levels of a tree with SIMD instructions.

Every split tests all 128 rows at once, and the rows that are at that split keep the result. That costs about as much as
one row's own step, so it pays for as many nodes as a byte can count. A split and its two children go together, as a
*fork*, since they can share the search for their rows.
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
def _choose(_: Any, bins: Any, last_left_bin: Any, if_left: Any, if_right: Any) -> Any:
    """Return `if_left` for the rows that go left at a split, and `if_right` for the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_go_right(builder, args[0], args[1]), args[3], args[2])

    return PLACES(bins, types.int8, PLACES, PLACES), generate


@intrinsic
def _children(_: Any, bins: Any, last_left_bin: Any, left: Any) -> Any:
    """Return the child of a split to which each row would go."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left = broadcast(builder, args[2], BLOCK_ROWS)
        return builder.add(left, builder.zext(_go_right(builder, args[0], args[1]), left.type))

    return PLACES(bins, types.int8, types.uint8), generate


def _go_right(builder: Any, bins: Any, last_left_bin: Any) -> Any:
    """Emit the test of a column's bins."""
    column = load_vector(builder, bins, ir.IntType(8), BLOCK_ROWS)
    return builder.icmp_signed(">", column, broadcast(builder, last_left_bin, BLOCK_ROWS))


@intrinsic
def _move(_: Any, places: Any, node: Any, targets: Any) -> Any:
    """Return `places`, with each row that is at `node` moved to its target."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_there = builder.icmp_unsigned("==", args[0], broadcast(builder, args[1], BLOCK_ROWS))
        return builder.select(is_there, args[2], args[0])

    return PLACES(PLACES, types.uint8, PLACES), generate


@intrinsic
def _store_nodes(_: Any, target: Any, places: Any) -> Any:
    """Write `places` to `target` as 32-bit numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        store_vector(builder, args[0], builder.zext(args[1], ir.VectorType(INT32, BLOCK_ROWS)))

    return types.void(target, PLACES), generate


@inlined
def descend_top_levels(
    reached: Pointer, block: Pointer, forks: np.ndarray, first: int, n_forks: int, mask: int
) -> None:
    """Take a block through a tree's forks, from `first` on, and write each row's node to `reached`.

    `mask` is applied to the cell at which a split's column begins.
    """
    places = _at_root()
    for count in range(n_forks):
        fork = forks[np.uint32(first + count)]
        split, left, right = fork[0], fork[1], fork[2]
        if_left = _children(offset(block, left.cell & mask), left.last_left_bin, left.node)
        if_right = _children(offset(block, right.cell & mask), right.last_left_bin, right.node)
        targets = _choose(offset(block, split.cell & mask), split.last_left_bin, if_left, if_right)
        places = _move(places, split.node, targets)
    _store_nodes(reached, places)
