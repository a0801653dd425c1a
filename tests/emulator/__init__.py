"""A GPU emulator, which runs the real kernels through the real CUDA backend. It tests their logic, not their speed.

g++ compiles the kernels against `cuda.h`, which stands in for the device. `cupy.py` stands in for CuPy, with
`arrays.py`, `memory.py`, `streams.py` and `kernels.py` behind it. `machine.py` counts what a program asks of them. The
only part of gpuboost that is replaced is the call to NVRTC.
"""

import functools
import hashlib
import re
import subprocess
import sys
import threading
import uuid
from pathlib import Path

from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda.structs import KERNEL_FOLDER
from tests.emulator import cupy, cupyx

FLAGS = [
    *("-std=c++17", "-O1", "-fPIC", "-fno-gnu-unique", "-U_FORTIFY_SOURCE"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-extern-tls-init"),
    # A misaligned load is fatal on a GPU, and the others would differ from the CPU backend.
    *("-fsanitize=alignment,bounds,signed-integer-overflow,float-cast-overflow", "-fno-sanitize-recover=all"),
    "-fsanitize-coverage=trace-pc",  # calls a function at each basic block, by which `cuda.h` counts a thread's work
]
LINKING = ["-shared", "-Wl,-Bsymbolic"]
HEADER = Path(__file__).with_name("cuda.h")


def compile_to(target, options, source=""):
    """Compile with g++ unless `target` exists. The file appears atomically, since other processes may want it too."""
    if not target.exists():
        unfinished = target.with_name(f"{uuid.uuid4()}.part")
        subprocess.run(["g++", *FLAGS, *options, "-o", unfinished], input=source.encode(), check=True)
        unfinished.replace(target)
    return target


def install(folder: Path) -> None:
    """Make the emulator this process's `cupy`, and have g++ build the kernels into `folder`.

    Processes that run the same sources may use one folder, and then compile each unit only once.
    """
    folder.mkdir(exist_ok=True)
    locks = {}

    def build(unit, arch):
        with locks.setdefault(unit, threading.Lock()):  # workers on threads all want it at once
            return compile_once(unit)

    @functools.cache
    def compile_once(unit):
        kernels = re.findall(r"^KERNEL __launch_bounds__\(.*?\) (\w+)", (KERNEL_FOLDER / unit.file).read_text(), re.M)
        source = unit.source + "".join(f"EXPORT_KERNEL({name})\n" for name in kernels)
        formula = unit.formulas[0].__name__ if unit.file == compiler.EACH_FILE else ""
        source += f'const char* formula_name = "{formula}";\n'
        library = folder / f"{Path(unit.file).stem}-{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
        compile_to(folder / "cuda.h.gch", ["-x", "c++-header", HEADER])  # which g++ then takes in place of the header
        options = [*LINKING, "-include", folder / "cuda.h", f"-I{KERNEL_FOLDER}", "-x", "c++", "-"]
        return compile_to(library, options, source)

    sys.modules["cupy"] = cupy
    sys.modules["cupyx"] = cupyx
    compiler.build = build
