"""The passes that take a function from bytecode to machine code. They are those of Numba's that kernels need.

Left out are the passes for what kernels do not use: nested functions and comprehensions, generators, exceptions,
`with`, arithmetic on whole arrays, and anything that allocates.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import analysis, compiler, errors, interpreter, ir_utils, transforms, typed_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.rewrites import static_binop, static_getitem

from gpuboost.utils.compiler import inference, linking, lowering, machine_code, single_assignment, target
from gpuboost.utils.compiler.garbage import dismantle, without_collections

# These note which indices and exponents are constants.
REWRITES = static_getitem.RewriteConstGetitems, static_getitem.RewriteConstSetitems, static_binop.DetectStaticBinops


class Interpreter(interpreter.Interpreter):
    """Turns bytecode into Numba's IR. Of the clean-ups that follow, kernels need only that for `f(*arguments)`."""

    def post_process(self, peepholes: Any, function: Any) -> Any:
        return interpreter.peep_hole_list_to_tuple(function)


@register_pass(mutates_CFG=True, analysis_only=False)
class Translation(FunctionPass):
    """Makes Numba's IR in static single assignment form, without the branches that constants and types rule out."""

    _name = "gpuboost_translation"

    def __init__(self) -> None:
        pass

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir = Interpreter(state.func_id).interpret(state.bc)
        function.blocks = transforms.canonicalize_cfg(function.blocks)
        analysis.dead_branch_prune(function, state.args)
        for rewrite in (kind(state) for kind in REWRITES):
            for label, block in function.blocks.items():
                if rewrite.match(function, block, None, None):
                    function.blocks[label] = rewrite.apply()
        single_assignment.convert(function.blocks)
        function._definitions = ir_utils.build_definitions(function.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class Inference(FunctionPass):
    """Finds the type of each variable and call."""

    _name = "gpuboost_inference"

    def __init__(self) -> None:
        pass

    def run_pass(self, state: Any) -> bool:
        inferer = inference.Inferer(state.typingctx, state.func_ir)
        for index, (name, kind) in enumerate(zip(state.func_ir.arg_names, state.args, strict=True)):
            inferer.seed_argument(name, index, kind)
        if state.return_type is not None:
            inferer.seed_return(state.return_type)
        with state.typingctx.callstack.register(state.targetctx.target, inferer, state.func_id, state.args):
            inferer.build_constraint()
            inferer.propagate()
            state.typemap, state.return_type, state.calltypes = inferer.unify()
        dismantle(inferer)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    """Emits LLVM IR. With no reference counts to release, it needs no analysis of where variables die."""

    _name = "gpuboost_lowering"
    lowering_class = lowering.Lower

    def run_pass(self, state: Any) -> bool:
        state.func_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
        super().run_pass(state)
        dismantle(*[block.scope for block in state.func_ir.blocks.values()])
        return True


PASSES = Translation, Inference, Lowering, typed_passes.NoPythonBackend


class PartPipeline(compiler.CompilerBase):
    """Compiles a function into the library that it is given."""

    def __init__(self, typing_context: Any, target_context: Any, *arguments: Any) -> None:
        super().__init__(*_contexts(), *arguments)

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("nopython")
        for compiler_pass in PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class KernelPipeline(PartPipeline):
    """The `pipeline_class` for `numba.njit` and `numba.cfunc`."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        codegen, is_brief = self.state.targetctx.codegen(), hasattr(function, "is_brief")
        self.state.library = linking.Kernel(codegen, function.__qualname__, optimises_wrappers=is_brief)
        try:
            with without_collections():
                result = super().compile_extra(function)
                result.library._ensure_finalized()
        finally:
            machine_code.finish_all()
        return result


@functools.cache
def _contexts() -> tuple[inference.Context, target.Context]:
    target_context = target.Context()
    target_context.typing_context = inference.Context(_compile_part)
    return target_context.typing_context, target_context


def _compile_part(function: Callable[..., Any], arguments: tuple[Any, ...], is_inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", is_inlined
    part = linking.Part(_contexts()[1].codegen(), function.__qualname__)
    result = compiler.compile_extra(*_contexts(), function, arguments, None, flags, {}, part, PartPipeline)
    result.fndesc.typemap = result.fndesc.calltypes = None  # they would keep all of Numba's IR alive
    if isinstance(result.signature.return_type, types.Optional):
        raise errors.TypingError(f"{function.__name__} must return a value on every path, or on none.")
    if not is_inlined:
        part.emit_if_large()
    return result
