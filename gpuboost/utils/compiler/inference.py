"""Numba's type inference, with memoisation, and with the package's functions as values that can be called.

Inference applies a constraint for each statement, again and again, until no type changes. Here a constraint is applied
again only if one of its own variables has changed, and the type of each call is looked up once in a process.
"""

import functools
import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from numba import types
from numba.core import errors, typeinfer, typing, utils
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, builtin_registry
from numba.extending import models, register_model

from gpuboost.utils.compiler.builtins import REPLACEMENTS, View

# Given a function, the types of its arguments and whether it is inlined, this returns Numba's `CompileResult`.
type CompilePart = Callable[[Callable[..., Any], tuple[Any, ...], bool], Any]

CONSTANTS = int, float, type, FunctionType, BuiltinFunctionType, ModuleType, _Intrinsic  # their types are memoised
ARITHMETIC = {*utils.BINOPS_TO_OPERATORS.values(), *utils.INPLACE_BINOPS_TO_OPERATORS.values()}


class Memoised(types.Function):
    """The type of a function, which remembers its signature for each tuple of argument types."""

    def __init__(self, templates: tuple[type, ...]) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if self.typing_key in ARITHMETIC and all(isinstance(kind, types.Number) for kind in args):
            args = tuple(map(types.unliteral, args))  # or else each constant would be looked up anew
        key = tuple(args), tuple(dict(kws).items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, args, kws)
        return self._signatures[key]


register_model(Memoised)(models.OpaqueModel)


class Context(typing.Context):
    """A view of Numba's typing context for the CPU, which shares all that is registered there."""

    def __init__(self, compile_part: CompilePart) -> None:
        cpu_target.typing_context.refresh()
        self.__dict__.update(vars(cpu_target.typing_context))
        self._compile_part = compile_part
        self.resolve_getattr = functools.cache(self._type_of_attribute)
        self._memoised = functools.cache(self._memoise)
        self._type_of_constant = functools.lru_cache(None, typed=True)(self._find_type_of_constant)

    def refresh(self) -> None:
        """Take in new intrinsics and overloads. Numba would also import all of its own modules again."""
        self.install_registry(builtin_registry)

    def resolve_value_type(self, value: Any) -> Any:
        if isinstance(value, CONSTANTS):
            return self._type_of_constant(value)
        return self._memoised(super().resolve_value_type(value))

    def _find_type_of_constant(self, value: Any) -> Any:
        if inspect.isroutine(value) or value is int:
            value = REPLACEMENTS.get(value, value)
            if hasattr(value, "is_inlined"):
                return Memoised((self._template(value, lambda *_: value, value.is_inlined),))
            if known := self._lookup_global(value):
                return self._memoised(known)
        return self._memoised(super().resolve_value_type(value))

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        kind = self._memoised(function if isinstance(function, types.Type) else self._lookup_global(function))
        if isinstance(kind, Memoised):
            return kind.get_call_type(self, args, kws)
        return super().resolve_function_type(function, args, kws)

    def _type_of_attribute(self, owner: Any, name: str) -> Any:
        if name == "view" and isinstance(owner, (types.Integer, types.Float)):
            return types.BoundFunction(View, types.unliteral(owner))
        return super().resolve_getattr(owner, name)

    def _memoise(self, kind: Any) -> Any:
        """Memoise a function's type, and make inlined parts of the package's own `overload`s of that function."""
        if type(kind) is not types.Function:
            return kind
        templates = list(kind.templates)
        for index, template in enumerate(templates):
            choose = getattr(template, "_overload_func", None)
            if choose and str(choose.__module__).startswith("gpuboost."):
                templates[index] = self._template(kind.typing_key, choose, is_inlined=True)
        return Memoised(tuple(templates))

    def _template(self, called: Any, choose: Callable[..., Any], is_inlined: bool) -> type:
        """Return a template that types a call by compiling the function that `choose(*argument_types)` returns."""

        @functools.cache
        def part_for(arguments: tuple[Any, ...]) -> Any:
            function = choose(*arguments)
            if function and (widened := _widen(function, arguments)) != arguments:
                return part_for(widened)
            return function and self._compile_part(function, arguments, is_inlined)

        class Template(AbstractTemplate):
            key = called
            metadata = {"target": "generic"}  # noqa: RUF012

            def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
                part = None if kws else part_for(tuple(args))
                return part and part.signature

            def get_impl_key(self, signature: Any) -> Any:
                return part_for(signature.args)

        return Template


def _widen(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Pass a narrow integer as 64 bits to a parameter that is annotated `int`, so that one part serves every width."""
    annotations = inspect.get_annotations(function)
    return tuple(
        types.int64 if isinstance(kind, types.Integer) and kind.bitwidth < 64 and annotations.get(name) is int else kind
        for name, kind in zip(function.__code__.co_varnames, arguments, strict=False)
    )


class _Variables(typeinfer.TypeVarMap):
    """A function's type variables by name. `used` lists those that were asked for."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.used: list[Any] = []

    def __getitem__(self, name: str) -> Any:
        variable = self.get(name)
        if variable is None:
            variable = self.setdefault(name, typeinfer.TypeVar(self.context, name))
        self.used.append(variable)
        return variable


class Inferer(typeinfer.TypeInferer):
    """Infers the types in one function."""

    def __init__(self, context: Context, function: Any) -> None:
        super().__init__(context, function, errors.WarningsFixer(errors.NumbaWarning))
        self.typevars = _Variables(context)

    def propagate(self, raise_errors: bool = True) -> None:
        """Apply the constraints until no type changes. An error counts only if it is still there at the end."""
        constraints = self.constraints.constraints
        left_behind: dict[int, list[tuple[Any, Any]]] = {}  # each constraint's variables, with their types after it
        failures: dict[int, Exception] = {}
        is_settled = False
        while not is_settled:
            is_settled = True
            for index, constraint in enumerate(constraints):
                if index in left_behind and all(variable.type is kind for variable, kind in left_behind[index]):
                    continue
                is_settled, self.typevars.used = False, []
                failures.pop(index, None)
                try:
                    constraint(self)
                except errors.TypingError as error:
                    failures[index] = error
                left_behind[index] = [(variable, variable.type) for variable in self.typevars.used]
        if failures:
            raise failures[min(failures)]
