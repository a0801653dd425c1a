"""Writing a file so that a reader, or a crash, never meets half of it."""

import os
import shutil
import tempfile
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    if os.path.exists(path):
        with open(path, "ab") as file:  # a rename alone would override a read-only file
            if not os.path.isfile(path):  # a pipe or a device must not be replaced
                file.write(content)
                return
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
        draft.replace(target)
