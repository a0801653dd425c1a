"""Reads constants and struct layouts from the kernels' own source, so that Python holds no copy that could drift."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.formulas.records import COLUMN, SCALED_PARAMS, SEARCHED, SHAP_STEP, TALLY, TREE_NODE, TREE_PARAMS

_PACKAGE = Path(__file__).parents[2]
# A wheel has the kernels inside the package, and a checkout beside it.
KERNEL_FOLDER = next(home / "cuda_kernels" for home in (_PACKAGE, _PACKAGE.parent) if (home / "cuda_kernels").is_dir())
KERNEL_SOURCE = "\n".join(path.read_text("utf-8") for path in sorted(KERNEL_FOLDER.rglob("*.cu*")))

# The records that formulas work on are declared in Python, and reach C++ in the generated prelude.
FORMULA_STRUCTS = {"Column": COLUMN, "TreeParams": TREE_PARAMS, "ScaledParams": SCALED_PARAMS, "TreeNode": TREE_NODE}
FORMULA_STRUCTS |= {"Searched": SEARCHED, "Tally": TALLY, "ShapStep": SHAP_STEP}
_SCALARS = {"int": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "float": "f4", "double": "f8"}
_CONSTANTS = dict(re.findall(r"^constexpr int (\w+) = (\d+);", KERNEL_SOURCE, re.MULTILINE))


def constant(name: str) -> int:
    """Return the value of a `constexpr int` that the kernels define as a plain number."""
    return int(_CONSTANTS[name])


@functools.cache
def struct(name: str) -> np.dtype:
    """Return the dtype that has the layout of a C++ type. Pointers become uint64."""
    if name.endswith("*"):
        return np.dtype(np.uint64)
    if name in _SCALARS or name in FORMULA_STRUCTS:
        return np.dtype(_SCALARS[name] if name in _SCALARS else FORMULA_STRUCTS[name].descr, align=True)
    (body,) = re.findall(rf"^struct (?:alignas\(\d+\) )?{name} {{(.*?)^}};", KERNEL_SOURCE, re.MULTILINE | re.DOTALL)
    members = re.findall(r"^ +(?:const )?(\w+\*?) ([\w, ]+);", body, re.MULTILINE)
    return np.dtype([(field, struct(kind)) for kind, fields in members for field in fields.split(", ")], align=True)


def make_struct(name: str, fields: Mapping[str, Any]) -> np.ndarray:
    """Build a kernel argument of a C++ struct type from the values of its fields.

    A device array becomes its address, so the caller must keep it alive. A field that is None or left out is null or 0.
    """
    value = np.zeros(1, struct(name))
    for field, given in fields.items():
        if given is not None:
            value[field] = given.data.ptr if hasattr(getattr(given, "data", None), "ptr") else given
    return value
