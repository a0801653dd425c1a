"""A strict stand-in for the part of CuPy that gpuboost uses.

Device arrays refuse to mix with host arrays or with another GPU's, start as garbage, and end at a page that cannot be
touched. During a graph capture, anything but a kernel launch is an error.
"""

import ctypes
import mmap
import threading
import weakref
from types import SimpleNamespace

import numpy as np

# A few multiprocessors are enough to share out work. The second GPU has a T4's shared memory.
GPUS = [
    {"capability": "90", "multiprocessors": 5, "threads": 2048, "shared": 228 << 10, "block_shared": 227 << 10},
    {"capability": "75", "multiprocessors": 3, "threads": 1024, "shared": 64 << 10, "block_shared": 64 << 10},
]
machine = SimpleNamespace(
    is_plugged_in=False, free_bytes=1 << 34, bytes_in_use=0, peak_bytes=0, bytes_read=0, launches=[]
)
_libc = ctypes.CDLL(None)
_one_launch_at_a_time = threading.Lock()


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


_current = _Current()


class Device:
    def __init__(self, number=None):
        self.id = _current.devices[-1] if number is None else number
        gpu = GPUS[self.id]
        self.compute_capability = gpu["capability"]
        self.mem_info = machine.free_bytes, machine.free_bytes
        self.attributes = {
            "MultiProcessorCount": gpu["multiprocessors"],
            "MaxThreadsPerMultiProcessor": gpu["threads"],
            "MaxSharedMemoryPerMultiprocessor": gpu["shared"],
            "MaxSharedMemoryPerBlockOptin": gpu["block_shared"],
        }

    def __enter__(self):
        _current.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _current.devices.pop()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.captured = id(self), None

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *_):
        _current.streams.pop()

    def synchronize(self):
        _refuse_in_capture()

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        return SimpleNamespace(launch=lambda: [launch() for launch in launches])


_default_stream = Stream()


def _get_current_stream():
    return _current.streams[-1] if _current.streams else _default_stream


def _refuse_in_capture():
    assert _get_current_stream().captured is None, "only kernel launches may be captured"


def _release(n_bytes):
    machine.bytes_in_use -= n_bytes


def empty(shape, dtype=float, order="C"):
    _refuse_in_capture()
    dtype = np.dtype(dtype)
    assert dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative, f"no GPU has {dtype}"  # noqa: PT018
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    usable = -(-n_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    pages[:usable] = 0xC7
    _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + usable), mmap.PAGESIZE, 0)
    machine.bytes_in_use += n_bytes
    machine.peak_bytes = max(machine.peak_bytes, machine.bytes_in_use)
    weakref.finalize(pages, _release, n_bytes)
    start = (usable - n_bytes) // 16 * 16
    return ndarray(pages[start : start + n_bytes].view(dtype).reshape(shape, order=order), Device().id)


def _new(values):
    if isinstance(values, tuple):
        return tuple(map(_new, values))
    values = np.asarray(values)
    array = empty(values.shape, values.dtype, "F" if np.isfortran(values) else "C")
    array._values[...] = values
    return array


def _inside(argument):
    _refuse_in_capture()
    if isinstance(argument, list | tuple):
        return type(argument)(map(_inside, argument))
    if isinstance(argument, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if not isinstance(argument, ndarray):
        return argument
    assert argument.device.id == Device().id, "the array is not on the current GPU"
    return argument._values


def _on_device(function):
    return lambda *args, **kwargs: _new(function(*_inside(args), **kwargs))


def _in_place(method):
    def apply(array, other):
        method(_inside(array), _inside(other))
        return array

    return apply


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, device):
        self._values, self.device = values, Device(device)
        self.data = SimpleNamespace(ptr=values.ctypes.data)
        self.__cuda_array_interface__ = values.__array_interface__
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(values, name))

    def _view(self, values):
        is_view = isinstance(values, np.ndarray) and np.may_share_memory(values, self._values)
        return ndarray(values, self.device.id) if is_view else _new(values)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __reduce__(self):
        return asarray, (self.get(),)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return self._view(self._values[_inside(index)])

    def __setitem__(self, index, value):
        _inside(self)[_inside(index)] = _inside(value)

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
        _inside(self).sort(axis=axis)

    def get(self):
        _refuse_in_capture()
        machine.bytes_read += self.nbytes
        return self._values.copy()

    def set(self, values):
        assert (type(values), values.shape, values.dtype) == (np.ndarray, self.shape, self.dtype)
        assert self.flags.forc
        _inside(self)[...] = values


