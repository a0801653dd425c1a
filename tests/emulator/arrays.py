"""Device arrays: NumPy's arithmetic under CuPy's rules.

They refuse to mix with host arrays or with another GPU's. As in CuPy's own kernels, arithmetic and conversions read and
write denormal float32 numbers as 0, while moving values keeps their bits.
"""

from types import SimpleNamespace

import numpy as np

from tests.emulator import memory
from tests.emulator.machine import Device, machine
from tests.emulator.streams import get_current_stream, refuse_in_capture, when_finished

SMALLEST_NORMAL = np.finfo(np.float32).tiny


def empty(shape, dtype=float, order="C"):
    refuse_in_capture()
    dtype = np.dtype(dtype)
    assert dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative, f"no GPU has {dtype}"  # noqa: PT018
    allocation = memory.Allocation(int(np.prod(shape)) * dtype.itemsize)
    return ndarray(allocation.bytes.view(dtype).reshape(shape, order=order), allocation, Device().id)


def new(values):
    """A device array with a copy of NumPy's values, as the result of work on the current stream."""
    if isinstance(values, tuple):
        return tuple(map(new, values))
    values = np.asarray(values)
    array = empty(values.shape, values.dtype, "F" if np.isfortran(values) else "C")
    inside(array)[...] = values
    return array


def inside(argument):
    """The NumPy arrays under an argument of work on the current stream."""
    refuse_in_capture()
    if isinstance(argument, list | tuple):
        return type(argument)(map(inside, argument))
    if isinstance(argument, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if not isinstance(argument, ndarray):
        return argument
    assert argument.device.id == Device().id, "the array is not on the current GPU"
    stream = get_current_stream()
    argument.allocation.use(stream, stream.enqueue())
    return argument._values


def wait(times=1):
    """CuPy reads a number back, usually to size a result."""
    for _ in range(times):
        get_current_stream().enqueue()
        get_current_stream().synchronize()


def flush_denormals(values):
    if isinstance(values, list | tuple):
        return type(values)(map(flush_denormals, values))
    if getattr(values, "dtype", None) != np.float32:
        return values
    is_denormal = (np.abs(values) < SMALLEST_NORMAL) & (values != 0)
    if not is_denormal.any():
        return values
    flushed = np.array(values, order="K")
    flushed[is_denormal] *= 0
    return flushed


def convert(values, dtype, order="K"):
    if values.dtype == dtype:
        return values.astype(dtype, order=order)
    return flush_denormals(flush_denormals(values).astype(dtype, order=order))


def moving(function, waits=0):
    """A NumPy function that only moves values about, for device arrays."""

    def apply(*args, **kwargs):
        result = new(function(*inside(args), **kwargs))
        wait(waits)
        return result

    return apply


def computing(function, waits=0):
    """A NumPy function that computes with values or compares them, for device arrays."""
    return moving(lambda *args, **kwargs: flush_denormals(function(*flush_denormals(args), **kwargs)), waits)


def _in_place(method):
    def apply(array, other):
        values = inside(array)
        values[...] = flush_denormals(values)
        method(values, flush_denormals(inside(other)))
        values[...] = flush_denormals(values)
        return array

    return apply


def _count_masks(index):
    parts = index if isinstance(index, tuple) else (index,)
    return sum(isinstance(part, ndarray) and part.dtype == bool for part in parts)


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, allocation, device):
        self._values, self.allocation, self.device = values, allocation, Device(device)
        self.data = SimpleNamespace(ptr=values.ctypes.data)
        self.__cuda_array_interface__ = values.__array_interface__
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(values, name))

    def _view(self, values):
        if isinstance(values, np.ndarray) and np.may_share_memory(values, self._values):
            return ndarray(values, self.allocation, self.device.id)
        stream = get_current_stream()
        self.allocation.use(stream, stream.enqueue())
        return new(values)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __reduce__(self):
        return asarray, (self.get(),)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        wait(_count_masks(index))
        return self._view(self._values[inside(index)])

    def __setitem__(self, index, value):
        wait(_count_masks(index))
        values = inside(value)
        inside(self)[inside(index)] = convert(values, self.dtype) if isinstance(value, ndarray) else values

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    @property
    def T(self):
        return self._view(self._values.T)

    def view(self, dtype):
        return self._view(self._values.view(dtype))

    def reshape(self, *shape):
        return self._view(self._values.reshape(*shape))

    def transpose(self, *axes):
        return self._view(self._values.transpose(*axes))

    def sort(self, axis=-1):
        assert self.flags.c_contiguous
        inside(self)[...] = sort(self._values, axis)

    def get(self, *, out=None, blocking=True):
        refuse_in_capture()
        stream = get_current_stream()
        ticket = stream.enqueue()
        self.allocation.copy(stream, ticket, is_upload=False)
        machine.bytes_read += self.nbytes
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (type(out), out.shape, out.dtype, out.flags.c_contiguous) == (np.ndarray, self.shape, self.dtype, True)
        if blocking or memory.find_pinned(out) is None:  # a copy into pageable memory always waits
            out[...] = self._values
            stream.synchronize()
        else:
            memory.deliver_later(out, self._values, ticket)
        return out

    def set(self, values, stream=None):
        refuse_in_capture()
        assert (type(values), values.shape, values.dtype) == (np.ndarray, self.shape, self.dtype)
        assert self.flags.forc
        stream = stream or get_current_stream()
        source = np.asarray(values, order="C" if self.flags.c_contiguous else "F")
        is_pinned = memory.find_pinned(source) is not None
        if not is_pinned:  # the driver may wait for the stream before it stages pageable memory
            stream.synchronize()
            machine.pageable_bytes_sent += self.nbytes
        ticket = stream.enqueue()
        self.allocation.copy(stream, ticket, is_upload=True)
        machine.bytes_sent += self.nbytes
        self._values[...] = source
        if is_pinned:
            memory.watch_upload(source, ticket)


def sort(values, axis=-1):
    """CuPy sorts a 1-D array by its bits (a radix sort), which may put a NaN with a sign bit first."""
    ordered = np.sort(values, axis=axis)
    if values.ndim == 1 and values.dtype.kind == "f" and (n_first := (np.isnan(values) & np.signbit(values)).sum()):
        return np.roll(ordered, n_first, axis=axis)
    return ordered


def asarray(array):
    """A pageable array goes through a pinned copy that CuPy keeps, so the host does not wait."""
    if isinstance(array, ndarray):
        return array if array.device.id == Device().id else new(array._values)
    values = np.asarray(array)
    result = new(values)
    machine.bytes_sent += values.nbytes
    if values.size and values.flags.forc and memory.find_pinned(values) is not None:
        ticket = get_current_stream().enqueue()
        memory.watch_upload(values, ticket)
        when_finished(ticket, lambda: values)  # CuPy keeps it alive until then
    return result


ndarray.astype = moving(convert)
ndarray.copy = moving(np.ndarray.copy)
for _name in ("min", "max", "sum", "all", "any", "argmax", "cumsum", "clip"):
    setattr(ndarray, _name, computing(getattr(np.ndarray, _name)))
for _name in ("eq", "ne", "gt", "ge", "lt", "le", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", computing(getattr(np.ndarray, f"__{_name}__")))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    for _form in (f"__{_name}__", f"__r{_name}__"):
        setattr(ndarray, _form, computing(getattr(np.ndarray, _form)))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(np.ndarray, f"__i{_name}__")))
