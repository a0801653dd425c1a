"""The client's side of a fit: it starts a task on each worker that holds rows, and waits for the model."""

import importlib
import uuid
from typing import Any

import dask
from distributed import Client, get_client

from gpuboost.api import read_init_model
from gpuboost.booster import Booster
from gpuboost.comm.row_layout import IdleWorkersError
from gpuboost.dask.communicator import WorkerLostError
from gpuboost.dask.placement import assign, load
from gpuboost.dask.relay import WantsBooster, answer, next_question, stand_ins
from gpuboost.dask.supervisor import Outcome, Supervisor
from gpuboost.dask.worker import Fit, FitRequest, work
from gpuboost.data.eval_set import EvalSet
from gpuboost.model.checkpoint import CheckpointLogs
from gpuboost.params import Params

CAUSE_SECONDS = 5  # how long a broken connection waits to be explained by a worker's death or error


def launch(
    client: Client | None,
    fit: Fit,
    rows: EvalSet,
    eval_sets: dict[str, EvalSet],
    init_model: Any,
    params: dict[str, Any],
) -> Booster:
    """Run `fit` on every worker that holds rows of X, and return the model.

    If some workers turn out to have no row to train on, the fit starts again without them. The fields of `rows` and
    `eval_sets` are as the user gave them, and `params` has been through `check_params`.
    """
    if not dask.is_dask_collection(rows.X):
        raise TypeError(f"X must be a Dask array or data frame, not {type(rows.X).__name__}.")
    client = client or _current_client()
    model = read_init_model(init_model)
    callbacks = params.get("callbacks", [])
    sent = params | {"callbacks": stand_ins(callbacks)}
    sets = load(client, [rows, *eval_sets.values()])
    addresses = sorted({holder for partition in sets[0].X for holder in partition.holders})
    while True:
        owners = [EvalSet(*(field and assign(field, addresses) for field in fields)) for fields in sets]
        named = dict(zip(eval_sets, owners[1:], strict=True))
        request = FitRequest(
            uuid.uuid4().hex, addresses, fit, owners[0], named, Booster(model) if model else None, sent
        )
        partitions: list[list[Any]] = [[] for _ in addresses]
        for fields, ranks in zip(sets, owners, strict=True):
            for field, field_ranks in zip(fields, ranks, strict=True):
                for partition, rank in zip(field or [], field_ranks or [], strict=True):
                    partitions[rank].append(partition.future)
        try:
            booster = _run(client, request, partitions, callbacks)
        except IdleWorkersError as idle:
            addresses = [address for rank, address in enumerate(addresses) if rank not in idle.args[0]]
        else:
            return Booster(booster.model, params.get("device", Params.device), params.get("n_jobs", Params.n_jobs))


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError as error:
        raise ValueError("gpuboost.dask needs a cluster. Make a distributed.Client first.") from error


def _run(client: Client, request: FitRequest, partitions: list[list[Any]], callbacks: list[Any]) -> Booster:
    """Make one attempt at a fit, and answer the workers' calls of `callbacks` until it ends.

    `partitions` has, for each rank, the futures of the data that it will hold.
    """

    def prepare() -> None:
        """Sent as code, so that a slow import runs in the task's thread and does not stop the worker's heartbeat."""
        importlib.import_module("gpuboost.dask.communicator").accept_connections()

    with Supervisor(client, request.addresses) as supervisor:
        pending = {supervisor.start(address, prepare) for address in request.addresses}
        while pending:
            pending -= supervisor.wait(pending)
        works = [
            supervisor.start(address, work, request, *futures)
            for address, futures in zip(request.addresses, partitions, strict=True)
        ]
        pending = set(works)

        def reply(message: Any) -> Any:
            """Return the first worker's next message, or None once the fit has ended."""
            question = supervisor.start(request.addresses[0], next_question, request.name, message)
            while not question.done() and works[0] in pending:
                pending.difference_update(_wait(supervisor, pending, question))
            return question.result() if question.done() else None

        with CheckpointLogs(lambda since: reply(WantsBooster(since)).model) as logs:
            question = reply(None) if callbacks else None
            while question is not None:
                question = reply(answer(question, callbacks, reply, logs))
            while pending:
                pending -= _wait(supervisor, pending)
        return works[0].result()


def _wait(supervisor: Supervisor, works: set[Outcome], *others: Outcome) -> set[Outcome]:
    """Wait as `Supervisor.wait` does, but also raise the errors that workers return.

    One worker's error breaks the others' connections, so any other error is preferred to a `WorkerLostError`.
    """
    done = supervisor.wait({*works, *others})
    if not any(isinstance(outcome.result(), Exception) for outcome in done & works):
        return done
    running = works - done
    while running and (ended := supervisor.wait(running, CAUSE_SECONDS)):
        running -= ended
    errors = [result for outcome in works - running if isinstance(result := outcome.result(), Exception)]
    raise min(errors, key=lambda error: isinstance(error, WorkerLostError))
