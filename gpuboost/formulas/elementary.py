"""Elementary functions that give the same bits on every device: exp, log, the normal tail and a few helpers.

Those of math libraries differ in the last bit between devices. These reduce the argument to a small range, and evaluate
a polynomial there by Horner's rule.
"""

import math
from decimal import Context, Decimal

import numpy as np

from gpuboost.utils.jit import formula

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693145751953125
LN2_LOW = 1.4286068203094173e-06
LOG2_E = 1.4426950408889634
TAYLOR_32 = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
TAYLOR_64 = tuple(1 / math.factorial(power) for power in range(13, 0, -1))  # of (exp(x) - 1) / x
ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
SMALLEST_NORMAL = 2.0**-1022
LOG_ROOT_TWO_PI = 0.9189385332046728
# A least-squares fit of (z + 5) * mills_ratio(z) in (z - 5) / (z + 5), at Chebyshev points.
MILLS_SERIES = (
    *(-5.976776681304347e-09, -8.117587283527646e-08, 7.501597461004176e-08, 9.201243404044808e-07),
    *(-8.113453233288198e-07, -6.756626918734075e-06, 9.956867062724744e-06, 4.168703005039398e-05),
    *(-0.00012472727540661284, -0.0001487787343967815, 0.0013658566539796581, -0.0019999761888100263),
    *(-0.007503282360060153, 0.052125504561323824, -0.17325473413503895, 0.4136447155670626),
    *(-0.7859110755441614, 1.2415470615788176, -1.6678665951889997, 1.9280810471531342),
)


@formula
def ceil_div(count: int, size: int) -> int:
    """Return `count / size` rounded up, for `count >= 0` and `size > 0`."""
    return (count + size - 1) // size


@formula
def power_of_two(exponent: int) -> np.float64:
    """Return `2 ** exponent`, for exponents from -1022 to 1023, by writing the exponent field of a float64."""
    return np.int64((int(exponent) + 1023) << 52).view(np.float64)


@formula
def exp32(x: np.float32) -> np.float32:
    """Return exp(x) in float32, to 2 units in the last place. It saturates at both ends of the normal range."""
    x = min(max(x, np.float32(-87)), np.float32(88))
    halvings = np.rint(x * np.float32(LOG2_E))
    rest = (x - halvings * np.float32(LN2_HIGH)) - halvings * np.float32(LN2_LOW)
    series = np.float32(0)
    for coefficient in TAYLOR_32:
        series = series * rest + coefficient
    return series * np.int32((np.int32(halvings) + 127) << 23).view(np.float32)


@formula
def expm1_near_zero(x: float) -> float:
    """Return exp(x) - 1 by its Taylor series, for x up to about 0.35 in size."""
    series = 0.0
    for coefficient in TAYLOR_64:
        series = series * x + coefficient
    return series * x


@formula
def exp64(x: float) -> np.float64:
    """Return exp(x) in float64, to 2 units in the last place. It saturates at both ends of the normal range."""
    x = min(max(x, -708.0), 709.0)
    halvings = np.rint(x * LOG2_E)
    rest = (x - halvings * LN2_HIGH) - halvings * LN2_LOW
    return (expm1_near_zero(rest) + 1.0) * power_of_two(np.int32(halvings))


@formula
def expm1_64(x: float) -> float:
    """Return exp(x) - 1, without losing digits near 0."""
    return expm1_near_zero(x) if abs(x) < 0.35 else exp64(x) - 1.0


@formula
def log64(x: float) -> float:
    """Return log(x) to 3 units in the last place. It saturates below the normal range, and is finite for every x."""
    bits = np.float64(x if x > SMALLEST_NORMAL else SMALLEST_NORMAL).view(np.int64)
    exponent = (bits - ROOT_HALF_BITS) >> 52
    near_one = np.int64(bits - exponent * (1 << 52)).view(np.float64)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = 0.0
    for coefficient in ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    doublings = np.float64(np.int32(exponent))
    return doublings * LN2_HIGH + (series * ratio + doublings * LN2_LOW)


@formula
def log1p_64(x: float) -> float:
    """Return log(1 + x) for finite x above -1, without losing digits near 0."""
    rounded = 1.0 + x
    return log64(rounded) + (x - (rounded - 1.0)) / rounded


@formula
def softplus(x: float) -> float:
    """Return log(1 + exp(x)), without overflow."""
    return max(x, 0.0) + log1p_64(exp64(-abs(x)))


@formula
def sigmoid(x: float) -> float:
    """Return 1 / (1 + exp(-x)), without overflow."""
    odds = exp64(-abs(x))
    return (1.0 if x >= 0.0 else odds) / (1.0 + odds)


@formula
def mills_ratio(z: float) -> float:
    """Return the standard normal's upper tail divided by its density, to 13 digits, for finite z >= 0."""
    squeezed = (z - 5.0) / (z + 5.0)
    series = 0.0
    for coefficient in MILLS_SERIES:
        series = series * squeezed + coefficient
    return series / (z + 5.0)


def log(x: float) -> float:
    """Return the natural logarithm on the host, with the same bits on every platform. This is not a formula."""
    return float(Decimal(x).ln(Context(prec=40)))