def _cast(values, dtype, order="K"):
    """CuPy compiles its kernels to flush denormal float32 numbers to zero."""
    cast = values.astype(dtype, order=order)
    if {values.dtype, cast.dtype} == {np.dtype("f4"), np.dtype("f8")}:
        cast[np.abs(values) < np.finfo("f4").tiny] = 0
    return cast


ndarray.astype = _on_device(_cast)
for _name in ("min", "max", "sum", "all", "any", "argmax", "copy", "cumsum", "clip"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in ("eq", "ne", "gt", "ge", "lt", "le", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    for _form in (f"__{_name}__", f"__r{_name}__"):
        setattr(ndarray, _form, _on_device(getattr(np.ndarray, _form)))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(np.ndarray, f"__i{_name}__")))

FROM_NUMPY = [
    *("zeros", "ones", "full", "arange", "concatenate", "stack", "repeat", "take", "take_along_axis", "where"),
    *("flatnonzero", "unique", "searchsorted", "cumsum", "diff", "sort", "argsort"),
    *("rint", "ceil", "floor", "frexp", "minimum", "maximum", "isnan", "isfinite", "abs", "ones_like", "exp"),
]
globals().update({name: _on_device(getattr(np, name)) for name in FROM_NUMPY})


def bincount(values, weights=None, minlength=0):
    assert weights is not None or max(minlength, int(values.max())) <= 1 << 14, "CuPy copies the counts for each block"
    return _on_device(np.bincount)(values, weights, minlength=minlength)


def asarray(array):
    if not isinstance(array, ndarray):
        return _new(array)
    return array if array.device.id == Device().id else _new(array._values)


def ascontiguousarray(array, dtype=None):
    is_cast = dtype is not None and dtype != array.dtype
    return array._view(np.ascontiguousarray(_cast(_inside(array), dtype) if is_cast else _inside(array)))


def from_dlpack(owner):
    assert owner.__dlpack_device__() == (2, Device().id)
    return owner.__dlpack__(stream=_get_current_stream().ptr)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


class RawModule:
    def __init__(self, *, path):
        self.library = ctypes.CDLL(path)

    def get_function(self, name):
        return RawKernel(name, getattr(self.library, f"launch_{name}"))


class RawKernel:
    def __init__(self, name, function):
        self.name, self.function, self.device = name, function, Device().id
        self.max_dynamic_shared_size_bytes = 48 << 10

    def __call__(self, grid, block, args, *, shared_mem=0):
        (grid_x, grid_y), (n_threads,) = (*grid, 1)[:2], block
        assert self.device == Device().id
        assert (0 < grid_x < 2**31, 0 < grid_y < 2**16, n_threads in range(32, 1025, 32)) == (True,) * 3
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= GPUS[self.device]["block_shared"]
        values, sizes = [], []
        for argument in args:
            is_pointer = isinstance(argument, ndarray)
            if is_pointer:
                assert (argument.flags.c_contiguous, argument.device.id) == (True, self.device)
            values.append(np.array(argument.data.ptr if is_pointer else argument))
            sizes.append(-8 if is_pointer else values[-1].nbytes)

        def run():
            shape = (ctypes.c_int * 4)(grid_x, grid_y, n_threads, shared_mem)
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with _one_launch_at_a_time:
                machine.launches.append((self.name, _get_current_stream().ptr))
                wrong = self.function(shape, addresses, (ctypes.c_int * (len(sizes) + 1))(*sizes, 0))
            assert wrong < 0, f"argument {wrong} of {self.name} has the wrong type"

        if (captured := _get_current_stream().captured) is None:
            run()
        else:
            captured.append(run)


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=_get_current_stream,
    is_available=lambda: machine.is_plugged_in,
    runtime=SimpleNamespace(getDeviceCount=lambda: len(GPUS)),
)
