"""Decorators that compile functions with Numba, and the naming that keeps Numba's disk cache valid.

`formula` marks code that runs on both devices. `entry`, `inner`, `inlined` and `c_function` are for the CPU alone.
"""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

type Formula = Callable[..., Any]

# Compiled code allocates nothing, so reference counts would only make threads fight over cache lines.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Compiled code inlines formulas and constants from any module, so a change anywhere must give it a new name.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


@functools.cache
def announce_compiling() -> None:
    """Log, once in a process, why the first fit on a machine is slow."""
    logging.getLogger("gpuboost").warning("gpuboost is compiling kernels for this machine; later runs reuse them.")


class _Announcer(event.Listener):
    """Calls `announce_compiling` when Numba starts to compile one of this package's cached functions."""

    def on_start(self, started: event.Event) -> None:
        dispatcher = started.data["dispatcher"]
        if dispatcher.py_func.__qualname__.endswith(_SOURCE_DIGEST) and dispatcher.stats.cache_path:
            announce_compiling()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def formula(function: Formula) -> Formula:
    """Mark scalar Python that both backends compile; `gpuboost.backends.cuda.translate` lists what it may use."""
    vars(function)["is_formula"] = True
    return inlined(function)


def is_formula(value: Any) -> bool:
    return getattr(value, "is_formula", False)


def is_generated(function: Formula) -> bool:
    """Return whether a formula was generated from a user's function. It then has no file that a cache could watch."""
    return not Path(function.__code__.co_filename).is_file()


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only compiled code calls."""
    return register_jitable(no_cfunc_wrapper=True, **OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inner`, but the body is copied into each caller."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def entry(function: Callable[..., Any], variant: str = "", cache: bool = True) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    named = named_for_cache(function, variant)
    return numba.njit(cache=cache and can_cache(named), nogil=True, no_cfunc_wrapper=True, **OPTIONS)(named)


def c_function(function: Callable[..., Any], signature: Any, variant: str = "", cache: bool = True) -> Any:
    """Compile a function that compiled code calls by its address."""
    named = named_for_cache(function, variant)
    return numba.cfunc(signature, cache=cache and can_cache(named), **OPTIONS)(named)


def can_cache(function: Callable[..., Any]) -> bool:
    """Return whether Numba finds a folder for its cache. A read-only install with no home folder has none."""
    try:
        FunctionCache(function)
    except RuntimeError:
        return False
    return True


def named_for_cache(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    """Append the variant and a digest of the package's source to the function's name.

    Numba files its cache by name and watches only the function's own file, so the name must cover the other files.
    """
    function.__qualname__ += f"_{variant}_{_SOURCE_DIGEST}"
    return function
