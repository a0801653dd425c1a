"""The emulated machine: its GPUs, and counts of what a program has asked of them."""

import threading
from typing import NamedTuple

# A few multiprocessors are enough to share out work. The second GPU has a T4's shared memory.
GPUS = [
    {"capability": "90", "multiprocessors": 5, "threads": 2048, "shared": 228 << 10, "block_shared": 227 << 10},
    {"capability": "75", "multiprocessors": 3, "threads": 1024, "shared": 64 << 10, "block_shared": 64 << 10},
]


class Launch(NamedTuple):
    """One run of a kernel. Work is counted in the basic blocks of the compiled code that threads execute."""

    kernel: str
    formula: str  # what the kernel `each` calls; otherwise empty
    stream: int
    n_blocks: int
    n_threads: int
    most_work: int  # of any one thread
    total_work: int
    in_graph: bool

    @property
    def label(self):
        return self.formula or self.kernel


class Machine:
    """The emulated machine's memory, and the counts that tests make assertions about.

    Attributes
    ----------
    launches : list of Launch
    waits : int
        How often the host stood still until the GPU had caught up.
    bytes_read, bytes_sent : int
        Copied from and to the GPU.
    pageable_bytes_sent : int
        The part of `bytes_sent` that came from memory that is not pinned.
    faults : list of str
        Misuses that showed where no exception can be raised. The `cuda` fixture fails a test that leaves any.
    """

    def __init__(self):
        self.is_plugged_in = False
        self.total_bytes, self.bytes_in_use = 1 << 34, 0
        self.faults = []
        self.reset_counts()

    def reset_counts(self):
        self.launches = []
        self.waits = self.bytes_read = self.bytes_sent = self.pageable_bytes_sent = 0
        self.peak_bytes = self.bytes_in_use

    @property
    def free_bytes(self):
        return self.total_bytes - self.bytes_in_use

    @free_bytes.setter
    def free_bytes(self, n_bytes):
        self.total_bytes = self.bytes_in_use + n_bytes

    def most_thread_work(self):
        """Return, by kernel or formula, the most work that one thread did in any launch."""
        most = {}
        for launch in self.launches:
            most[launch.label] = max(most.get(launch.label, 0), launch.most_work)
        return most


machine = Machine()


class _CurrentDevices(threading.local):
    def __init__(self):
        self.stack = [0]


_current = _CurrentDevices()


class Device:
    """Stands in for `cupy.cuda.Device`."""

    def __init__(self, number=None):
        self.id = _current.stack[-1] if number is None else number
        self.compute_capability = GPUS[self.id]["capability"]

    @property
    def mem_info(self):
        return machine.free_bytes, machine.total_bytes

    @property
    def attributes(self):
        gpu = GPUS[self.id]
        return {
            "MultiProcessorCount": gpu["multiprocessors"],
            "MaxThreadsPerMultiProcessor": gpu["threads"],
            "MaxSharedMemoryPerMultiprocessor": gpu["shared"],
            "MaxSharedMemoryPerBlockOptin": gpu["block_shared"],
        }

    def __enter__(self):
        _current.stack.append(self.id)
        return self

    def __exit__(self, *_):
        _current.stack.pop()
