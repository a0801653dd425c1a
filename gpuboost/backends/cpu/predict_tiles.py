"""Transposes a block of rows, so that binning can read each feature's values from consecutive addresses.

A *tile* is a few neighbouring features of the block, and a *patch* the part of it that is transposed in registers.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from gpuboost.backends.cpu.predict_layout import BLOCK_ROWS
from gpuboost.backends.cpu.runtime.memory import CACHE_LINE, INT32, Pointer, Strided, element_of, offset, prefetch
from gpuboost.backends.cpu.runtime.simd import load_vector, shuffle, store_vector
from gpuboost.utils.jit import inlined, inner

TILE_FEATURES = 16  # a cache line of float32, so that few lines are read twice
TILE_VALUES = TILE_FEATURES * BLOCK_ROWS
PATCH_ROWS, PATCH_FEATURES = 8, 4


@intrinsic
def _transpose_patch(_: Any, target: Any, source: Any, row_step: Any) -> Any:
    """Copy `PATCH_ROWS` rows of `PATCH_FEATURES` values: `target[j * BLOCK_ROWS + i] = source[i * row_step + j]`.

    AVX shuffles are quick within 128 bits. So a vector gets that much of each of two rows, and both halves are
    transposed alike, by perfect shuffles.
    """
    side = 128 // source.dtype.bitwidth
    zips = [
        [half + start + k // 2 + k % 2 * 2 * side for half in (0, side) for k in range(side)]
        for start in (0, side // 2)
    ]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source, row_step = args

        def load(row: int, feature: int) -> Any:
            index = builder.add(builder.mul(row_step, row_step.type(row)), row_step.type(feature))
            return load_vector(builder, builder.gep(source, [index]), element, side)

        element = context.get_value_type(signature.args[1].dtype)
        for row in range(0, PATCH_ROWS, 2 * side):
            for feature in range(0, PATCH_FEATURES, side):
                halves = [(load(row + i, feature), load(row + side + i, feature)) for i in range(side)]
                lines = [shuffle(builder, pair[0], pair[1], [*range(2 * side)]) for pair in halves]
                for _ in range(side // 2):  # its logarithm, for sides of 2 and 4
                    lines = [
                        shuffle(builder, lines[i], lines[i + side // 2], picks)
                        for i in range(side // 2)
                        for picks in zips
                    ]
                for j, line in enumerate(lines):
                    store_vector(builder, builder.gep(target, [INT32((feature + j) * BLOCK_ROWS + row)]), line)

    return types.void(target, source, types.intp), generate


@inner
def transpose_tile(tile: Pointer, source: Pointer, row_step: int, size: int, width: int) -> None:
    """Copy `width` neighbouring features of `size` rows to lines of `BLOCK_ROWS`. There must be at least one patch.

    The last patches overlap their neighbours, so nothing beyond the rows is read.
    """
    for next_row in range(0, size, PATCH_ROWS):
        row = min(next_row, size - PATCH_ROWS)
        for next_feature in range(0, width, PATCH_FEATURES):
            feature = min(next_feature, width - PATCH_FEATURES)
            target = offset(tile, feature * BLOCK_ROWS + row)
            _transpose_patch(target, offset(source, row * row_step + feature), row_step)


@inlined
def prefetch_next_tile(values: Strided, first_row: int, first_feature: int, turn: int) -> None:
    """Prefetch some rows of the tile after the one that begins there. `TILE_FEATURES` turns cover all of its rows."""
    n_rows = BLOCK_ROWS // TILE_FEATURES
    for back in range(0, TILE_FEATURES, CACHE_LINE // values.corner.itemsize):
        last = element_of(values, first_row + turn * n_rows, first_feature + 2 * TILE_FEATURES - 1 - back)
        for row in range(n_rows):
            prefetch(offset(last, row * values.row_step))
