"""`int`, `min`, `max`, `in` and a number's `view`, for which Numba would compile a function for each type."""

import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, signature
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic, lower_builtin


def _extreme(beats: Any) -> Any:
    """Return the intrinsic that picks, from two or more numbers, the one that beats the others."""

    @intrinsic
    def extreme(context: Any, *numbers: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return do_minmax(context, builder, numbers, cgutils.unpack_tuple(builder, args[0]), beats)

        if len(numbers) < 2:
            return None
        return context.unify_types(*numbers)(types.StarArgTuple.from_types(numbers)), generate

    return extreme


@intrinsic
def _contains(context: Any, members: Any, value: Any) -> Any:
    """Return whether a tuple has a member that equals the value."""
    equals = context.resolve_value_type(operator.eq)
    comparisons = [equals.get_call_type(context, (member, value), {}) for member in members]

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        found = cgutils.false_bit
        for index, comparison in enumerate(comparisons):
            member = context.cast(builder, builder.extract_value(args[0], index), members[index], comparison.args[0])
            wanted = context.cast(builder, args[1], value, comparison.args[1])
            found = builder.or_(found, context.get_function(equals, comparison)(builder, (member, wanted)))
        return found

    return types.boolean(members, value), generate


REPLACEMENTS = {int: cast_int, min: _extreme(operator.lt), max: _extreme(operator.gt), operator.contains: _contains}


class View(AbstractTemplate):
    """Types `number.view(dtype)`, which reads a number's bits as another type of the same size."""

    key = "gpuboost.view"

    def generic(self, args: Any, kws: Any) -> Any:
        target = args[0].dtype
        return signature(target, *args, recvr=self.this) if target.bitwidth == self.this.bitwidth else None


@lower_builtin(View.key, types.Number, types.NumberClass)
def _view(context: Any, builder: Any, call: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(call.return_type))
