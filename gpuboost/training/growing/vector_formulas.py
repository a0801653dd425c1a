"""The formulas of `vector_leaves`, in the order in which a round calls them.

`margins` is float64 of shape (n_outputs, n_rows), and `grad_hess` is float32 of shape (n_outputs, n_rows, 2). The inner
loops run along the rows, so a CPU vectorises them and a GPU's reads coalesce, however few the outputs are.

Sums and steps are indexed by [output][leaf], with room for `max_leaves` leaves, of which `starts[1]` exist.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.formulas.elementary import power_of_two
from gpuboost.formulas.fixed_point import WIDE_SUM_BITS, exponent_field
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.formulas.growth import add_leaf
from gpuboost.formulas.hashing import mix
from gpuboost.formulas.sampling import DIRECTIONS, ROWS, drawn_weight, tree_key
from gpuboost.formulas.teams import add_pair_to, raise_to, team_barrier, team_range
from gpuboost.utils.jit import formula

ROUND, N_STORED = 0, 1  # places in `state`: the index of the current round, and the leaves that the batch has stored
DRAW_BITS = 20
SIZE_MASK = 0x7FFFFFFF  # clears the sign of a float32, and what is left orders as its size does


class Projection(NamedTuple):
    """The arrays of a round's projection."""

    direction: np.ndarray  # float32 (n_outputs,)
    gradients: np.ndarray  # float32 (n_rows,): each row's gradients, projected on the direction
    hessians: np.ndarray  # float32 (n_rows,): the sum of each row's Hessians
    block_peaks: np.ndarray  # float64 (n_blocks, n_outputs, 2): the bits of a block's largest gradient and Hessian


class RowTerms(NamedTuple):
    """What the rows add to the sums of their leaves."""

    grad_hess: np.ndarray
    weights: np.ndarray  # float32 (n_rows,): with sampling, this round's
    leaves: np.ndarray  # int32 (n_rows,)
    span: np.ndarray  # as in `FinishedTrees`
    scales: np.ndarray  # float32 (n_outputs, 2): the powers of two that turn gradients and Hessians into integers


@formula
def draw_direction(
    output: int, state: np.ndarray, seed: int, n_outputs: int, lead: float, factors: np.ndarray, direction: np.ndarray
) -> None:
    """Draw one component of the round's direction, from nearly a standard normal, and multiply it by its factor.

    If `lead` is not 0, the outputs take turns to have that in place of a draw.
    """
    bits = mix(mix(mix(seed, state[ROUND]), DIRECTIONS), output)
    total = 0
    for term in range(3):  # the sum of three uniform numbers from 0 to 1 has a variance of a quarter
        total += (bits >> (term * DRAW_BITS)) & ((1 << DRAW_BITS) - 1)
    normal = 2.0 * float(total) * power_of_two(-DRAW_BITS) - 3.0
    leads = lead != 0.0 and state[ROUND] % n_outputs == output
    direction[output] = np.float32((lead if leads else normal) * factors[output])


@formula
def project_block(
    block: int,
    grad_hess: np.ndarray,
    n_outputs: int,
    n_rows: int,
    block_rows: int,
    projection: Projection,
    projected: np.ndarray,
) -> None:
    """Write a block of rows' projected gradients and mean Hessians to `projected`, and note the block's peaks."""
    start = block * block_rows
    stop = min(start + block_rows, n_rows)
    for row in team_range(start, stop):
        projection.gradients[row] = np.float32(0)
        projection.hessians[row] = np.float32(0)
    for output in range(n_outputs):
        component = projection.direction[output]
        gradient_peak = np.int32(0)  # the maximum of integers vectorises, and that of floats does not
        hessian_peak = np.int32(0)
        for row in team_range(start, stop):
            gradient = grad_hess[2 * (output * n_rows + row)]
            hessian = grad_hess[2 * (output * n_rows + row) + 1]
            projection.gradients[row] += component * gradient
            projection.hessians[row] += hessian
            gradient_peak = max(gradient_peak, np.int32(np.float32(gradient).view(np.int32) & SIZE_MASK))
            hessian_peak = max(hessian_peak, np.int32(np.float32(hessian).view(np.int32) & SIZE_MASK))
        place = 2 * (block * n_outputs + output)
        raise_to(projection.block_peaks, place, np.float64(gradient_peak))
        raise_to(projection.block_peaks, place + 1, np.float64(hessian_peak))
    for row in team_range(start, stop):
        write_grad_hess(projected, row, projection.gradients[row], projection.hessians[row] / np.float32(n_outputs))


@formula
def gather_peaks(line: int, block_peaks: np.ndarray, n_blocks: int, n_lines: int, peaks: np.ndarray) -> None:
    """Move the highest of the blocks' peaks to `peaks`. A line is the gradients or the Hessians of one output."""
    highest = 0.0
    for block in team_range(n_blocks):
        highest = max(highest, block_peaks[block * n_lines + line])
        block_peaks[block * n_lines + line] = 0.0
    raise_to(peaks, line, highest)


