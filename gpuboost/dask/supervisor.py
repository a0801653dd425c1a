"""Runs tasks on given workers, and notices when one of those dies or freezes."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import dask
from distributed import Client, Future

from gpuboost.dask.communicator import WorkerLostError

SILENT_SECONDS = 30
LOOK_SECONDS = 0.5
RESTART_SECONDS = 10
RESUME = "If a Checkpoint callback saved the model, fit again with that file as init_model."

type Outcome = concurrent.futures.Future[Any]  # a task's result, once it has reached the client


class Supervisor:
    """Starts tasks and waits for them while it watches the workers' heartbeats. Leaving its context cancels them."""

    def __init__(self, client: Client, addresses: Sequence[str]) -> None:
        self.client: Any = client
        self.addresses = addresses
        self.patience = dask.utils.parse_timedelta(dask.config.get("gpuboost.worker-timeout", SILENT_SECONDS))
        self._tasks: dict[Outcome, Future] = {}
        self._beats: dict[str, float] = {}
        # Counted in calls of `look` and not by the clock, so that a pause of the client is not blamed on a worker.
        self._silences = dict.fromkeys(addresses, 0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        # Not the outcomes: the client fetches many results in one request, and cancelling that would break the client.
        if unfinished := [task for task in self._tasks.values() if not task.done()]:
            self.client.cancel(unfinished)
        self._tasks.clear()

    def start(self, address: str, function: Callable[..., Any], *arguments: Any) -> Outcome:
        """Submit a task to one worker, without retries, and return the future of its result."""
        task = self.client.submit(function, *arguments, workers=[address], pure=False, retries=0)

        async def fetch() -> Any:
            return await task

        outcome = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
        self._tasks = {other: future for other, future in self._tasks.items() if not other.done()} | {outcome: task}
        return outcome

    def wait(self, outcomes: Collection[Outcome], seconds: float = float("inf")) -> set[Outcome]:
        """Wait until any outcome is done or the time is up, and return those that are done. Raise any task's error."""
        while not (done := concurrent.futures.wait(outcomes, LOOK_SECONDS, "FIRST_COMPLETED").done) and seconds > 0:
            self.look()
            seconds -= LOOK_SECONDS
        for outcome in done:
            if outcome.cancelled() or outcome.exception():
                self.look()  # Dask has its own errors for the tasks of a dead worker
                if outcome.cancelled():
                    raise WorkerLostError(f"The cluster cancelled the fit, or lost rows that it needs. {RESUME}")
                outcome.result()
        return done

    def look(self) -> None:
        """Raise `WorkerLostError` if a worker has left, or has sent no heartbeat for too long. Restart a frozen one."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        for address in self.addresses:
            if address not in workers:
                raise WorkerLostError(f"The worker {address} died or left during the fit. {RESUME}")
            beat, earlier = workers[address]["last_seen"], self._beats.get(address)
            self._beats[address] = beat
            self._silences[address] = self._silences[address] + LOOK_SECONDS if beat == earlier else 0.0
        if frozen := [address for address, silence in self._silences.items() if silence >= self.patience]:
            # Dask does the same after five minutes. Until then, every task that needs their data would wait.
            options = {"timeout": RESTART_SECONDS, "wait_for_workers": False, "on_error": "return"}
            self.client.sync(self.client.scheduler.restart_workers, workers=frozen, stimulus_id="gpuboost", **options)
            raise WorkerLostError(
                f"The worker {frozen[0]} gave no sign of life for {self.patience:g} s, and was shut down. {RESUME}"
            )
