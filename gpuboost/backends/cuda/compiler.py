"""Compiles a kernel file with NVRTC, and caches the result on disk. It needs no GPU.

CuPy's own compiler is not used, because it always flushes denormal numbers to zero, and the CPU does not.
"""

import functools
import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuboost.backends.cuda.structs import FORMULA_STRUCTS, KERNEL_FOLDER, KERNEL_SOURCE, struct
from gpuboost.backends.cuda.translate import declare_struct, translate
from gpuboost.backends.job import Loss
from gpuboost.formulas import cuts, fixed_point, growth, losses, sampling, shap, sparse, tree_rules
from gpuboost.utils.files import write_atomically
from gpuboost.utils.jit import Formula, is_formula
from gpuboost.utils.kernel_files import CUDA_KERNELS

OPTIONS = ("-std=c++17", "-default-device", "--fmad=false")  # multiplies and adds stay apart, as on the CPU
FORMULA_MODULES = (cuts, fixed_point, growth, losses, sampling, shap, sparse, tree_rules)
HOST_STRUCTS = ("Grower", "State", "Progress", "Level", "Task", "Candidate", "Split", "Step")
EACH_FILE = "each.cu"


@dataclass(frozen=True)
class Unit:
    """A translation unit: a file, by its path within cuda_kernels/, and the macros that it expects.

    Macros never depend on a table's size or on a parameter's value, so few variants are ever compiled.
    """

    file: str
    macros: tuple[tuple[str, str], ...] = ()
    formulas: tuple[Formula, ...] = ()  # those that the macros name
    structs: str = ""  # and their declarations

    @property
    def source(self) -> str:
        """The C++ text to compile: the macros, common.cuh, the translated formulas, and then the file."""
        macros = "".join(f"#define {name} {value}\n" for name, value in self.macros)
        # each.cu knows only its own formulas, which keeps its many variants quick to compile.
        prelude = translate(self.formulas) if self.file == EACH_FILE else _prelude(self.formulas)
        return f'{macros}#include "common.cuh"\n{self.structs}{prelude}#include "{self.file}"\n'


def for_values(file: str, itemsize: int) -> Unit:
    """Return the unit of a file for values of 4 or 8 bytes, that is float32 or float64."""
    return Unit(file, (("VALUE", {4: "float", 8: "double"}[itemsize]),))


@functools.cache
def for_prediction(file: str, itemsize: int, with_sets: bool, in_float32: bool) -> Unit:
    """Return the unit of a prediction file. A model without categories gets kernels that spend no registers on them."""
    flags = {"WITH_SETS": with_sets, "IN_FLOAT32": in_float32}
    return Unit(file, (*for_values(file, itemsize).macros, *((name, "1") for name, is_set in flags.items() if is_set)))


def for_objective(file: str, objective: Loss) -> Unit:
    """Return the unit of a file with an objective's derivatives compiled in, if the objective is pointwise."""
    formulas = () if objective.derivatives is None else (objective.derivatives,)
    macros = [("DERIVATIVES", f"formula::{function.__name__}") for function in formulas]
    return Unit(file, (*macros, ("IS_SOFTMAX", str(objective.is_softmax).lower())), formulas)


@functools.cache
def for_each(
    formulas: tuple[Formula, ...],
    n_indices: int,
    types: tuple[str | np.dtype, ...],
    in_teams: bool,
    fields: tuple[tuple[str, ...] | None, ...],
) -> Unit:
    """Return the unit of the `each` kernel that calls a formula.

    Parameters
    ----------
    formulas : tuple of formulas
        The first is called with its indices, then the other formulas, and then the kernel's arguments.
    n_indices : {1, 2}
    types : tuple of str or dtype
        The C++ type of each argument. A dtype stands for an array of such records.
    in_teams : bool
        Whether several threads work on each call.
    """
    records = {kind: f"Record{index}" for index, kind in enumerate(types) if isinstance(kind, np.dtype)}
    types = tuple(f"{records[kind]}*" if isinstance(kind, np.dtype) else kind for kind in types)
    kernel, *others = (f"formula::{function.__name__}" for function in formulas)
    indices = ["index"] if n_indices == 1 else ["index / width", "index % width"]
    callables = [f"[](auto... values) {{ return {name}(values...); }}" for name in others]
    names = [f"argument{index}" for index in range(len(types))]
    bundles, arguments = _bundle_arguments(types, names, fields)
    macros = {
        "PARAMETERS": ", ".join(f"{kind} {name}" for kind, name in zip(types, names, strict=True)),
        "CALL": f"{kernel}({', '.join(indices + callables + arguments)})",
        **({"IN_TEAMS": "1"} if in_teams else {}),
    }
    structs = "".join(declare_struct(name, kind) for kind, name in records.items())
    return Unit(EACH_FILE, tuple(macros.items()), formulas, structs + bundles)


def _bundle_arguments(
    types: Sequence[object], names: Sequence[str], fields: Sequence[tuple[str, ...] | None]
) -> tuple[str, list[str]]:
    """Return a struct's declaration for each named tuple, and the C++ expression of each argument of the formula."""
    declarations, arguments, start = "", [], 0
    for index, members in enumerate(fields):
        stop = start + (1 if members is None else len(members))
        if members is None:
            arguments.append(names[start])
        else:
            body = "".join(f" {kind} {member};" for kind, member in zip(types[start:stop], members, strict=True))
            declarations += f"struct Bundle{index} {{{body} }};\n"
            arguments.append(f"Bundle{index}{{{', '.join(names[start:stop])}}}")
        start = stop
    return declarations, arguments


@functools.cache
def _prelude(formulas: tuple[Formula, ...]) -> str:
    """Return the C++ that kernels rely on: the formulas' constants, records and functions, and then grower.cuh.

    It also asserts that the compiler gives each struct the size that `structs.struct` does.
    """
    members = {name: value for module in FORMULA_MODULES for name, value in vars(module).items()}
    integers = {name: value for name, value in members.items() if type(value) is int}
    return "".join(
        [
            *(f"[[maybe_unused]] constexpr int {name} = {value};\n" for name, value in integers.items()),
            *(declare_struct(name, dtype) for name, dtype in FORMULA_STRUCTS.items()),
            translate([*filter(is_formula, members.values()), *formulas]),
            '#include "grow/grower.cuh"\n',
            *(f'static_assert(sizeof({name}) == {struct(name).itemsize}, "{name}");\n' for name in HOST_STRUCTS),
        ]
    )


def compile_unit(unit: Unit, arch: str, output: str = "CUBIN") -> bytes:
    """Compile a unit for an architecture such as "sm_90", and return its "CUBIN" or its "PTX"."""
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
    """Return the path of a unit's cubin, compiling it unless it is in the cache already."""
    from cuda.bindings import nvrtc

    inputs = [unit.source, KERNEL_SOURCE, OPTIONS, arch, nvrtc.nvrtcVersion()[1:]]
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
    name = f"{Path(unit.file).stem}-{digest}.cubin"
    if path := CUDA_KERNELS.find(name):
        return path
    cubin = compile_unit(unit, arch)
    path = CUDA_KERNELS.keep(name, cubin)
    if path is None:  # containers often have no writable home, and CuPy loads a cubin only from a file
        path = _temporary_folder() / name
        write_atomically(path, cubin)
    return path


@functools.cache
def _temporary_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="gpuboost-"))
