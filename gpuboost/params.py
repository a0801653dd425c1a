"""Every parameter once: its name, default, range and help."""

import dataclasses
import difflib
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.objectives import MAX_CLASSES, OBJECTIVES

MAX_DEPTH = 64
# XGBoost's other names, which spelling alone would lead astray.
NATIVE_NAMES = {"eta": "learning_rate", "seed": "random_state", "nthread": "n_jobs", "num_boost_round": "n_estimators"}
MACHINE_PARAMS = ("device", "n_jobs")  # they never change the model, so it does not record them


class ParameterError(ValueError, TypeError):
    """A parameter has an unknown name, a wrong type or a value out of range."""


@dataclasses.dataclass(frozen=True)
class Domain:
    """The values that a parameter may take, and how to make one a plain Python value."""

    text: str
    holds: Callable[[Any], bool]
    convert: Callable[[Any], Any]


def _is_real(value: Any) -> bool:
    if isinstance(value, numbers.Integral):
        return _is_integer(value) and int(value).bit_length() < 1024
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _integers(low: int, high: int) -> Domain:
    return Domain(f"an integer from {low} to {high}", lambda value: _is_integer(value) and low <= value <= high, int)


_NOT_NEGATIVE = Domain("a finite number, 0 or more", lambda value: _is_real(value) and value >= 0, float)
_POSITIVE = Domain("a finite number above 0", lambda value: _is_real(value) and value > 0, float)
_FRACTION = Domain("a number above 0 and at most 1", lambda value: _is_real(value) and 0 < value <= 1, float)
_OBJECTIVE = Domain(
    "one of " + ", ".join(OBJECTIVES), lambda value: isinstance(value, str) and value in OBJECTIVES, str
)
_SCORES = Domain(
    "a finite number, or a list of one for each class",
    lambda value: all(map(_is_real, np.atleast_1d(np.asarray(value, object)))),
    lambda value: np.asarray(value, float).tolist(),
)
_SEED = Domain(
    "an integer from 0 to 2**63 - 1, or a numpy.random.RandomState",
    lambda value: isinstance(value, np.random.RandomState) or (_is_integer(value) and 0 <= value < 2**63),
    lambda value: int(value.randint(2**31 - 1) if isinstance(value, np.random.RandomState) else value),
)
_DEVICE = Domain(
    '"auto", "cpu", "cuda" or "cuda:N"',
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", value)),
    str,
)
_JOBS = Domain("an integer other than 0", lambda value: _is_integer(value) and value != 0, int)


def _param(default: Any, domain: Domain, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"domain": domain, "help": help})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Params:
    """The settings of one fit. `train` replaces the defaults that depend on the data."""

    objective: str = _param("reg:squarederror", _OBJECTIVE, "The loss. The classifier picks it from the labels.")
    n_estimators: int = _param(200, _integers(0, 2**31 - 1), "Boosting rounds; a round adds one tree for each output.")
    learning_rate: float = _param(0.1, _POSITIVE, "Multiplies every leaf value.")
    max_depth: int = _param(6, _integers(1, MAX_DEPTH), "The most splits between a root and a leaf.")
    max_bin: int = _param(MAX_BINS, _integers(2, MAX_BINS), "The most bins of a feature, counting its missing bin.")
    reg_lambda: float = _param(1.0, _NOT_NEGATIVE, "L2 penalty on leaf values. Unset: 1, or the mean weight if less.")
    reg_alpha: float = _param(0.0, _NOT_NEGATIVE, "L1 penalty on leaf values.")
    gamma: float = _param(0.0, _NOT_NEGATIVE, "The price of one more leaf; half of XGBoost's gamma.")
    min_child_weight: float = _param(
        1.0, _NOT_NEGATIVE, "The least Hessian sum of a leaf. Unset: 1, or the mean weight if less."
    )
    colsample_bytree: float = _param(1.0, _FRACTION, "The share of features that each tree draws, rounded down.")
    base_score: float | list[float] | None = _param(
        None, _SCORES, "The prediction before any tree; for softmax, the margins. Unset: the best constant."
    )
    num_class: int | None = _param(
        None, _integers(2, MAX_CLASSES), "The number of classes for softmax. Unset: the largest label plus 1."
    )
    random_state: int = _param(0, _SEED, "Seeds the column sampling.")
    device: str = _param("auto", _DEVICE, 'Where to run; "auto" is the GPU if one works.')
    n_jobs: int = _param(-1, _JOBS, "CPU threads; -1 is one for each core, -2 one fewer, and so on.")


FIELDS = {field.name: field for field in dataclasses.fields(Params)}


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in FIELDS:
            nearest = NATIVE_NAMES.get(name) or difflib.get_close_matches(name, FIELDS, n=1, cutoff=0)[0]
            raise ParameterError(f"Unknown parameter {name!r}. The nearest name is {nearest!r}.")


def check_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that are set, as plain Python values. None means unset."""
    check_names(params)
    checked = {}
    for name, value in params.items():
        if value is not None:
            domain = FIELDS[name].metadata["domain"]
            if not domain.holds(value):
                raise ParameterError(f"{name} must be {domain.text}, not {value!r}.")
            checked[name] = domain.convert(value)
    return checked


def describe_params() -> str:
    """The Parameters section of a docstring."""
    lines = ["Parameters", "----------"]
    for name, field in FIELDS.items():
        default = "" if field.default is None else f", default {field.default!r}"
        lines += [f"{name} : {field.metadata['domain'].text}{default}", f"    {field.metadata['help']}"]
    return "".join(f"\n    {line}" for line in lines) + "\n"
