"""Device memory, pinned host memory, and the checks on copies between them."""

import ctypes
import math
import mmap
import weakref

import numpy as np

from tests.emulator import streams
from tests.emulator.machine import machine

GARBAGE = 0xC7
_libc = ctypes.CDLL(None)


class OutOfMemoryError(MemoryError):
    pass


class MemoryPool:
    """Stands in for CuPy's memory pool. Unlike the real one, it keeps nothing back from the driver."""

    def malloc(self, n_bytes):
        """Take bytes from the machine, and return a function that gives them back."""
        if n_bytes > machine.free_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {n_bytes:,} bytes")
        machine.bytes_in_use += n_bytes
        machine.peak_bytes = max(machine.peak_bytes, machine.bytes_in_use)
        return lambda: setattr(machine, "bytes_in_use", machine.bytes_in_use - n_bytes)

    def free_bytes(self):
        return 0


default_pool = MemoryPool()
_allocator = [default_pool.malloc]


def get_allocator():
    return _allocator[0]


def set_allocator(allocator):
    _allocator[0] = allocator


class Allocation:
    """A block of device memory that starts as garbage and ends at a page that cannot be touched.

    It knows the last use on each stream. Kernels may only be reading, so two of them never count as a race.
    """

    def __init__(self, n_bytes):
        release = get_allocator()(n_bytes)
        usable = math.ceil(n_bytes / mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
        pages[:usable] = GARBAGE
        _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + usable), mmap.PAGESIZE, 0)
        start = (usable - n_bytes) // 16 * 16
        self.bytes = pages[start : start + n_bytes]
        # A pool hands out memory that earlier work on the same stream may still be using.
        owner = streams.get_current_stream()
        self._uses = {owner.ptr: owner.clock.get(owner.ptr, 0)}
        self._last_upload = [(owner.ptr, 0)]
        weakref.finalize(self, _free, release, owner, self._last_upload)

    def use(self, stream, ticket):
        assert stream.follows(self._last_upload[0]), "an array is used while another stream may be copying into it"
        self._uses[stream.ptr] = ticket[1]

    def copy(self, stream, ticket, is_upload):
        is_ordered = all(map(stream.follows, list(self._uses.items())))
        assert is_ordered, "an array is copied while another stream may be using it"
        self.use(stream, ticket)
        if is_upload:
            self._last_upload[0] = ticket


def _free(release, owner, last_upload):
    release()
    if not owner.follows(last_upload[0]):
        machine.faults.append("device memory was freed while another stream may be copying into it")


_pinned = weakref.WeakValueDictionary()  # by address, the array that owns a block


def alloc_pinned_memory(n_bytes):
    streams.refuse_in_capture()
    owner = np.full(n_bytes, GARBAGE, np.uint8)
    _pinned[owner.ctypes.data] = owner
    return owner


def find_pinned(array):
    """Return the array that owns the pinned block in which `array` lies, or None if its memory is pageable."""
    blocks = (reference() for reference in _pinned.valuerefs())
    return next((block for block in blocks if block is not None and np.may_share_memory(block, array)), None)


def watch_upload(source, ticket):
    """Assert that an upload's pinned source stays alive and unchanged until the host has waited for the copy."""
    owner, sent = weakref.ref(find_pinned(source)), source.tobytes("A")
    start = source.ctypes.data - owner().ctypes.data

    def check():
        assert owner() is not None, "pinned memory was freed during a copy from it"
        assert owner()[start : start + len(sent)].tobytes() == sent, "pinned memory changed during a copy from it"

    streams.when_finished(ticket, check)


def deliver_later(target, values, ticket):
    """Fill a download's pinned target with garbage, and write the values only once the host has waited for the copy."""
    owner, arrived = weakref.ref(find_pinned(target)), np.frombuffer(values.tobytes(), np.uint8)
    start = target.ctypes.data - owner().ctypes.data
    owner()[start : start + len(arrived)] = GARBAGE

    def deliver():
        assert owner() is not None, "pinned memory was freed during a copy into it"
        owner()[start : start + len(arrived)] = arrived

    streams.when_finished(ticket, deliver)
