"""Converts gradients to fixed-point integers, whose sums do not depend on the order of adding.

This is why every device, and any number of threads or workers, grows the same trees. A round multiplies its float32
gradients by one power of two, its *scale*, and rounds them. Hessians get another scale. Every sum stays under 2 ** 53,
so int64 and float64 both hold it exactly.
"""

import numpy as np

from gpuboost.formulas.elementary import power_of_two
from gpuboost.utils.jit import formula

N_EXPONENTS = 256
NOT_FINITE = 255  # the exponent field of an infinity or a NaN
GRADIENT_BITS = 21  # of a typical large gradient, once it is an integer
HESSIAN_BITS = 20  # Hessians never cancel, so they fill a 32-bit sum sooner
MEDIAN_BITS = 12  # the median value should get at least this many
NARROW_SUM_BITS = 30  # a sum of all rows that has this many fits an int32
WIDE_SUM_BITS = 51  # no sum of all rows may have more


@formula
def exponent_field(value: np.float32) -> int:
    """Return the 8 exponent bits of a float32. A value with field e is below `2 ** (e - 126)` in size."""
    return int(np.float32(value).view(np.int32) >> 23) & 255


@formula
def row_count(weight: np.float32) -> int:
    """Return how many rows a weighted row stands for in the counts of exponents."""
    return int(np.ceil(weight))


@formula
def choose_scale(counts: np.ndarray, lowest: int, highest: int, bits: int, spare_bits: int, boost: float) -> np.float32:
    """Return the power of two that turns a round's gradients, or its Hessians, into integers.

    All but the largest 1/256 of the values get at most `bits` bits, so outliers cannot blur the rest. Up to
    `spare_bits` are added when the median would be too coarse, and a small table gets all that fit a 32-bit sum.

    Parameters
    ----------
    counts : int64 array of shape (256,)
        Rows by `exponent_field`. Only fields `lowest` to `highest` are read; they lie between 1 and 254.
    boost : float
        The most that sampling will yet multiply a value by.
    """
    n_values = 0
    total = 0.0
    for field in range(lowest, highest + 1):
        n_values += counts[field]
        total += float(counts[field]) * power_of_two(field - 126)
    if n_values == 0:
        return np.float32(1)
    below = 0
    median = 0
    top = 0
    for field in range(lowest, highest + 1):
        if 2 * below < n_values:
            median = field - 126
        if 256 * below < 255 * n_values:
            top = field - 126
        below += counts[field]
    total_bits = int(np.float64(total * boost).view(np.int64) >> 52) - 1022
    shift = min(max(bits - top, MEDIAN_BITS - median), bits - top + spare_bits)
    shift = min(max(shift, NARROW_SUM_BITS - total_bits), WIDE_SUM_BITS - total_bits)
    return np.float32(power_of_two(min(max(shift, -126), 126)))


@formula
def round_gradient(gradient: np.float32, scale: np.float32) -> np.float32:
    return np.rint(gradient * scale)


@formula
def round_hessian(hessian: np.float32, scale: np.float32) -> np.float32:
    """Scale and round a Hessian, to at least 1, so that a Hessian sum of 0 means that there are no rows."""
    return max(np.rint(hessian * scale), np.float32(1))


@formula
def weigh_gradient(rounded: np.float32, weight: np.float32) -> float:
    """Multiply a rounded gradient by its row's weight, and round again.

    Weighing after the first rounding makes a row of weight 3 equal three rows, bit for bit.
    """
    return np.rint(np.float64(rounded) * np.float64(weight))


@formula
def weigh_hessian(rounded: np.float32, weight: np.float32) -> float:
    return max(weigh_gradient(rounded, weight), 1.0)
