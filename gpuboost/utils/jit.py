"""Decorators that compile functions with Numba, and the naming that keeps Numba's disk cache valid.

`formula` marks code that runs on both devices. `entry`, `inner`, `inlined` and `c_function` are for the CPU alone.
Numba takes longer to import than a model takes to load and answer, so only `entry` and `c_function` import it.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from gpuboost.utils.logs import get_logger

type Formula = Callable[..., Any]

# Compiled code allocates nothing, so reference counts would only make threads fight over cache lines.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Functions that compiled code may call, with their options, until Numba is loaded. None from then on.
_unregistered: list[tuple[Callable[..., Any], dict[str, Any]]] | None = []
_registering = threading.Lock()


@functools.cache
def announce_compiling() -> None:
    """Log, once in a process, why the first fit on a machine is slow."""
    get_logger().warning("gpuboost is compiling kernels for this machine; later runs reuse them.")


@functools.cache
def _source_digest() -> str:
    """Hash the package's source. Compiled code inlines formulas and constants from any module."""
    import hashlib
    from pathlib import Path

    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def load_numba() -> Any:
    """Import and return Numba, after telling it of every function that has been marked so far."""
    global _unregistered
    import numba

    with _registering:
        if _unregistered is not None:
            _listen_for_compiling()
            for function, options in _unregistered:
                numba.extending.register_jitable(**options)(function)
            _unregistered = None
    return numba


def _listen_for_compiling() -> None:
    """Register a listener with Numba, to learn when the package's code starts to compile."""
    from numba.core import event

    class Announcer(event.Listener):
        """Calls `announce_compiling` when Numba starts to compile one of this package's cached functions."""

        def on_start(self, started: event.Event) -> None:
            dispatcher = started.data["dispatcher"]
            if dispatcher.py_func.__qualname__.endswith(_source_digest()) and dispatcher.stats.cache_path:
                announce_compiling()

        def on_end(self, ended: event.Event) -> None:
            pass

    event.register("numba:compile", Announcer())


def _register(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Let compiled code call a function, which stays plain Python for other callers."""
    options |= OPTIONS | {"no_cfunc_wrapper": True}
    with _registering:
        if _unregistered is not None:
            _unregistered.append((function, options))
            return function
    return load_numba().extending.register_jitable(**options)(function)


def formula(function: Formula) -> Formula:
    """Mark scalar Python that both backends compile; `gpuboost.backends.cuda.translate` lists what it may use."""
    vars(function)["is_formula"] = True
    return inlined(function)


def is_formula(value: Any) -> bool:
    return getattr(value, "is_formula", False)


def is_generated(function: Formula) -> bool:
    """Return whether a formula was generated from a user's function. It then has no file that a cache could watch."""
    return not os.path.isfile(function.__code__.co_filename)


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only compiled code calls."""
    return _register(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inner`, but the body is copied into each caller."""
    return _register(function, forceinline=True)


def entry(function: Callable[..., Any], variant: str = "", cache: bool = True) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    numba = load_numba()
    named = named_for_cache(function, variant)
    return numba.njit(cache=cache and can_cache(named), nogil=True, no_cfunc_wrapper=True, **OPTIONS)(named)


def lazy_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `entry`, but import Numba only at the first call. It is for modules that loading a model imports."""
    compiled = functools.cache(lambda: entry(function))
    return functools.wraps(function)(lambda *arguments: compiled()(*arguments))


def c_function(function: Callable[..., Any], signature: Any, variant: str = "", cache: bool = True) -> Any:
    """Compile a function that compiled code calls by its address."""
    numba = load_numba()
    named = named_for_cache(function, variant)
    return numba.cfunc(signature, cache=cache and can_cache(named), **OPTIONS)(named)


def can_cache(function: Callable[..., Any]) -> bool:
    """Return whether Numba finds a folder for its cache. A read-only install with no home folder has none."""
    from numba.core.caching import FunctionCache

    try:
        FunctionCache(function)
    except RuntimeError:
        return False
    return True


def named_for_cache(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    """Append the variant and a digest of the package's source to the function's name.

    Numba files its cache by name and watches only the function's own file, so the name must cover the other files.
    """
    function.__qualname__ += f"_{variant}_{_source_digest()}"
    return function
