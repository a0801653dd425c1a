"""The passes that take a function from bytecode to machine code. They are those of Numba's that kernels need.

Left out are the passes for what kernels do not use: nested functions and comprehensions, generators, exceptions,
`with`, arithmetic on whole arrays, and anything that allocates.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from numba import types
from numba.core import analysis, compiler, errors, ir_utils, ssa, transforms, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.rewrites import static_binop, static_getitem

from gpuboost.utils.compiler import inference, linking, lowering, machine_code

# These note which indices and exponents are constants.
REWRITES = static_getitem.RewriteConstGetitems, static_getitem.RewriteConstSetitems, static_binop.DetectStaticBinops


@register_pass(mutates_CFG=True, analysis_only=False)
class Simplify(FunctionPass):
    """Prunes the branches that constants and types decide, and puts the rest in static single assignment form."""

    _name = "gpuboost_simplify"

    def __init__(self) -> None:
        pass

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        function.blocks = transforms.canonicalize_cfg(function.blocks)
        analysis.dead_branch_prune(function, state.args)
        for rewrite in (kind(state) for kind in REWRITES):
            for label, block in function.blocks.items():
                if rewrite.match(function, block, None, None):
                    function.blocks[label] = rewrite.apply()
        state.func_ir = ssa.reconstruct_ssa(function)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    """Emits LLVM IR. With no reference counts to release, it needs no analysis of where variables die."""

    _name = "gpuboost_lowering"
    lowering_class = lowering.Lower

    def run_pass(self, state: Any) -> bool:
        state.func_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
        return super().run_pass(state)


PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    Simplify,
    typed_passes.NopythonTypeInference,
    Lowering,
    typed_passes.NoPythonBackend,
)


class PartPipeline(compiler.CompilerBase):
    """Compiles a function into the library that it is given."""

    def define_pipelines(self) -> list[PassManager]:
        self.state.typingctx = self.state.targetctx.typing_context = _typing_context()
        manager = PassManager("nopython")
        for compiler_pass in PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class KernelPipeline(PartPipeline):
    """The `pipeline_class` for `numba.njit` and `numba.cfunc`."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = linking.Kernel(self.state.targetctx.codegen(), function.__qualname__)
        try:
            with _without_collections():
                result = super().compile_extra(function)
                result.library._ensure_finalized()
        finally:
            machine_code.finish_all()
        return result


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector. The compiler's objects stay alive, so it would only walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this moves them to the oldest generation, which is seldom walked
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@functools.cache
def _typing_context() -> inference.Context:
    return inference.Context(_compile_part)


def _compile_part(function: Callable[..., Any], arguments: tuple[Any, ...], is_inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", is_inlined
    target = cpu_target.target_context
    part = linking.Part(target.codegen(), function.__qualname__)
    result = compiler.compile_extra(_typing_context(), target, function, arguments, None, flags, {}, part, PartPipeline)
    if isinstance(result.signature.return_type, types.Optional):
        raise errors.TypingError(f"{function.__name__} must return a value on every path, or on none.")
    if not is_inlined:
        part.emit_if_large()
    return result