@formula
def choose_leaf_scale(
    line: int, worker_peaks: np.ndarray, n_workers: int, n_lines: int, weight_bits: int, scales: np.ndarray
) -> None:
    """Choose the finest scale at which a line's weighted sum over all rows stays exact, and clear its peaks."""
    highest = 0.0
    for worker in range(n_workers):
        highest = max(highest, worker_peaks[worker * n_lines + line])
        worker_peaks[worker * n_lines + line] = 0.0
    peak_bits = exponent_field(np.int32(highest).view(np.float32)) - 126
    scales[line] = np.float32(power_of_two(min(max(WIDE_SUM_BITS - weight_bits - peak_bits, -126), 126)))
    if highest == 0.0:  # Hessians that are all 0 then round up to 1 each, as in the growers, which bounds the step
        scales[line] = np.float32(1)


@formula
def weigh_drawn_rows(
    block: int,
    n_rows: int,
    block_rows: int,
    row_ids: np.ndarray,
    gradients: np.ndarray,
    scaled_params: Any,
    tree_params: Any,
    weights: np.ndarray,
    drawn_weights: np.ndarray,
) -> None:
    """Repeat the grower's draw of a block of rows, and write their weights in this round: 0 for those left out."""
    scaled = scaled_params[0]
    params = tree_params[0]
    key = tree_key(scaled, ROWS, 0)
    for row in team_range(block * block_rows, min((block + 1) * block_rows, n_rows)):
        drawn_weights[row] = weights[row] * drawn_weight(key, row_ids[row], gradients[row], scaled, params)


@formula
def sum_by_leaf(
    shard: int,
    output: int,
    terms: RowTerms,
    is_weighted: int,
    n_outputs: int,
    n_rows: int,
    shard_rows: int,
    max_leaves: int,
    shard_sums: np.ndarray,
) -> None:
    """Add one output's fixed-point gradients and Hessians to their leaves' sums, in a shard's own copy of those."""
    if terms.span[1] == terms.span[0]:  # the round was given up, perhaps for gradients that no integer can hold
        return
    first_leaf = (shard * n_outputs + output) * max_leaves
    gradient_scale = terms.scales[2 * output]
    hessian_scale = terms.scales[2 * output + 1]
    for row in team_range(shard * shard_rows, min((shard + 1) * shard_rows, n_rows)):
        gradient = int(terms.grad_hess[2 * (output * n_rows + row)] * gradient_scale)
        hessian = int(terms.grad_hess[2 * (output * n_rows + row) + 1] * hessian_scale) + 1  # up, to shorten the step
        if is_weighted != 0:  # after the rounding, so that a row of weight 3 equals three rows
            gradient = int(float(gradient) * np.float64(terms.weights[row]))
            hessian = int(float(hessian) * np.float64(terms.weights[row]))
        add_pair_to(shard_sums, 2 * (first_leaf + terms.leaves[row]), gradient, hessian)


@formula
def take_newton_step(
    output: int,
    leaf: int,
    sums: np.ndarray,
    max_leaves: int,
    scales: np.ndarray,
    reg_lambda: float,
    reg_alpha: float,
    steps: np.ndarray,
) -> None:
    """Write one output's regularised Newton step in one leaf, and clear its sums for the next round."""
    cell = output * max_leaves + leaf
    hessian_unit = 1.0 / np.float64(scales[2 * output + 1])
    g = float(sums[2 * cell]) / np.float64(scales[2 * output])
    h = float(sums[2 * cell + 1]) * hessian_unit
    size = max(abs(g) - reg_alpha, 0.0) / max(h + reg_lambda, hessian_unit)
    steps[cell] = 0.0 - size if g > 0.0 else size
    sums[2 * cell] = 0
    sums[2 * cell + 1] = 0


@formula
def repeat_leaves(output: int, row: int, leaves: np.ndarray, n_rows: int, max_leaves: int, copies: np.ndarray) -> None:
    """Number a row's leaf as if each output had its own copy of the tree."""
    copies[output * n_rows + row] = output * max_leaves + leaves[row]


@formula
def store_step(
    output: int,
    leaf: int,
    state: np.ndarray,
    starts: np.ndarray,
    n_outputs: int,
    max_leaves: int,
    largest_step: float,
    learning_rate: np.ndarray,
    steps: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Bound a step and multiply it by the rate, in `steps` and in the next free rows of `vectors`."""
    cell = output * max_leaves + leaf
    if leaf < starts[1]:
        steps[cell] = min(max(steps[cell], -largest_step), largest_step) * learning_rate[0]
        vectors[(state[N_STORED] + leaf) * n_outputs + output] = steps[cell]
    else:  # a round that was given up has no leaves, and must add nothing
        steps[cell] = 0.0


@formula
def add_step(
    output: int,
    row: int,
    leaves: np.ndarray,
    steps: np.ndarray,
    max_leaves: int,
    n_rows: int,
    in_float32: int,
    margins: np.ndarray,
) -> None:
    """Add the step of a row's leaf to one of its margins."""
    cell = output * n_rows + row
    margins[cell] = add_leaf(margins[cell], steps[output * max_leaves + leaves[row]], in_float32 != 0)


@formula
def close_round(
    team: int, nodes: Any, span: np.ndarray, numbers: np.ndarray, starts: np.ndarray, state: np.ndarray
) -> None:
    """Write, as each leaf's value, the row that holds its vector. Then go on to the next round, if this had a tree."""
    for index in team_range(span[0], span[1]):
        nodes[index].value = float(state[N_STORED] + numbers[index - span[0]])
    team_barrier()
    for _ in team_range(1):
        state[N_STORED] += starts[1]
        state[ROUND] += int(starts[1] > 0)
