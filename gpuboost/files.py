"""Writing a file so that a reader, or a crash, never meets half of it."""

import os
import shutil
import tempfile
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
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
