"""Compiles a kernel file with NVRTC. It needs no GPU.

CuPy's own compiler is not used: it always flushes denormal numbers to zero, which the CPU does not.
"""

import functools
import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuboost.backends.cuda.layout import FORMULA_STRUCTS, KERNEL_FOLDER, KERNEL_SOURCE, struct
from gpuboost.backends.cuda.translate import declare_struct, translate
from gpuboost.files import write_atomically
from gpuboost.formulas import cuts, fixed_point, growth, losses, sampling, tree_rules
from gpuboost.objectives import Objective

OPTIONS = ("-std=c++17", "-default-device", "--fmad=false")  # multiplies and adds stay apart, as on the CPU
FORMULA_MODULES = (cuts, fixed_point, growth, losses, sampling, tree_rules)
HOST_STRUCTS = ("Grower", "State", "Progress", "Level", "Task", "Candidate", "Split", "Step")


@dataclass(frozen=True)
class Unit:
    """A file of cuda_kernels/ and the macros that it expects. They never depend on a table's size or a parameter."""

    file: str
    macros: tuple[tuple[str, str], ...] = ()

    @property
    def source(self) -> str:
        macros = "".join(f"#define {name} {value}\n" for name, value in self.macros)
        checks = "".join(
            f'static_assert(sizeof({name}) == {struct(name).itemsize}, "{name}");\n' for name in HOST_STRUCTS
        )
        return f'{macros}{_prelude()}#include "grower.cuh"\n{checks}#include "{self.file}"\n'


def for_values(file: str, itemsize: int) -> Unit:
    return Unit(file, (("VALUE", {4: "float", 8: "double"}[itemsize]),))


def for_objective(file: str, objective: Objective) -> Unit:
    macros = {
        "DERIVATIVES": f"formula::{objective.derivatives.__name__}",
        "IS_SOFTMAX": str(objective.is_softmax).lower(),
    }
    return Unit(file, tuple(macros.items()))


def for_each(kernel: Callable[..., None], types: Sequence[str]) -> Unit:
    macros = {
        "FORMULA": f"formula::{kernel.__name__}",
        "PARAMETERS": ", ".join(f"{kind} argument{index}" for index, kind in enumerate(types)),
        "ARGUMENTS": ", ".join(f"argument{index}" for index in range(len(types))),
    }
    return Unit("each.cu", tuple(macros.items()))


@functools.cache
def _prelude() -> str:
    members = {name: value for module in FORMULA_MODULES for name, value in vars(module).items()}
    integers = {name: value for name, value in members.items() if type(value) is int}
    functions = [value for value in members.values() if inspect.isfunction(value) and ".formulas." in value.__module__]
    return "".join(
        [
            '#include "common.cuh"\n',
            *(f"[[maybe_unused]] constexpr int {name} = {value};\n" for name, value in integers.items()),
            *(declare_struct(name, dtype) for name, dtype in FORMULA_STRUCTS.items()),
            translate(functions),
        ]
    )


def compile_unit(unit: Unit, arch: str, output: str = "CUBIN") -> bytes:
    """`arch` is such as "sm_90"; `output` is "CUBIN" or "PTX"."""
    from cuda.bindings import nvrtc

    program = nvrtc.nvrtcCreateProgram(unit.source.encode(), b"unit.cu", 0, [], [])[1]

    def fetch(part: str) -> bytes:
        content = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, content)
        return bytes(content)

    try:
        options = [os.fsencode(option) for option in (*OPTIONS, f"-arch={arch}", f"-I{KERNEL_FOLDER}")]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"NVRTC cannot compile {unit.file} for {arch}:\n{fetch('ProgramLog').decode()}")
        return fetch(output)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def build(unit: Unit, arch: str) -> Path:
    """The path of the unit's cubin, compiled unless an earlier process left it in the cache."""
    from cuda.bindings import nvrtc

    inputs = [unit.source, KERNEL_SOURCE, OPTIONS, arch, nvrtc.nvrtcVersion()[1:]]
    path = _cache_folder() / f"{unit.file}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}.cubin"
    if not path.exists():
        write_atomically(path, compile_unit(unit, arch))
    return path


@functools.cache
def _cache_folder() -> Path:
    folder = Path(os.environ.get("GPUBOOST_CACHE_DIR") or os.path.expanduser("~/.cache/gpuboost"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # containers often have no writable home
        return Path(tempfile.mkdtemp(prefix="gpuboost-"))
    return folder
