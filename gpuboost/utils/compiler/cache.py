"""Keeps compiled kernels on disk, in one file each.

Numba's own cache cannot be read where it cannot be written, and two processes that add to one index can mix up its
entries. Here a file's name is a hash of all that its code depends on, so there is no index.
"""

import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, config, serialize, sigutils
from numba.core.registry import cpu_target

from gpuboost.utils.compiler.linking import Kernel
from gpuboost.utils.kernel_files import CPU_KERNELS

CHECKSUM_BYTES = 4  # these end a file, since damaged machine code would crash the process
SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK"


class KernelCache(caching.NullCache):
    """The cache of one function, for a Numba dispatcher. The function's name must cover all of its source."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, target: Any) -> Any:
        path = CPU_KERNELS.find(self._file_name(signature))
        stored = path.read_bytes() if path else b""
        content = stored[:-CHECKSUM_BYTES]
        if stored != _with_checksum(content):
            return None
        objects, description, environment, signature = pickle.loads(content)
        library = Kernel(target.codegen(), description.qualname)
        library.load(objects)
        return compiler.compile_result(
            typing_context=target.typing_context,
            target_context=target,
            library=library,
            entry_point=target.get_executable(library, description, environment),
            signature=signature,
            fndesc=description,
            environment=environment,
            objectmode=False,
            lifted=(),
        )

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            result.fndesc.typemap = result.fndesc.calltypes = None
            content = serialize.dumps((result.library.objects, result.fndesc, result.environment, result.signature))
            CPU_KERNELS.keep(self._file_name(signature), _with_checksum(content))

    def _file_name(self, signature: Any) -> str:
        function = self._function
        inputs = [
            *(function.__module__, function.__qualname__, function.__code__.co_firstlineno),
            serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()]),
            [str(kind) for kind in sigutils.normalize_signature(signature)[0]],
            cpu_target.target_context.codegen().magic_tuple(),  # the processor and its features
            *(sys.implementation.cache_tag, getattr(sys, "abiflags", ""), numba.__version__, llvmlite.__version__),
            [getattr(config, name) for name in SETTINGS],
        ]
        return f"{function.__name__}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}.kernel"


def _with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
