"""XGBoost's global settings, its exception and its warnings."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from typing import Any

from gpuboost.backends import select_backend

DEFAULTS = {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}

_changes: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("changes")  # so each thread has its own


class XGBoostError(ValueError):
    """Bad data, a bad parameter, or a feature of XGBoost that gpuboost lacks."""


def unsupported(what: str, advice: str = "") -> XGBoostError:
    return XGBoostError(f"{what} is not supported by gpuboost. {advice}".rstrip())


@contextlib.contextmanager
def as_xgboost_error() -> Iterator[None]:
    """Programs catch `XGBoostError` for whatever the library itself refuses."""
    try:
        yield
    except XGBoostError:
        raise
    except (ValueError, FloatingPointError, OSError) as error:
        raise XGBoostError(str(error)) from error


def warn(message: str, verbosity: int | None = None) -> None:
    if (get_config()["verbosity"] if verbosity is None else verbosity) > 0:
        warnings.warn(message, UserWarning, stacklevel=2)


def get_config() -> dict[str, Any]:
    """This thread's settings."""
    return DEFAULTS | _changes.get({})


def set_config(**new_config: Any) -> None:
    """Set `verbosity`, where 0 silences warnings, or the default `nthread`. The memory pools' flags have no effect."""
    given = {name: value for name, value in new_config.items() if value is not None}
    if unknown := sorted(given.keys() - DEFAULTS.keys()):
        raise XGBoostError(f"Unknown global parameters: {unknown}.")
    if given.get("verbosity", 1) not in range(4):
        raise XGBoostError(f"verbosity must be 0, 1, 2 or 3, not {given['verbosity']!r}.")
    _changes.set(get_config() | {name: type(DEFAULTS[name])(value) for name, value in given.items()})  # type: ignore[call-arg]


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """`set_config`, until the block ends."""
    earlier = get_config()
    set_config(**new_config)
    try:
        yield
    finally:
        _changes.set(earlier)


def build_info() -> dict[str, Any]:
    """`USE_CUDA` says whether a GPU can be used here."""
    absent = dict.fromkeys(["USE_OPENMP", "USE_NCCL", "USE_RMM", "USE_FEDERATED"], False)
    return absent | {"USE_CUDA": select_backend("auto", 1).name != "cpu"}


def count_jobs(nthread: int | None) -> int:
    """gpuboost's `n_jobs` for XGBoost's `nthread`, where 0 and below mean all cores."""
    return next((count for count in (nthread or 0, get_config()["nthread"]) if count > 0), -1)
