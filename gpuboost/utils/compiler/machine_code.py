"""Optimises LLVM IR and emits an object file for it, on another thread, while Python lowers the next function.

llvmlite puts one lock around all of LLVM, since it cannot know which objects a call touches. LLVM itself lets threads
work at once if they share no context and no target machine. Each `ObjectFile` has its own, and so makes its two long
calls without that lock.
"""

import contextlib
import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi
from numba.core import config
from numba.core.llvm_bindings import create_pass_builder

_unfinished: set["ObjectFile"] = set()


class ObjectFile:
    """The machine code for some modules of LLVM IR, which is in the making until `content` returns.

    It defines the functions of the `exported` modules, and those of the `private` ones that these call.
    """

    def __init__(
        self, codegen: Any, exported: Sequence[str], private: Sequence[str], is_optimised: bool = True
    ) -> None:
        self._resources = contextlib.ExitStack()
        hold = self._resources.enter_context
        context = hold(llvm.create_context())
        self._module = hold(_link(context, exported, private))
        level = config.OPT if is_optimised else 0
        options = {"opt": level}
        codegen._customize_tm_options(options)
        self._machine = hold(llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options))

        def new_builder() -> Any:  # one serves only a single run
            return hold(create_pass_builder(self._machine, level, config.LOOP_VECTORIZE, config.SLP_VECTORIZE))

        # LLVM copies `inlined` functions before it has simplified them, and would then vectorise fewer loops.
        self._simplifications = []
        for function in self._module.functions:
            if level and not function.is_declaration and b"alwaysinline" in b" ".join(function.attributes):
                builder = new_builder()
                self._simplifications.append((hold(builder.getFunctionPassManager()), function, builder))
        self._builder = new_builder()
        self._passes = hold(self._builder.getModulePassManager())
        self._error, self._content = hold(ffi.OutputString()), b""
        self._thread = threading.Thread(target=self._emit, name="gpuboost-compiler", daemon=False)
        try:
            self._thread.start()
        except RuntimeError:  # there is no thread to be had
            self._emit()
        _unfinished.add(self)

    def _emit(self) -> None:
        library = ffi.lib
        for passes, function, builder in self._simplifications:
            library.LLVMPY_RunNewFunctionPassManager._cfn(passes, function, builder)
        library.LLVMPY_RunNewModulePassManager._cfn(self._passes, self._module, self._builder)
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(self._machine, self._module, 1, self._error)
        if buffer:
            self._content = ctypes.string_at(
                library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
            )
            library.LLVMPY_DisposeMemoryBuffer(buffer)

    def content(self) -> bytes:
        """Wait for the object file, and return it."""
        if self._thread.ident is not None:
            self._thread.join()
        _unfinished.discard(self)
        with self._resources:
            if not self._content:
                raise RuntimeError(f"LLVM cannot emit machine code: {self._error}")
        return self._content


def finish_all() -> None:
    """Wait for every object file that is in the making, so that no thread outlives the call that compiles."""
    for unfinished in list(_unfinished):
        unfinished.content()


def _link(context: Any, exported: Sequence[str], private: Sequence[str]) -> Any:
    """Parse and link modules. A private one must come after a module that calls it, or it is left out."""
    whole = llvm.parse_assembly(exported[0], context)
    for text in exported[1:]:
        whole.link_in(llvm.parse_assembly(text, context))
    for text in private:
        whole.link_in(llvm.parse_assembly(text, context))
    whole.verify()
    return whole
