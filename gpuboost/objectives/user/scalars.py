"""Users' functions of one label and one margin, as formulas that both backends compile."""

import functools
import hashlib
import inspect
import linecache
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.formulas.losses import Derivatives
from gpuboost.objectives.user import math_library as library
from gpuboost.objectives.user.rewrite import Rewriter, keep_source
from gpuboost.utils.jit import Formula, formula

_DERIVATIVES = """
@formula
def {name}(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    gradient, hessian = {callee}(np.float64(label), np.float64(margin))
    return np.float32(gradient), np.float32(0.0 if hessian < 0.0 else hessian)
"""
_LOSS = """
@formula
def {name}(label: float, margin: float, setting: float) -> float:
    return {callee}(label, margin)
"""


def scalar[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function of two numbers, `(y, margin)`, to be compiled into the kernels of either device.

    As an objective it returns `(gradient, hessian)`, and as a metric one row's loss. It may use arithmetic,
    comparisons, `if`, `while`, `for` over a `range`, constants, other such functions, and the common functions of
    `math` and NumPy. Every number is a float64.
    """
    if not inspect.isfunction(function):
        raise TypeError(f"scalar takes a plain Python function, not {type(function).__name__}.")
    keep_source(function)
    vars(function)["is_scalar"] = True
    return function


def is_scalar(function: Any) -> bool:
    return inspect.isfunction(function) and getattr(function, "is_scalar", False)


def compile_derivatives(function: Callable[..., Any]) -> Formula:
    return _compile(function, _DERIVATIVES, 2)


def compile_loss(function: Callable[..., Any]) -> Formula:
    return _compile(function, _LOSS, 1)


def _compile(function: Callable[..., Any], template: str, n_results: int) -> Formula:
    """Constants are read now, so a change to one between two fits is heeded."""
    definitions: list[str] = []
    callee = Rewriter(function, definitions).define(n_arguments=2, n_results=n_results)
    return _load("\n".join(definitions), template, callee)


@functools.cache
def _load(definitions: str, template: str, callee: str) -> Formula:
    name = f"custom_{hashlib.sha256(definitions.encode()).hexdigest()[:16]}"
    source, file = definitions + template.format(name=name, callee=callee), f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # where the translator reads it
    namespace: dict[str, Any] = vars(library) | {
        "__name__": name,
        "Derivatives": Derivatives,
        "formula": formula,
        "np": np,
    }
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]
