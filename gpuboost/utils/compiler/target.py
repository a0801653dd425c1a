"""Numba's target context for the CPU, with memoisation. It finds the code that implements each typed operation."""

import functools
from collections.abc import Callable
from typing import Any

from numba.core import cpu, imputils
from numba.core.registry import cpu_target


class Context(cpu.CPUContext):
    """A view of Numba's target context for the CPU, which shares all that is registered there."""

    def __init__(self) -> None:
        shared = cpu_target.target_context
        shared.refresh()
        self.__dict__.update(vars(shared))
        self.get_arg_packer = _by_tuple(functools.cache(shared.get_arg_packer))
        self.get_value_type = functools.cache(shared.get_value_type)
        self.get_getattr = functools.cache(super().get_getattr)
        self.make_array = functools.cache(shared.make_array)
        self._implementations: dict[Any, Any] = {}

    def refresh(self) -> None:
        """Take in new intrinsics. Numba would also import all of its own modules again."""
        self.install_registry(imputils.builtin_registry)

    def get_function(self, function: Any, signature: Any) -> Callable[..., Any]:
        key = function, signature
        if key not in self._implementations:
            self._implementations[key] = cpu_target.target_context.get_function(function, signature)
        return functools.partial(self._call, self._implementations[key])

    def _call(self, implementation: Any, builder: Any, values: Any, loc: Any = None) -> Any:
        self.add_linking_libs(getattr(implementation, "libs", ()))
        return implementation._imp(self, builder, implementation._sig, values, loc=loc)


def _by_tuple(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda items: function(tuple(items))
