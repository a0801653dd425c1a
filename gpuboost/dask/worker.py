"""The workers' side of a fit: the task that each of them runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.comm.row_layout import IdleWorkersError
from gpuboost.dask.communicator import DaskCommunicator, WorkerLostError, WorkerTask
from gpuboost.dask.local_rows import LocalField, read_local_rows
from gpuboost.dask.nccl import NcclCommunicator
from gpuboost.dask.relay import relayed
from gpuboost.data.eval_set import EvalSet

# A single-process fit, of rows and evaluation sets, a model to continue and parameters.
Fit = Callable[[EvalSet, dict[str, EvalSet], Booster | None, dict[str, Any]], Booster]


@dataclass(frozen=True)
class FitRequest:
    """The description of a fit that the client sends to every worker.

    In `rows` and `eval_sets`, a field is None or lists the rank that holds each of its partitions.
    """

    name: str
    addresses: Sequence[str]
    fit: Fit
    rows: EvalSet
    eval_sets: dict[str, EvalSet]
    init_model: Booster | None
    params: dict[str, Any]


def work(request: FitRequest, *partitions: Any) -> Booster | Exception | None:
    """Run a worker's part of a fit. Return the model on rank 0, and None on the others. Collective.

    `partitions` are this worker's, field after field and set after set. An error that another worker caused is returned
    and not raised, which keeps it out of this worker's log.
    """
    task = WorkerTask()
    given = iter(partitions)
    params: dict[str, Any] = {"n_jobs": task.worker.state.nthreads} | request.params
    is_on_gpu = select_backend(params.get("device", "auto"), 1).name != "cpu"
    comm = (NcclCommunicator if is_on_gpu else DaskCommunicator)(task, request.name, request.addresses)

    def take(fields: EvalSet) -> EvalSet:
        return EvalSet(
            *(owners and LocalField(owners, [next(given) for _ in range(owners.count(comm.rank))]) for owners in fields)
        )

    rows, sets = take(request.rows), {name: take(fields) for name, fields in request.eval_sets.items()}
    try:
        with comm.connected(), relayed(params.get("callbacks", []), comm) as callbacks:
            if len(set(comm.allgather(is_on_gpu))) > 1:
                raise ValueError('Only some of the workers have a GPU. Set device="cpu", or keep the data on those.')
            schema = request.init_model.model.schema if request.init_model else None
            local_rows = read_local_rows(comm, rows, sets, schema, params.get("categorical_features"))
            params["callbacks"] = callbacks
            if comm.rank > 0:
                params["verbose"] = False
            booster = request.fit(*local_rows, request.init_model, params)
            comm.allgather(None)  # a model counts only if no all-reduce was cut short
    except (IdleWorkersError, WorkerLostError) as error:
        return error
    return booster if comm.rank == 0 else None
