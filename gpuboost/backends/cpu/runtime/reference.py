"""Passes a named tuple of integers, flags and arrays to compiled code by reference.

Numba passes a tuple by value, so the arrays of a large one would become hundreds of arguments in each call, and a
kernel would unpack them all from Python objects. Here Python lays the fields out once, in a table of 64-bit words.
"""

import zlib
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

WORD = cgutils.intp_t
_types: dict[tuple[Any, ...], "ReferenceType"] = {}  # `numba.typeof` takes longer than a small fit's round


class Reference:
    """Stands for a named tuple in calls of compiled code, which reads the tuple's fields as attributes."""

    def __init__(self, target: Any) -> None:
        words: list[int] = []
        key = _lay_out(target, words)
        if key not in _types:
            _types[key] = ReferenceType(numba.typeof(target))
        self.target, self._words = target, np.array(words, np.int64)
        self.address, self._numba_type_ = self._words.ctypes.data, _types[key]


def _lay_out(value: Any, words: list[int]) -> Any:
    """Append a value's words, in the order of Numba's struct for it. Return what decides its Numba type."""
    if isinstance(value, tuple):
        return type(value), *[_lay_out(member, words) for member in value]
    if isinstance(value, np.ndarray):  # the first two words would name its owner, which `Reference` keeps alive
        words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable, flags.aligned
    words.append(int(value))
    return type(value)


def _count_words(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_count_words, kind))
    return 5 + 2 * kind.ndim if isinstance(kind, types.Array) else 1


class ReferenceType(types.Type):
    """The Numba type of a `Reference`."""

    def __init__(self, target: Any) -> None:
        self.target = target
        starts = np.cumsum([0, *map(_count_words, target)]).tolist()
        self.fields = dict(zip(target.fields, zip(starts, target, strict=False), strict=True))
        # Numba prints and hashes a type's name very often, so a digest stands for the fields' types.
        super().__init__(f"{target.instance_class.__name__}_{zlib.crc32(str(target).encode()):x}")


@register_model(ReferenceType)
class _Model(models.PrimitiveModel):
    """Tells Numba that a `Reference` is one pointer."""

    def __init__(self, manager: Any, reference: ReferenceType) -> None:
        super().__init__(manager, reference, WORD.as_pointer())


@unbox(ReferenceType)
def _unbox(reference: ReferenceType, value: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(value, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(context.builder.bitcast(pointer, WORD.as_pointer()))


@infer_getattr
class _Attributes(AttributeTemplate):
    """Gives each attribute of a `Reference` the type of that field of its target."""

    key = ReferenceType

    def generic_resolve(self, reference: ReferenceType, name: str) -> Any:
        return reference.fields[name][1] if name in reference.fields else None


@lower_getattr_generic(ReferenceType)
def _load_attribute(context: Any, builder: Any, reference: ReferenceType, words: Any, name: str) -> Any:
    start, kind = reference.fields[name]
    address = builder.gep(words, [WORD(start)], inbounds=True)
    if kind == types.boolean:
        return builder.trunc(builder.load(address), cgutils.bool_t)
    return builder.load(builder.bitcast(address, context.get_value_type(kind).as_pointer()))
