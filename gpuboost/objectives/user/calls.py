"""The functions that a scalar function may call, and what each call becomes in a formula."""

import math
from typing import Any

import numpy as np
import scipy.special

_SPELLINGS: dict[str, tuple[Any, ...]] = {
    "{0}": (float, np.float64),
    "np.float64(np.float32({0}))": (np.float32,),
    "abs({0})": (abs, math.fabs, np.abs, np.fabs),
    "any_sign({0})": (np.sign,),
    "any_copysign({0}, {1})": (math.copysign, np.copysign),
    "any_min({0}, {1})": (min, np.minimum),
    "any_max({0}, {1})": (max, np.maximum),
    "any_min(any_max({0}, {1}), {2})": (np.clip,),
    "({1} if {0} != 0.0 else {2})": (np.where,),
    "np.floor({0})": (math.floor, np.floor),
    "np.ceil({0})": (math.ceil, np.ceil),
    "np.rint({0})": (round, np.rint),
    "any_copysign(np.floor(abs({0})), {0})": (int, math.trunc, np.trunc),
    "(1.0 if np.isnan({0}) else 0.0)": (math.isnan, np.isnan),
    "(1.0 if abs({0}) == np.inf else 0.0)": (math.isinf, np.isinf),
    "(1.0 if abs({0}) < np.inf else 0.0)": (math.isfinite, np.isfinite),
    "({0} * {0})": (np.square,),
    "np.sqrt({0})": (math.sqrt, np.sqrt),
    "np.sqrt({0} * {0} + {1} * {1})": (math.hypot, np.hypot),
    "any_power({0}, {1})": (pow, math.pow, np.power),
    "any_exp({0})": (math.exp, np.exp),
    "any_expm1({0})": (math.expm1, np.expm1),
    "any_log({0})": (math.log, np.log),
    "any_log1p({0})": (math.log1p, np.log1p),
    "(any_log({0}) / any_log(2.0))": (math.log2, np.log2),
    "(any_log({0}) / any_log(10.0))": (math.log10, np.log10),
    "any_logaddexp({0}, {1})": (np.logaddexp,),
    "any_sigmoid({0})": (scipy.special.expit,),
    "any_tanh({0})": (math.tanh, np.tanh),
    "(0.5 * (any_expm1({0}) - any_expm1(-{0})))": (math.sinh, np.sinh),
    "(0.5 * (any_exp({0}) + any_exp(-{0})))": (math.cosh, np.cosh),
    "any_erfc({0})": (math.erfc, scipy.special.erfc),
    "(1.0 - any_erfc({0}))": (math.erf, scipy.special.erf),
}
# The names are those of `gpuboost.objectives.user.math_library`.
TEMPLATES = {function: template for template, functions in _SPELLINGS.items() for function in functions}


def spell_call(function: Any, arguments: list[str]) -> str | None:
    """None if the function is unknown, or does not take that many arguments."""
    template = TEMPLATES.get(function)
    if template is not None and function in (min, max) and len(arguments) > 2:
        return spell_call(function, [template.format(*arguments), *arguments[2:]])
    if template is None or len(arguments) != sum(f"{{{index}}}" in template for index in range(3)):
        return None
    return template.format(*arguments)
