"""Atomic file writes: neither a reader nor a crash ever meets half of a file."""

import os
import shutil
import tempfile
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> os.stat_result | None:
    """Write to a temporary file in the same folder, and then rename it to `path`.

    An existing file keeps its permissions, and a symbolic link is followed. It returns the status of the new file,
    which another process may have replaced already, or None for a pipe or a device.
    """
    if os.path.exists(path):
        with open(path, "ab") as file:  # a rename alone would override a read-only file
            if not os.path.isfile(path):  # a pipe or a device must not be replaced
                file.write(content)
                return None
    target = Path(path).resolve()
    target.parent.stat()  # so that an absent folder is reported by its own name
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".gpuboost-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        status = draft.stat()
        draft.replace(target)
    return status
