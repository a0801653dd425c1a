"""The compiled walk of a few rows. `gpuboost.serving.layout` describes what it reads.

One walk is a chain of loads that each wait for the last. So a row takes a *group* of trees down a level at a time, and
their waits, which are for main memory in a large model, overlap.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, pointer_as, prefetch
from gpuboost.data.derived.program import STEP_FIELDS, derive_row
from gpuboost.formulas.elementary import exp64, sigmoid
from gpuboost.objectives.formulas.links import apply_softmax, sort_outputs
from gpuboost.serving.layout import CELL, FIRST_CODE, STACK_CELLS, STEP, TREE
from gpuboost.serving.links import EXP, SIGMOID, SOFTMAX, SORT
from gpuboost.utils.jit import brief_entry, inlined, inner

GROUP_TREES = 64
CHECKED_DEPTH = 10  # from here on, it pays to look whether the row has reached all of the group's leaves


@intrinsic(prefer_literal=True)
def on_stack(_: Any, dtype: Any, size: Any) -> Any:
    """Return the address of an array on the stack, whose size is a constant. It lasts until the caller returns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(dtype.instance_type), size.literal_value)

    return numba.types.CPointer(dtype.instance_type)(dtype, size), generate


@inlined
def fill_cells(rows: np.ndarray, row: int, cells: np.ndarray, values: Pointer) -> None:
    """Copy a row into its cells. A cell for categories holds an integer: the place of the row's bit in a set."""
    codes = pointer_as(values, np.int64)
    values[0] = np.nan
    for index in range(1, len(cells)):
        cell = cells[np.uint32(index)]
        value = np.float64(rows[row, cell.feature])
        if cell.set_mask:
            codes[index] = np.int64(cell.missing_right) if np.isnan(value) else np.int64(value) + FIRST_CODE
        else:
            values[index] = np.inf if np.isnan(value) and cell.missing_right else value


@inlined
def descend(
    reached: Pointer, size: int, values: Pointer, steps: np.ndarray, cells: np.ndarray, set_bits: np.ndarray
) -> None:
    """Move the row from each of `size` nodes in `reached` to a child, and start to fetch that child."""
    if len(set_bits):
        codes, bits = pointer_as(values, np.int64), pointer(set_bits)
        for lane in range(size):
            step = steps[reached[lane]]
            mask = cells[step.cell].set_mask
            bit = (step.start + codes[step.cell]) & mask
            is_right = (bits[bit >> 3] >> (bit & 7)) | ((values[step.cell] >= step.threshold) & ~mask)
            reached[lane] = step.left + (is_right & 1)
            prefetch(offset(pointer(steps), reached[lane]))
    else:
        for lane in range(size):
            step = steps[reached[lane]]
            reached[lane] = step.left + (values[step.cell] >= step.threshold)
            prefetch(offset(pointer(steps), reached[lane]))


@inner
def find_leaves(
    group: np.ndarray, reached: Pointer, values: Pointer, steps: np.ndarray, cells: np.ndarray, set_bits: np.ndarray
) -> None:
    """Write to `reached` the leaf at which a row ends in each of a group of trees."""
    depth = 0
    for lane, tree in enumerate(group):
        reached[lane] = tree.root
        depth = max(depth, np.int64(tree.depth))  # type: ignore[assignment]
    for level in range(depth):
        if level >= CHECKED_DEPTH:
            n_walking = 0
            for lane in range(len(group)):
                n_walking += steps[reached[lane]].left != reached[lane]
            if n_walking == 0:
                break
        descend(reached, len(group), values, steps, cells, set_bits)


@inner
def add_leaves(
    reached: Pointer,
    first: int,
    size: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    adds_in_float32: bool,
    margins: Pointer,
    n_outputs: int,
) -> None:
    """Add the leaves that a row has reached in `size` trees, from tree `first` on, to its margins."""
    if vectors.size:
        for lane in range(size):
            vector = vectors[steps[reached[lane]].start]
            for output in range(n_outputs):
                total = margins[output] + vector[output]
                margins[output] = np.float32(total) if adds_in_float32 else total
    elif n_outputs == 1 and not adds_in_float32:  # the sum stays in a register
        total = margins[0]
        for lane in range(size):
            total += steps[reached[lane]].value
        margins[0] = total
    else:
        output = first % n_outputs
        for lane in range(size):
            total = margins[output] + steps[reached[lane]].value
            margins[output] = np.float32(total) if adds_in_float32 else total
            output = 0 if output + 1 == n_outputs else output + 1


