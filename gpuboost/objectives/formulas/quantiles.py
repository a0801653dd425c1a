"""The pinball loss. It has no curvature to take a Newton step with, so each leaf moves to a quantile of its residuals.

That quantile is found for all leaves at once by radix selection. A row's entry is its leaf's number above the 32 bits
of its residual's key, which orders as the float32 residual does. Each pass adds up the weights of a leaf's entries by
their next digit, and then picks the digit that holds the quantile. Weights are integers, so every sum is exact.
"""

import numpy as np

from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.formulas.teams import add_to, team_range
from gpuboost.utils.jit import formula

KEY_BITS = 32
ZERO_KEY = 1 << 31
MERGED_CELLS = 1024
NO_ENTRY = -1  # for a row whose label is not known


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
    """The subgradient, doubled so that the median's is 1 or -1, and a Hessian of 1."""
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
    at = output * n_rows + row
    residual = labels[min(output, n_columns - 1) * n_rows + row] - margins[at]
    size = int(np.float32(abs(residual)).view(np.int32))
    key = ZERO_KEY - size if residual < 0.0 else ZERO_KEY + size
    entries[at] = NO_ENTRY if np.isnan(residual) else int(leaves[at]) << KEY_BITS | key


@formula
def weigh_digits(
    output: int,
    shard: int,
    entries: np.ndarray,
    n_rows: int,
    shard_rows: int,
    weights: np.ndarray,
    weight_stride: int,
    found: np.ndarray,
    shift: int,
    digit_bits: int,
    n_cells: int,
    shard_sums: np.ndarray,
) -> None:
    """Add each entry that begins with the digits `found` for its leaf to its shard's sums, [shard][leaf][digit]."""
    is_first = shift + digit_bits == KEY_BITS
    for row in team_range(shard * shard_rows, min((shard + 1) * shard_rows, n_rows)):
        entry = entries[output * n_rows + row]
        leaf = entry >> KEY_BITS
        if entry != NO_ENTRY and (is_first or entry >> (shift + digit_bits) == found[leaf]):
            digit = (entry >> shift) & ((1 << digit_bits) - 1)
            add_to(shard_sums, shard * n_cells + (leaf << digit_bits) + digit, weights[row * weight_stride])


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
    ranks: np.ndarray,
) -> None:
    """From the first pass, find how much weight lies up to the quantile. Of equally good steps it is the shortest."""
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
    ranks[leaf] = int(np.floor(goal)) + 1 if goal < float(negative) else int(np.ceil(goal))
    found[leaf] = leaf
    if goal == float(negative):  # no step is better than none
        ranks[leaf] = 0


@formula
def pick_digit(leaf: int, sums: np.ndarray, digit_bits: int, found: np.ndarray, ranks: np.ndarray) -> None:
    """Take the first digit at which the weight reaches the leaf's rank, and make the rank count from there."""
    rank = ranks[leaf]
    picked = 0
    before = 0
    through = 0
    for digit in range(1 << digit_bits):  # with no early exit, a GPU has many loads on their way at once
        through += sums[(leaf << digit_bits) + digit]
        picked += int(through < rank)
        before = through if through < rank else before
    for digit in range(1 << digit_bits):  # for the next pass
        sums[(leaf << digit_bits) + digit] = 0
    found[leaf] = found[leaf] << digit_bits | picked
    ranks[leaf] = rank - before


@formula
def read_quantile(leaf: int, found: np.ndarray, ranks: np.ndarray, steps: np.ndarray) -> None:
    offset = (found[leaf] & (2 * ZERO_KEY - 1)) - ZERO_KEY if ranks[leaf] > 0 else 0
    size = np.float64(np.int32(max(offset, -offset)).view(np.float32))
    steps[leaf] = -size if offset < 0 else size
