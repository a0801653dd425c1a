"""Runs the real kernels through the real CUDA backend with no GPU. It proves their logic, not their speed.

`cuda.h` is the device and `cupy.py` the library. The only part of gpuboost that is replaced is the call to NVRTC.
"""

import functools
import re
import subprocess
import sys
import threading
from pathlib import Path

from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda.layout import KERNEL_FOLDER
from tests.emulator import cupy, cupy_sparse

FLAGS = [
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic", "-U_FORTIFY_SOURCE"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-extern-tls-init"),
    # A misaligned load is fatal on a GPU, and the others would differ from the CPU backend.
    *("-fsanitize=alignment,bounds,signed-integer-overflow,float-cast-overflow", "-fno-sanitize-recover=all"),
]


def install(folder: Path) -> None:
    locks = {}

    def build(unit, arch):
        with locks.setdefault(unit, threading.Lock()):  # workers on threads all want it at once
            return compile_once(unit)

    @functools.cache
    def compile_once(unit):
        kernels = re.findall(r"^KERNEL __launch_bounds__\(.*?\) (\w+)", (KERNEL_FOLDER / unit.file).read_text(), re.M)
        source = unit.source + "".join(f"EXPORT_KERNEL({name})\n" for name in kernels)
        library = folder / f"{unit.file}-{abs(hash(unit))}.so"
        includes = ["-include", Path(__file__).with_name("cuda.h"), f"-I{KERNEL_FOLDER}"]
        subprocess.run(["g++", *FLAGS, *includes, "-x", "c++", "-", "-o", library], input=source.encode(), check=True)
        return library

    sys.modules["cupy"] = cupy
    sys.modules["cupyx.scipy.sparse"] = cupy_sparse
    compiler.build = build
