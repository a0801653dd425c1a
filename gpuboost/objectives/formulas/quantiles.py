"""The pinball loss. It has no curvature for a Newton step, so each leaf moves to a quantile of its residuals.

That quantile is found for all leaves at once by radix selection. A row's *entry* has its leaf's number in the high
bits, and in the low 32 a key that orders as the float32 residual does. Each pass adds up the weights of a leaf's
entries by their next digit, and then picks the digit that holds the quantile. Weights are integers, so every sum is
exact.

Between passes, `found[leaf]` is the leaf's number followed by the digits picked so far, and `remaining[leaf]` is the
weight up to the quantile among the entries that begin so.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.formulas.teams import add_to, team_range
from gpuboost.utils.jit import formula

KEY_BITS = 32
ZERO_KEY = 1 << 31
MERGED_CELLS = 1024
NO_ENTRY = -1  # for a row whose label is not known


class WeightedEntries(NamedTuple):
    """What each pass of the radix selection reads."""

    entries: np.ndarray  # int64 (n_outputs, n_rows)
    weights: np.ndarray  # int64 (n_rows,), or (1,) if all rows weigh the same


@formula
def quantile_gradients(
    output: int,
    row: int,
    labels: np.ndarray,
    n_columns: int,
    margins: np.ndarray,
    n_rows: int,
    alphas: np.ndarray,
    grad_hess: np.ndarray,
) -> None:
    """Write the subgradient, doubled so that the median's is 1 or -1, and a Hessian of 1."""
    error = margins[output * n_rows + row] - labels[min(output, n_columns - 1) * n_rows + row]
    slope = 2.0 * (1.0 - alphas[output]) if error > 0.0 else -2.0 * alphas[output] if error < 0.0 else 0.0
    write_grad_hess(grad_hess, output * n_rows + row, slope, 0.0 if np.isnan(error) else 1.0)


@formula
def write_entry(
    output: int,
    row: int,
    labels: np.ndarray,
    n_columns: int,
    margins: np.ndarray,
    n_rows: int,
    leaves: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Pack one row's leaf and residual into its entry."""
    cell = output * n_rows + row
    residual = labels[min(output, n_columns - 1) * n_rows + row] - margins[cell]
    size = int(np.float32(abs(residual)).view(np.int32))
    key = ZERO_KEY - size if residual < 0.0 else ZERO_KEY + size
    entries[cell] = NO_ENTRY if np.isnan(residual) else (int(leaves[cell]) << KEY_BITS) | key


@formula
def weigh_digits(
    output: int,
    shard: int,
    rows: WeightedEntries,
    n_rows: int,
    shard_rows: int,
    weight_stride: int,
    found: np.ndarray,
    shift: int,
    digit_bits: int,
    n_cells: int,
    shard_sums: np.ndarray,
) -> None:
    """Add up, by their next digit, the weights of a shard's entries that begin with their leaf's `found`.

    A shard is `shard_rows` rows with its own copy of the sums. `shard_sums` is indexed by [shard][leaf][digit].
    """
    is_first = shift + digit_bits == KEY_BITS
    for row in team_range(shard * shard_rows, min((shard + 1) * shard_rows, n_rows)):
        entry = rows.entries[output * n_rows + row]
        leaf = entry >> KEY_BITS
        if entry != NO_ENTRY and (is_first or (entry >> (shift + digit_bits)) == found[leaf]):
            digit = (entry >> shift) & ((1 << digit_bits) - 1)
            add_to(shard_sums, shard * n_cells + (leaf << digit_bits) + digit, rows.weights[row * weight_stride])


@formula
def merge_shards(part: int, shard_sums: np.ndarray, n_shards: int, n_cells: int) -> None:
    """Move `MERGED_CELLS` cells of the other shards' sums to the first shard's."""
    start = part * MERGED_CELLS
    for shard in range(1, n_shards):
        for cell in team_range(start, min(start + MERGED_CELLS, n_cells)):
            shard_sums[cell] += shard_sums[shard * n_cells + cell]
            shard_sums[shard * n_cells + cell] = 0


@formula
def start_selection(
    leaf: int,
    sums: np.ndarray,
    digit_bits: int,
    starts: np.ndarray,
    alphas: np.ndarray,
    n_outputs: int,
    found: np.ndarray,
    remaining: np.ndarray,
) -> None:
    """From the first pass's sums, find how much weight lies up to a leaf's quantile.

    Of equally good steps it chooses the shortest. `starts` has each output's first leaf.
    """
    output = 0
    while output + 1 < n_outputs and starts[output + 1] <= leaf:
        output += 1
    half = 1 << (digit_bits - 1)
    negative = 0
    others = 0
    for digit in range(half):
        negative += sums[(leaf << digit_bits) + digit]
        others += sums[(leaf << digit_bits) + half + digit]
    goal = alphas[output] * float(negative + others)
    remaining[leaf] = int(np.floor(goal)) + 1 if goal < float(negative) else int(np.ceil(goal))
    found[leaf] = leaf
    if goal == float(negative):  # no step is better than none
        remaining[leaf] = 0


@formula
def pick_digit(leaf: int, sums: np.ndarray, digit_bits: int, found: np.ndarray, remaining: np.ndarray) -> None:
    """Append to `found` the first digit at which the weight reaches `remaining`, and subtract the weight before it."""
    goal = remaining[leaf]
    picked = 0
    before = 0
    through = 0
    for digit in range(1 << digit_bits):  # with no early exit, a GPU has many loads on their way at once
        through += sums[(leaf << digit_bits) + digit]
        picked += int(through < goal)
        before = through if through < goal else before
    for digit in range(1 << digit_bits):  # for the next pass
        sums[(leaf << digit_bits) + digit] = 0
    found[leaf] = (found[leaf] << digit_bits) | picked
    remaining[leaf] = goal - before


@formula
def read_quantile(leaf: int, found: np.ndarray, remaining: np.ndarray, steps: np.ndarray) -> None:
    """Convert the key that was found for a leaf back to its residual, which is the leaf's step."""
    offset = (found[leaf] & (2 * ZERO_KEY - 1)) - ZERO_KEY if remaining[leaf] > 0 else 0
    size = np.float64(np.int32(max(offset, -offset)).view(np.float32))
    steps[leaf] = -size if offset < 0 else size
