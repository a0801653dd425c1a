"""Divides a kernel's call graph into object files, and loads those into the process.

A large part has an object file of its own, which all kernels share. A small or inlined part is copied into the object
file of each caller, where LLVM may inline it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
from numba.core import cgutils
from numba.core.codegen import CodeLibrary, JITCodeLibrary
from numba.core.runtime import rtsys

from gpuboost.utils.compiler.garbage import dismantle
from gpuboost.utils.compiler.machine_code import ObjectFile

LARGE_PART = 200  # lines of IR, with those of the parts that it copies; LLVM would not inline so many


class Part(JITCodeLibrary):
    """Takes the place of Numba's library for one function, and holds its LLVM IR as text."""

    def __init__(self, codegen: Any, name: str) -> None:
        CodeLibrary.__init__(self, codegen, name)  # the classes between would make a module, which is not needed
        self._linking_libraries: list[Any] = []
        self.texts: list[str] = []
        self.object_file: ObjectFile | None = None

    def add_ir_module(self, module: Any) -> None:
        self.texts.append(cgutils.normalize_ir_text(str(module)))
        for function in module.functions:
            dismantle(function, *function.blocks)
        dismantle(module)

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library and library not in self._linking_libraries:  # the first counts references
            super().add_linking_library(library)

    def finalize(self) -> None:
        self._finalized = True

    def emit_if_large(self) -> None:
        """Begin to make an object file for a large part."""
        copies = self.copies()
        if sum(text.count("\n") for text in self.texts + copies) >= LARGE_PART:
            self.object_file = ObjectFile(self.codegen, self.texts, copies)

    def copies(self) -> list[str]:
        """Return the IR of the functions that go into this one's object file, each after all that call it."""
        texts = []
        for library in reversed(list(_postorder(self, set(), into_object_files=False))[:-1]):
            if not isinstance(library, Part):  # one of Numba's own functions
                texts.append(str(library._get_module_for_linking()))
            elif library.object_file is None:
                texts += [re.sub("(?m)^define ", "define linkonce_odr ", text, count=1) for text in library.texts]
        return texts


class Kernel(Part):
    """The library of a function that Python or a function pointer calls. It loads itself when it is finalised."""

    def __init__(self, codegen: Any, name: str, optimises_wrappers: bool = False) -> None:
        super().__init__(codegen, name)
        self._optimises_wrappers = optimises_wrappers  # this takes as long as compiling a small kernel
        self.objects: Sequence[bytes] = ()

    def add_ir_module(self, module: Any) -> None:
        """Begin the body's object file at once, so that LLVM works on it while Python lowers the wrappers."""
        super().add_ir_module(module)
        if self.object_file is None:
            self.object_file = ObjectFile(self.codegen, self.texts, self.copies())

    def finalize(self) -> None:
        files = [getattr(library, "object_file", None) for library in _postorder(self, set(), into_object_files=True)]
        files.append(ObjectFile(self.codegen, self.texts[1:], [], self._optimises_wrappers))
        self.load([file.content() for file in files if file])

    def load(self, objects: Sequence[bytes]) -> None:
        """Load object files into Numba's execution engine, which links them."""
        engine = self.codegen._engine
        for content in objects:
            engine._ee.add_object_file(llvm.ObjectFileRef.from_data(content))
        engine.finalize_object()
        self.objects, self._finalized = objects, True

    @property
    def has_dynamic_globals(self) -> bool:
        """Whether the code holds an address in this process, such as a large array's, and so cannot be cached."""
        return any(b"numba.dynamic.globals" in content for content in self.objects)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return self.codegen._engine.get_function_address(name)


def _postorder(library: Any, seen: set[Any], into_object_files: bool) -> Iterator[Any]:
    """Yield the libraries that one calls, each after its callees, and then that one itself."""
    if isinstance(library, Part) and (into_object_files or not seen or library.object_file is None):
        seen.add(library)
        for callee in library._linking_libraries:
            if callee not in seen:
                yield from _postorder(callee, seen, into_object_files)
    seen.add(library)
    yield library
