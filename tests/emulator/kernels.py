"""Loads kernels that g++ has compiled against `cuda.h`, and launches them."""

import ctypes
import threading
import weakref

import numpy as np

from tests.emulator.arrays import ndarray
from tests.emulator.machine import GPUS, Device, Launch, machine
from tests.emulator.streams import get_current_stream

_one_launch_at_a_time = threading.Lock()


class RawModule:
    def __init__(self, *, path):
        self.library = ctypes.CDLL(path)

    def get_function(self, name):
        formula = ctypes.c_char_p.in_dll(self.library, "formula_name").value.decode()
        return RawKernel(name, formula, getattr(self.library, f"launch_{name}"))


class RawKernel:
    """Stands in for `cupy.RawKernel`. It checks a launch's shape and arguments, and runs it or adds it to a graph."""

    def __init__(self, name, formula, function):
        self.name, self.formula, self.function, self.device = name, formula, function, Device().id
        self.max_dynamic_shared_size_bytes = 48 << 10

    def __call__(self, grid, block, args, *, shared_mem=0):
        (grid_x, grid_y), (n_threads,) = (*grid, 1)[:2], block
        assert self.device == Device().id
        assert (0 < grid_x < 2**31, 0 < grid_y < 2**16, n_threads in range(32, 1025, 32)) == (True,) * 3
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= GPUS[self.device]["block_shared"]
        values, sizes, allocations = [], [], []
        for argument in args:
            is_pointer = isinstance(argument, ndarray)
            if is_pointer:
                assert (argument.flags.c_contiguous, argument.device.id) == (True, self.device)
                allocations.append(weakref.ref(argument.allocation))  # a graph holds only addresses
            values.append(np.array(argument.data.ptr if is_pointer else 0 if argument is None else argument))
            sizes.append(-8 if is_pointer or argument is None else values[-1].nbytes)

        def run(in_graph):
            stream = get_current_stream()
            ticket = stream.enqueue()
            for allocation in allocations:
                assert allocation() is not None, f"a graph launches {self.name} on an array that has been freed"
                allocation().use(stream, ticket)
            shape, work = (ctypes.c_int * 4)(grid_x, grid_y, n_threads, shared_mem), (ctypes.c_int64 * 2)()
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with _one_launch_at_a_time:
                wrong = self.function(shape, addresses, (ctypes.c_int * (len(sizes) + 1))(*sizes, 0), work)
                n_blocks = grid_x * grid_y
                launch = Launch(self.name, self.formula, stream.ptr, n_blocks, n_blocks * n_threads, *work, in_graph)
                machine.launches.append(launch)
            assert wrong < 0, f"argument {wrong} of {self.name} has the wrong type"

        if (captured := get_current_stream().captured) is None:
            run(in_graph=False)
        else:
            captured.append(run)
