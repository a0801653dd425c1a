"""The `scalar` decorator, which turns a user's function of one label and one margin into a formula."""

import functools
import inspect
import linecache
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.formulas.losses import Derivatives
from gpuboost.objectives.user import math_library as library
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

    The function may use arithmetic, comparisons, `if`, `while`, `for` over a `range`, constants, other such functions,
    and the common functions of `math` and NumPy. Every number is a float64.

    Parameters
    ----------
    function : function
        As an `objective` it returns `(gradient, hessian)`, and as an `eval_metric` one row's loss. Its source must be
        available, as it is in a file or a notebook.

    Returns
    -------
    function
        The same function, which Python can still call.

    Examples
    --------
    A squared error that costs three times as much for predicting too little:

    >>> from gpuboost import GPUBoostRegressor, scalar
    >>> @scalar
    ... def asymmetric(y, margin):
    ...     cost = 3.0 if margin < y else 1.0
    ...     return cost * (margin - y), cost
    >>> model = GPUBoostRegressor(objective=asymmetric)
    >>> asymmetric(2.0, 1.0)
    (-3.0, 3.0)
    """
    from gpuboost.objectives.user.rewrite import keep_source  # it imports SciPy, which loading a model must not

    if not inspect.isfunction(function):
        raise TypeError(f"scalar takes a plain Python function, not {type(function).__name__}.")
    keep_source(function)
    vars(function)["is_scalar"] = True
    return function


def is_scalar(function: Any) -> bool:
    return inspect.isfunction(function) and getattr(function, "is_scalar", False)


def compile_derivatives(function: Callable[..., Any]) -> Formula:
    """Return a scalar objective as a formula for `Objective.derivatives`. A negative Hessian becomes 0."""
    return _compile(function, _DERIVATIVES, 2)


def compile_loss(function: Callable[..., Any]) -> Formula:
    """Return a scalar metric as a formula of a label, a margin and an unused setting."""
    return _compile(function, _LOSS, 1)


def _compile(function: Callable[..., Any], template: str, n_results: int) -> Formula:
    """Translate the function and wrap it in `template`.

    Constants are read now, so a change to one between two fits takes effect.
    """
    from gpuboost.objectives.user.rewrite import Rewriter

    definitions: list[str] = []
    callee = Rewriter(function, definitions).define(n_arguments=2, n_results=n_results)
    return _load("\n".join(definitions), template, callee)


@functools.cache
def _load(definitions: str, template: str, callee: str) -> Formula:
    """Execute generated source, and return the formula that `template` defines. Equal source gives the same formula."""
    import hashlib

    name = f"custom_{hashlib.sha256(definitions.encode()).hexdigest()[:16]}"
    source = definitions + template.format(name=name, callee=callee)
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # where the translator reads it
    namespace: dict[str, Any] = vars(library) | {
        "__name__": name,
        "Derivatives": Derivatives,
        "formula": formula,
        "np": np,
    }
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]