@inner
def apply_link(link: int, margins: Pointer, n_outputs: int, order: np.ndarray) -> None:
    """Turn one row's margins into predictions."""
    if link == SOFTMAX:
        apply_softmax(0, 0, margins, n_outputs, 1)
    elif link == SORT:
        sort_outputs(0, 0, margins, n_outputs, 1, order)
    elif link in (SIGMOID, EXP):
        for output in range(n_outputs):
            margins[output] = sigmoid(margins[output]) if link == SIGMOID else exp64(margins[output])


@brief_entry
def predict_rows(
    rows: np.ndarray,
    starts: np.ndarray,
    trees: np.ndarray,
    layout: Any,
    link: int,
    order: np.ndarray,
    scratch: np.ndarray,
    results: np.ndarray,
) -> None:
    """Write each row's predictions to `results`, which is flat.

    `starts` has the starting margins, of shape (1, n_outputs) or (n_rows, n_outputs). `scratch` has room for
    each row's cells, or is empty if there are at most `STACK_CELLS` in all.
    """
    steps, cells, set_bits, vectors, adds_in_float32 = layout
    n_outputs = starts.shape[1]
    reached = on_stack(np.uint32, GROUP_TREES)
    values = pointer(scratch) if len(scratch) else on_stack(np.float64, STACK_CELLS)
    for row in range(len(rows)):
        fill_cells(rows, row, cells, offset(values, row * len(cells)))
        for output in range(n_outputs):
            results[row * n_outputs + output] = starts[min(row, len(starts) - 1), output]
    for first in range(0, len(trees), GROUP_TREES):
        stop = min(first + GROUP_TREES, len(trees))
        for row in range(len(rows)):  # the inner loop, so that later rows find the group in the cache
            find_leaves(trees[first:stop], reached, offset(values, row * len(cells)), steps, cells, set_bits)
            margins = offset(pointer(results), row * n_outputs)
            add_leaves(reached, first, stop - first, steps, vectors, adds_in_float32, margins, n_outputs)
    for row in range(len(rows)):
        apply_link(link, offset(pointer(results), row * n_outputs), n_outputs, order)


def compile_for(dtype: np.dtype) -> Callable[..., None]:
    """Return `predict_rows` for rows of one float type, in any layout.

    The result does not check the types of its arguments. Numba's check would take longer than the walk.
    """
    steps, cells, trees = (numba.from_dtype(record)[::1] for record in (STEP, CELL, TREE))
    starts = numba.float64[:, :]
    vector = numba.float64[::1]
    layout = numba.types.Tuple([steps, cells, numba.uint8[::1], numba.float64[:, ::1], numba.boolean])
    kernel: Any = predict_rows
    return kernel.compile((_rows_type(dtype), starts, trees, layout, numba.int64, numba.intp[::1], vector, vector))


@brief_entry
def widen_rows(rows: np.ndarray, steps: np.ndarray, numbers: np.ndarray, wide: np.ndarray) -> None:
    """Copy each row to `wide`, and append the derived features of a `Program`."""
    n_inputs = rows.shape[1]
    for row in range(len(rows)):
        for feature in range(n_inputs):
            wide[row, feature] = rows[row, feature]
        derive_row(pointer(steps), len(steps) // STEP_FIELDS, pointer(numbers), pointer(wide[row]), 0, n_inputs)


def compile_widening_for(dtype: np.dtype) -> Callable[..., None]:
    """Return `widen_rows` for rows of one float type, as `compile_for` does."""
    kernel: Any = widen_rows
    return kernel.compile((_rows_type(dtype), numba.int64[::1], numba.float64[::1], numba.float64[:, ::1]))


def _rows_type(dtype: np.dtype) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), 2, "A", readonly=True, aligned=False)
