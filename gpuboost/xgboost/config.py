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
    """Raised for bad data, a bad parameter, or a feature of XGBoost that gpuboost lacks.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> try:
    ...     xgb.Booster({"booster": "gblinear"})
    ... except xgb.core.XGBoostError as error:
    ...     print(error)
    booster=gblinear is not supported by gpuboost. It must be gbtree.
    """


def unsupported(what: str, advice: str = "") -> XGBoostError:
    """Return the error for a feature of XGBoost that lies outside the emulation."""
    return XGBoostError(f"{what} is not supported by gpuboost. {advice}".rstrip())


@contextlib.contextmanager
def as_xgboost_error() -> Iterator[None]:
    """Raise the core's errors as `XGBoostError`, which programs catch for whatever the library refuses."""
    try:
        yield
    except XGBoostError:
        raise
    except (ValueError, FloatingPointError, OSError) as error:
        raise XGBoostError(str(error)) from error


def warn(message: str, verbosity: int | None = None) -> None:
    """Issue a warning, unless the given or else the global verbosity is 0."""
    if (get_config()["verbosity"] if verbosity is None else verbosity) > 0:
        warnings.warn(message, UserWarning, stacklevel=2)


def get_config() -> dict[str, Any]:
    """Return this thread's global settings.

    Returns
    -------
    dict
        The settings of `set_config`, by name.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.get_config()["verbosity"]
    1
    """
    return DEFAULTS | _changes.get({})


def set_config(**new_config: Any) -> None:
    """Change this thread's global settings.

    Parameters
    ----------
    **new_config
        `verbosity`, from 0 to 3, where 0 silences warnings, and `nthread`, the default number of threads. `use_rmm` and
        `use_cuda_async_pool` are accepted and have no effect. None leaves a setting as it is.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.set_config(verbosity=0)
    >>> xgb.get_config()["verbosity"]
    0
    >>> xgb.set_config(verbosity=1)
    """
    given = {name: value for name, value in new_config.items() if value is not None}
    if unknown := sorted(given.keys() - DEFAULTS.keys()):
        raise XGBoostError(f"Unknown global parameters: {unknown}.")
    if given.get("verbosity", 1) not in range(4):
        raise XGBoostError(f"verbosity must be 0, 1, 2 or 3, not {given['verbosity']!r}.")
    _changes.set(get_config() | {name: type(DEFAULTS[name])(value) for name, value in given.items()})  # type: ignore[call-arg]


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """Change this thread's global settings until a `with` block ends.

    Parameters
    ----------
    **new_config
        `verbosity`, from 0 to 3, where 0 silences warnings, and `nthread`, the default number of threads. `use_rmm` and
        `use_cuda_async_pool` are accepted and have no effect. None leaves a setting as it is.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> with xgb.config_context(nthread=2):
    ...     print(xgb.get_config()["nthread"])
    2
    """
    earlier = get_config()
    set_config(**new_config)
    try:
        yield
    finally:
        _changes.set(earlier)


def build_info() -> dict[str, Any]:
    """Say which of XGBoost's build options hold here.

    Returns
    -------
    dict of str to bool
        `USE_CUDA` says whether a GPU can be used. The others are False.

    Examples
    --------
    >>> import gpuboost.xgboost as xgb
    >>> xgb.build_info()["USE_FEDERATED"]
    False
    """
    absent = dict.fromkeys(["USE_OPENMP", "USE_NCCL", "USE_RMM", "USE_FEDERATED"], False)
    return absent | {"USE_CUDA": select_backend("auto", 1).name != "cpu"}


def count_jobs(nthread: int | None) -> int:
    """Return gpuboost's `n_jobs` for XGBoost's `nthread`, where 0 and below mean the global setting or all cores."""
    return next((count for count in (nthread or 0, get_config()["nthread"]) if count > 0), -1)
