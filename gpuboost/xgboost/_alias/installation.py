"""`install`, which gives the emulation XGBoost's name in imports, package metadata and the names of classes."""

import copyreg
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

EMULATION = "gpuboost.xgboost"
SEARCH_PATH = str(Path(__file__).with_name("search_path"))
SUBMODULES = ("callback", "collective", "config", "core", "interpret", "objective", "plotting", "sklearn", "training")
# MLflow records a model's class by its full name, and some libraries recognise one by that.
MODEL_CLASSES = {
    "core": ("Booster", "DMatrix"),
    "sklearn": ("XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"),
}


def install() -> None:
    """Make `import xgboost` give this emulation, here and in the workers that this process starts from now on.

    Call it before anything imports XGBoost, such as in a notebook's first cell. It lasts until the process ends, and a
    second call does nothing. `python -m gpuboost.xgboost script.py` calls it for you.

    Raises
    ------
    RuntimeError
        If the real XGBoost is already imported.

    Examples
    --------
    >>> import gpuboost.xgboost
    >>> gpuboost.xgboost.install()  # doctest: +SKIP
    >>> import xgboost  # doctest: +SKIP
    >>> xgboost is gpuboost.xgboost  # doctest: +SKIP
    True
    """
    emulation = sys.modules[EMULATION]
    imported = sys.modules.get("xgboost")
    if imported is emulation:
        return
    if imported is not None:
        raise RuntimeError(
            "The real xgboost is already imported, and whatever imported it would go on using it. Restart Python, and "
            "call gpuboost.xgboost.install() before any other import, or run `python -m gpuboost.xgboost script.py`."
        )
    sys.modules["xgboost"] = emulation
    emulation.__name__ = "xgboost"  # `mlflow.autolog` finds a library's integration by this
    sys.modules.update({f"xgboost.{name}": getattr(emulation, name) for name in SUBMODULES})
    if SEARCH_PATH not in sys.path:
        sys.path.insert(0 if sys.flags.safe_path else 1, SEARCH_PATH)  # scripts expect their own folder to come first
    sys.meta_path.insert(0, _MetadataFinder())
    for submodule, names in MODEL_CLASSES.items():
        for name in names:
            model_class = getattr(emulation, name)
            model_class.__module__ = f"xgboost.{submodule}"
            copyreg.pickle(model_class, _reduce)


def _reduce(model: Any) -> tuple[Any, ...]:
    """Pickle a model under the emulation's own name, so that it loads without `install`."""
    return _new, (f"{EMULATION}:{type(model).__name__}",), model.__getstate__()


def _new(class_name: str) -> Any:
    """Return a blank instance of a class. Pickles name this function, so it must not move."""
    return object.__new__(pkgutil.resolve_name(class_name))


class _Distribution(importlib.metadata.Distribution):
    """The package metadata of the XGBoost that is emulated."""

    def read_text(self, filename: str) -> str | None:
        # MLflow leaves a model's indirect requirements unlisted, so with this one it asks for XGBoost alone.
        fields = {"Name": "xgboost", "Version": sys.modules[EMULATION].__version__, "Requires-Dist": "gpuboost-trees"}
        metadata = "".join(f"{name}: {value}\n" for name, value in fields.items())
        return {"METADATA": f"Metadata-Version: 2.1\n{metadata}", "top_level.txt": "xgboost\n"}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(SEARCH_PATH, path)


class _MetadataFinder(importlib.metadata.DistributionFinder):
    """Answers `importlib.metadata` for XGBoost, ahead of any installed copy."""

    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        context = context or self.Context()
        if (context.name or "xgboost").lower() == "xgboost" and SEARCH_PATH in context.path:
            yield _Distribution()
