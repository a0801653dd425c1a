"""Decorators that compile functions with Numba, by way of `gpuboost.utils.compiler`.

`formula` marks code that runs on both devices. `entry`, `inner`, `inlined` and `c_function` are for the CPU alone.
Numba takes longer to import than a model takes to load and answer, so only `entry` and `c_function` import it.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

type Formula = Callable[..., Any]

# Compiled code allocates nothing, so reference counts would only make threads fight over cache lines.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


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
    """Let compiled code call a function, which stays plain Python for other callers."""
    vars(function)["is_inlined"] = False
    return function


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inner`, but the body is copied into each caller."""
    vars(function)["is_inlined"] = True
    return function


def entry(function: Callable[..., Any], variant: str = "", cache: bool = True) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    import numba

    from gpuboost.utils.compiler.pipeline import KernelPipeline

    kernel = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=KernelPipeline, **OPTIONS)
    return _with_cache(kernel(_named(function, variant)), function, cache)


def brief_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `entry`, for calls of a few microseconds. The code that unpacks the arguments is optimised too."""
    vars(function)["is_brief"] = True
    return entry(function)


def lazy_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `entry`, but import Numba only at the first call. It is for modules that loading a model imports."""
    compiled = functools.cache(lambda: entry(function))
    return functools.wraps(function)(lambda *arguments: compiled()(*arguments))


def c_function(function: Callable[..., Any], signature: Any, variant: str = "", cache: bool = True) -> Any:
    """Compile a function that compiled code calls by its address."""
    from numba.core.ccallback import CFunc

    from gpuboost.utils.compiler.pipeline import KernelPipeline

    kernel = CFunc(_named(function, variant), (signature.args, signature.return_type), {}, OPTIONS, KernelPipeline)
    _with_cache(kernel, function, cache).compile()
    return kernel


def _with_cache(kernel: Any, function: Callable[..., Any], is_wanted: bool) -> Any:
    from gpuboost.utils.compiler.cache import KernelCache

    if is_wanted and _source_digest():
        kernel._cache = KernelCache(function)
    return kernel


def _named(function: Callable[..., Any], variant: str) -> Callable[..., Any]:
    """Append the variant and a digest of the package's source to the function's name, by which it is cached."""
    function.__qualname__ += f"_{variant}_{_source_digest()}"
    return function


@functools.cache
def _source_digest() -> str:
    """Hash the package's source, since compiled code inlines formulas and constants from any module.

    A frozen application has its executable in place of sources. With neither, return "".
    """
    import hashlib
    from pathlib import Path

    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    if getattr(sys, "frozen", False):
        sources.append(Path(sys.executable))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12] if sources else ""
