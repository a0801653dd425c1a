"""Our own exp and log: those of math libraries differ in the last bit between devices."""

import math
from decimal import Context, Decimal

import numpy as np

from gpuboost.jit import formula

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693145751953125
LN2_LOW = 1.4286068203094173e-06
LOG2_E = 1.4426950408889634
TAYLOR_32 = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
TAYLOR_64 = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@formula
def power_of_two(exponent: int) -> np.float64:
    """2 ** exponent, for exponents from -1022 to 1023."""
    return np.int64((int(exponent) + 1023) << 52).view(np.float64)


@formula
def exp32(x: np.float32) -> np.float32:
    """exp(x) in float32, to 2 units in the last place. It saturates at both ends of the normal range."""
    x = min(max(x, np.float32(-87)), np.float32(88))
    halvings = np.rint(x * np.float32(LOG2_E))
    rest = (x - halvings * np.float32(LN2_HIGH)) - halvings * np.float32(LN2_LOW)
    series = np.float32(0)
    for coefficient in TAYLOR_32:
        series = series * rest + coefficient
    return series * np.int32((np.int32(halvings) + 127) << 23).view(np.float32)


@formula
def exp64(x: float) -> np.float64:
    """exp(x) in float64, to 2 units in the last place. It saturates at both ends of the normal range."""
    x = min(max(x, -708.0), 709.0)
    halvings = np.rint(x * LOG2_E)
    rest = (x - halvings * LN2_HIGH) - halvings * LN2_LOW
    series = 0.0
    for coefficient in TAYLOR_64:
        series = series * rest + coefficient
    return series * power_of_two(np.int32(halvings))


def log(x: float) -> float:
    """The natural logarithm on the host, the same on every platform."""
    return float(Decimal(x).ln(Context(prec=40)))
