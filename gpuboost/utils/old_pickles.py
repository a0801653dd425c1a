"""Lets models that gpuboost 0.1.0 pickled find their classes, which a pickle names by module.

Each old module gets a stand-in that has only those classes, and imports one when it is asked for it. Classes whose
fields have changed convert the old ones in `__setstate__`.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

# For each module of version 0.1.0 that is gone: its classes, and the modules that have them now. `model.file` needs no
# entry as long as it imports `Model`.
MOVED_CLASSES = {
    "analysis.compression_path": {"Compression": "analysis.compression.path", "Step": "analysis.compression.path"},
    "model.booster": {"Booster": "booster"},
    "model.forest": {"Forest": "trees.forest", "CategorySet": "trees.forest"},
    "xgboost.booster": {"Booster": "xgboost._booster.booster"},
    "xgboost.estimator": {"XGBModel": "xgboost._sklearn.base"},
    "xgboost.features": {"Categories": "xgboost._data.features"},
    "xgboost.parameters": {"Settings": "xgboost._settings.parameters"},
}


class _StandIn(ModuleType):
    """An old module, with nothing in it but the classes that `MOVED_CLASSES` lists for it."""

    def __getattr__(self, name: str) -> Any:
        homes = MOVED_CLASSES[self.__name__.removeprefix("gpuboost.")]
        if name not in homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"gpuboost.{homes[name]}"), name)


def register_old_modules() -> None:
    sys.modules.update({f"gpuboost.{old}": _StandIn(f"gpuboost.{old}") for old in MOVED_CLASSES})
