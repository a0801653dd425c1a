"""Lets `train` and `cv` run callbacks that were made with the real XGBoost, such as Optuna's pruning callback."""

import copy
import sys
from typing import Any

from gpuboost.xgboost._booster.booster import Booster


def with_real(*classes: type) -> tuple[type, ...]:
    """Return the given classes of `callback`, and their namesakes in the real XGBoost if that is imported."""
    real = sys.modules.get("xgboost.callback")
    return *classes, *(getattr(real, emulated.__name__, emulated) for emulated in classes)


class BoosterProxy:
    """A `Booster` of the emulation that passes `isinstance(model, xgboost.Booster)`.

    XGBoost's callbacks tell `train` from `cv` by that test.
    """

    wrapped: Booster

    def __init__(self, booster: Booster) -> None:
        vars(self)["wrapped"] = booster

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return sys.modules["xgboost"].Booster

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)

    def __getitem__(self, rounds: Any) -> Booster:
        return self.wrapped[rounds]

    def __iter__(self) -> Any:
        return iter(self.wrapped)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return copy.copy, (self.wrapped,)  # so a pickle or copy is a plain `Booster`
