"""Compiles on another thread, so that no request waits for the compiler.

A compiler that is cut off leaves its locks held, or crashes as its libraries are unloaded. So a fork waits for it to
finish, and an exit stops it between two of its passes.
"""

import atexit
import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from gpuboost.utils.logs import get_logger

_compiling = threading.RLock()
_is_exiting = threading.Event()


class Task:
    """Work that needs doing once in a process: either on a thread of its own, or at once."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self.is_done = False
        self._started_in: int | None = None  # a process ID, since a forked child does not have its parent's threads

    @property
    def is_pending(self) -> bool:
        """Whether the work was started and is not done."""
        return self._started_in is not None and not self.is_done

    def start(self) -> None:
        """Begin the work on another thread, unless that has been done."""
        if self.is_done or self._started_in == os.getpid():
            return
        self._started_in = os.getpid()
        with contextlib.suppress(RuntimeError):  # there is no thread to be had, so the slower code stays in use
            _add_hooks()
            threading.Thread(target=self._run_quietly, name="gpuboost-compiler", daemon=True).start()

    def run(self) -> None:
        """Do the work now, or wait for the thread that is doing it."""
        with _compiling:
            if not self.is_done:
                self._work()
                self.is_done = True

    def _run_quietly(self) -> None:
        try:
            with _compiling:
                if not _is_exiting.is_set():
                    with _stopping_at_exit():
                        self.run()
        except Exception:
            get_logger().exception("gpuboost could not compile, so small requests stay slower.")


@contextlib.contextmanager
def _stopping_at_exit() -> Iterator[None]:
    """Within the context, end this thread at the compiler's next pass once the process is exiting."""
    import numba.core.event

    this_thread = threading.current_thread()

    class Stopper(numba.core.event.Listener):
        def on_start(self, started: Any) -> None:
            if _is_exiting.is_set() and threading.current_thread() is this_thread:
                raise SystemExit

        def on_end(self, ended: Any) -> None:
            pass

    with numba.core.event.install_listener("numba:run_pass", Stopper()):
        yield


@functools.cache
def _add_hooks() -> None:
    """Make `fork` and the end of the process wait until the compiler is at a safe point."""
    # Numba imports these, and they add hooks of their own to `fork`. Hooks run from the last added to the first, and
    # ours must not wait while theirs hold locks that the compiler needs.
    for name in "logging", "concurrent.futures.thread":
        importlib.import_module(name)
    if hasattr(os, "register_at_fork"):
        release = _compiling.release
        os.register_at_fork(before=_compiling.acquire, after_in_parent=release, after_in_child=release)
    atexit.register(_stop_compiling)


def _stop_compiling() -> None:
    _is_exiting.set()
    with _compiling:
        pass
