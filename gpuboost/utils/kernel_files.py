"""Where compiled kernels are kept, for either device.

The first choice is the folder that an environment variable names, or else `__pycache__` in the package, where every
user of an installation finds them. If that folder is read-only, it is still read, and new kernels go to the user's own.
"""

import functools
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpuboost.utils.files import write_atomically
from gpuboost.utils.logs import get_logger

PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class KernelFiles:
    """The cache of one device's kernels. `variable` is the environment variable that names its folder."""

    variable: str

    def folders(self) -> list[Path]:
        """Return the folders in which kernels are looked for. New ones go to the last, if it can be written."""
        first = Path(os.environ.get(self.variable) or PACKAGE / "__pycache__")
        own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpuboost")
        return [first] if is_writable(first) or not own.is_absolute() else [first, own]

    def find(self, name: str) -> Path | None:
        """Return the path of a kernel's file. If there is none, the caller must be about to compile it."""
        folders = self.folders()
        for folder in reversed(folders):
            if os.access(folder / name, os.R_OK):
                return folder / name
        if is_writable(folders[-1]):
            announce_compiling()
        return None

    def keep(self, name: str, content: bytes) -> Path | None:
        """Write a kernel's file and return its path, or None if there is no room for it."""
        path = self.folders()[-1] / name
        try:
            write_atomically(path, content)
        except OSError:
            return None
        return path


CPU_KERNELS, CUDA_KERNELS = KernelFiles("NUMBA_CACHE_DIR"), KernelFiles("GPUBOOST_CACHE_DIR")


def is_writable(folder: Path) -> bool:
    """Return whether files can be made in a folder, after making the folder if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@functools.cache
def announce_compiling() -> None:
    """Log, once in a process, why the first fit on a machine is slow."""
    get_logger().warning("gpuboost is compiling kernels for this machine; later runs reuse them.")
