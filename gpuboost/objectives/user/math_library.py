"""Formulas for the `math` functions that a user's scalar function may call.

Unlike those of `gpuboost.formulas.elementary`, they take any argument, NaN and the infinities included: hence the
prefix `any_`.
"""

import numpy as np

from gpuboost.formulas.elementary import (
    LOG_ROOT_TWO_PI,
    exp64,
    expm1_64,
    log1p_64,
    log64,
    mills_ratio,
    sigmoid,
    softplus,
)
from gpuboost.utils.jit import formula

ROOT_TWO = 1.4142135623730951


@formula
def any_exp(x: float) -> float:
    return x if np.isnan(x) else np.inf if x > 709.0 else 0.0 if x < -708.0 else exp64(x)


@formula
def any_expm1(x: float) -> float:
    return expm1_64(x) if abs(x) < 1.0 else any_exp(x) - 1.0


@formula
def any_log(x: float) -> float:
    return x if x == np.inf else log64(x) if x > 0.0 else -np.inf if x == 0.0 else np.nan


@formula
def any_log1p(x: float) -> float:
    return log1p_64(x) if abs(x) < 1.0 else any_log(1.0 + x)


@formula
def any_power(base: float, exponent: float) -> float:
    if exponent == 0.0 or base == 1.0:
        return 1.0
    size = any_exp(exponent * any_log(abs(base)))
    if base >= 0.0 or np.floor(0.5 * exponent) == 0.5 * exponent:
        return size
    return -size if np.floor(exponent) == exponent else np.nan


@formula
def any_tanh(x: float) -> float:
    less_one = any_expm1(-2.0 * abs(x))
    return (less_one if x < 0.0 else -less_one) / (2.0 + less_one)


@formula
def any_sigmoid(x: float) -> float:
    return x if np.isnan(x) else sigmoid(x)


@formula
def any_logaddexp(x: float, y: float) -> float:
    return x + y if np.isnan(x - y) else max(x, y) + softplus(-abs(x - y))


@formula
def any_erfc(x: float) -> float:
    if np.isnan(x):
        return x
    z = min(abs(x), 30.0) * ROOT_TWO
    tail = 2.0 * any_exp(-0.5 * z * z - LOG_ROOT_TWO_PI) * mills_ratio(z)
    return tail if x > 0.0 else 2.0 - tail


@formula
def any_min(x: float, y: float) -> float:
    return x if x < y or np.isnan(x) else y


@formula
def any_max(x: float, y: float) -> float:
    return x if x > y or np.isnan(x) else y


@formula
def any_sign(x: float) -> float:
    return 1.0 if x > 0.0 else -1.0 if x < 0.0 else x


@formula
def any_copysign(size: float, sign: float) -> float:
    return -abs(size) if np.float64(sign).view(np.int64) < 0 else abs(size)
