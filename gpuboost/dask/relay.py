"""Runs callbacks in the client's process, where their files and their state are.

The worker of rank 0 makes remote procedure calls. It puts a *question* in a mailbox and waits. The client fetches it
with a small task, `next_question`, runs the callback, and sends the answer with its next such task. Rank 0 then
broadcasts the answer to the other workers.
"""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpuboost.callbacks import Callback, Checkpoint, LearningRateSchedule, Progress
from gpuboost.dask.communicator import POLL_SECONDS, RETRY_SECONDS, DaskCommunicator, WorkerTask
from gpuboost.model.checkpoint import CheckpointLogs

_mailboxes: dict[str, tuple["queue.SimpleQueue[Any]", "queue.SimpleQueue[Any]"]] = {}  # questions and answers, by fit


@dataclass(frozen=True)
class WantsBooster:
    """The client's request for the model so far, without its rounds before `since`."""

    since: int = 0


@dataclass(frozen=True)
class Remote:
    """A reference to one of the client's callbacks, which also says which calls are worth a round trip."""

    index: int
    sets_rates: bool
    interval: int


def stand_ins(callbacks: Sequence[Any]) -> list[Any]:
    """Return what the workers get in place of the callbacks: a `Remote` for each, but a stateless schedule itself."""

    def stand_in(index: int, callback: Any) -> Any:
        if type(callback) is LearningRateSchedule:
            return callback
        sets_rates = getattr(callback.learning_rate, "__func__", None) is not Callback.learning_rate
        return Remote(index, sets_rates, callback.interval if type(callback) is Checkpoint else 1)

    return [stand_in(*numbered) for numbered in enumerate(callbacks)]


def answer(
    question: tuple[Any, ...], callbacks: Sequence[Any], reply: Callable[[Any], Any], logs: CheckpointLogs
) -> Any:
    """Run the callback that a question names, on the client, and return its result in a list of one.

    A question is (callback's index, iteration, scores); without scores it asks for the learning rate. `reply` sends a
    message to rank 0 and returns its next one, and is used here to fetch the booster on demand.
    """
    index, iteration, scores = question
    if scores is None:
        return [callbacks[index].learning_rate(iteration)]
    progress = Progress(iteration, scores, lambda: reply(WantsBooster()), logs.save)
    return [bool(callbacks[index].after_round(progress))]


def next_question(fit: str, reply: Any) -> Any:
    """Deliver the client's reply, if there is one yet, and return the next question. This is a task on rank 0."""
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
    """Yield the callbacks for a worker's fit, made from the result of `stand_ins`."""
    if comm.rank == 0:
        _mailboxes[comm.fit] = queue.SimpleQueue(), queue.SimpleQueue()
    try:
        yield [_Relay(callback, comm) if isinstance(callback, Remote) else callback for callback in callbacks]
    finally:
        if comm.rank == 0:
            del _mailboxes[comm.fit]


@dataclass(frozen=True)
class _Relay(Callback):
    """A callback that forwards its calls to the client."""

    remote: Remote
    comm: DaskCommunicator

    def learning_rate(self, iteration: int) -> float | None:
        return self._call(iteration, None) if self.remote.sets_rates else None

    def after_round(self, progress: Progress) -> bool:
        return (progress.iteration + 1) % self.remote.interval == 0 and self._call(progress.iteration, progress)

    def _call(self, iteration: int, progress: Progress | None) -> Any:
        """Have rank 0 ask the client, and return the answer on every worker. Collective."""
        reply: Any = None
        if self.comm.rank == 0:
            questions, answers = _mailboxes[self.comm.fit]
            questions.put((self.remote.index, iteration, progress and progress.scores))
            while isinstance(reply := _take(answers, self.comm.task), WantsBooster):
                assert progress is not None
                assert progress._snapshot is not None
                questions.put(progress._snapshot(since=reply.since))
        (result,) = self.comm.allgather(reply)[0]  # a broadcast from rank 0
        return result


def _take(box: "queue.SimpleQueue[Any]", task: WorkerTask) -> Any:
    while True:
        task.check_wanted()
        with contextlib.suppress(queue.Empty):
            return box.get(timeout=POLL_SECONDS)
