"""Callbacks run in the client's process, where their files and their state are. The first worker calls them there."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpuboost.callbacks import Callback, Checkpoint, LearningRateSchedule, Progress
from gpuboost.dask.communicator import POLL_SECONDS, RETRY_SECONDS, DaskCommunicator, WorkerTask

WANTS_BOOSTER = "booster"

_mailboxes: dict[str, tuple["queue.SimpleQueue[Any]", "queue.SimpleQueue[Any]"]] = {}  # questions and answers, by fit


@dataclass(frozen=True)
class Remote:
    """Names one of the client's callbacks, and says which calls are worth the trip."""

    index: int
    sets_rates: bool
    interval: int


def stand_ins(callbacks: Sequence[Any]) -> list[Any]:
    """What to send the workers. A schedule has no state, so it goes itself."""

    def stand_in(index: int, callback: Any) -> Any:
        if type(callback) is LearningRateSchedule:
            return callback
        sets_rates = getattr(callback.learning_rate, "__func__", None) is not Callback.learning_rate
        return Remote(index, sets_rates, callback.interval if type(callback) is Checkpoint else 1)

    return [stand_in(*numbered) for numbered in enumerate(callbacks)]


def answer(question: tuple[Any, ...], callbacks: Sequence[Any], reply: Callable[[Any], Any]) -> Any:
    """On the client. `reply` sends an answer, and returns the worker's next message."""
    index, iteration, scores = question
    if scores is None:
        return [callbacks[index].learning_rate(iteration)]
    return [bool(callbacks[index].after_round(Progress(iteration, scores, lambda: reply(WANTS_BOOSTER))))]


def next_question(fit: str, reply: Any) -> Any:
    """A task on the first worker. Its `reply` is None if there has been no question yet."""
    task = WorkerTask()
    while fit not in _mailboxes:
        task.check_wanted()
        time.sleep(RETRY_SECONDS)
    questions, answers = _mailboxes[fit]
    if reply is not None:
        answers.put(reply)
    return _take(questions, task)


@contextlib.contextmanager
def relayed(callbacks: Sequence[Any], comm: DaskCommunicator) -> Iterator[list[Any]]:
    """A worker's callbacks, from `stand_ins`."""
    if comm.rank == 0:
        _mailboxes[comm.fit] = queue.SimpleQueue(), queue.SimpleQueue()
    try:
        yield [_Relay(callback, comm) if isinstance(callback, Remote) else callback for callback in callbacks]
    finally:
        if comm.rank == 0:
            del _mailboxes[comm.fit]


@dataclass(frozen=True)
class _Relay(Callback):
    remote: Remote
    comm: DaskCommunicator

    def learning_rate(self, iteration: int) -> float | None:
        return self._call(iteration, None) if self.remote.sets_rates else None

    def after_round(self, progress: Progress) -> bool:
        return (progress.iteration + 1) % self.remote.interval == 0 and self._call(progress.iteration, progress)

    def _call(self, iteration: int, progress: Progress | None) -> Any:
        reply: Any = None
        if self.comm.rank == 0:
            questions, answers = _mailboxes[self.comm.fit]
            questions.put((self.remote.index, iteration, progress and progress.scores))
            while (reply := _take(answers, self.comm.task)) == WANTS_BOOSTER:
                assert progress is not None
                questions.put(progress.booster())
        return self.comm.allgather(reply)[0][0]


def _take(box: "queue.SimpleQueue[Any]", task: WorkerTask) -> Any:
    while True:
        task.check_wanted()
        with contextlib.suppress(queue.Empty):
            return box.get(timeout=POLL_SECONDS)
