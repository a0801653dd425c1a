"""A child process for the GPU's half of the check.

After a fault in a kernel, CUDA fails every later call of that process, and a driver may crash or hang it. A new process
lets the remaining cases run, and the parent survives to print the report.
"""

import contextlib
import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

TIMEOUT_SECONDS = 300.0
EXIT_SECONDS = 10.0


class WorkerError(RuntimeError):
    """The child process crashed or hung."""


class Worker:
    """A child process that runs one function at a time. `submit` starts it if it is not running."""

    def __init__(self) -> None:
        self._process: Any = None
        self._is_busy = False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Start a call in the child process, without waiting for it."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            self._connection, other_end = context.Pipe()
            process = context.Process(target=_serve, args=[other_end], daemon=True)
            process.start()
            other_end.close()
            self._process = process
        self._is_busy = True
        with contextlib.suppress(ConnectionError):  # `result` reports it
            self._connection.send((function, arguments))

    def result(self) -> Any:
        """Wait for what the submitted function returns."""
        try:
            if self._connection.poll(TIMEOUT_SECONDS):
                value = self._connection.recv()
                self._is_busy = False
                return value
        except (EOFError, OSError):
            self._process.join(EXIT_SECONDS)
            code = self._process.exitcode
            ending = f"was killed by signal {-code}" if code and code < 0 else f"exited with status {code}"
            raise WorkerError(f"The GPU's process {ending}.") from None
        raise WorkerError(f"The GPU's process gave no answer in {TIMEOUT_SECONDS:g} s.")

    def stop(self) -> None:
        """End the process. An idle one exits by itself, and so frees its semaphores."""
        if self._process is not None:
            self._connection.close()
            self._process.join(0 if self._is_busy else EXIT_SECONDS)
            self._process.kill()
            self._process.join(EXIT_SECONDS)
            self._process = None


def _serve(connection: Connection) -> None:
    """Run the child's loop: receive a call, make it, and send back its result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            function, arguments = connection.recv()
            connection.send(function(*arguments))
