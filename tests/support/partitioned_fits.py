"""Fits whose workers each have some partitions of the rows: as threads, or on a Dask cluster."""

import itertools
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
from sklearn.base import clone

from gpuboost import EvalSet
from tests.support.helpers import assert_same_trees, make_table
from tests.support.thread_workers import run_workers

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
LOOPBACK |= {"threads_per_worker": 1, "silence_logs": 50}


def place(client, array, bounds=(0, 300, 300, 650, 1100, 1500), ranks=(1, 0, 2, 0, 1)):
    """A Dask array with given chunks on given workers."""
    import dask.array as da

    addresses = sorted(client.nthreads())
    pieces = np.split(array, bounds[1:-1])
    futures = [client.scatter(piece, [addresses[rank]], hash=False) for piece, rank in zip(pieces, ranks, strict=True)]
    name = f"placed-{futures[0].key}"
    graph = {(name, index, *[0] * (array.ndim - 1)): future for index, future in enumerate(futures)}
    return da.Array(graph, name, (tuple(map(len, pieces)), *zip(array.shape[1:])), array.dtype)


def wait_until_idle(client):
    deadline = time.monotonic() + 20
    while any(client.run(lambda dask_worker: len(dask_worker.state.long_running)).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_on_workers(client, size, work, kind=None):
    """What `work(comm)` returns on each of a cluster's first workers."""
    from gpuboost.dask.communicator import DaskCommunicator, WorkerTask, accept_connections

    def run():
        comm = (kind or DaskCommunicator)(WorkerTask(), name, addresses)
        with comm.connected():
            return work(comm)

    name, addresses = uuid.uuid4().hex, sorted(client.nthreads())[:size]
    for task in (accept_connections, run):
        results = client.gather([client.submit(task, workers=[address], pure=False) for address in addresses])
    return results


def make_frame():
    import pandas as pd

    X, signal = make_table(1500, 5, missing=0.1)
    rng, place = np.random.default_rng(2), np.arange(1500)
    town, shop = rng.integers(0, 150, 1500), place // 200
    frame = pd.DataFrame({"x": X[:, 0], "town": [f"t{code}" for code in town], "code": shop * 1.5})
    frame["shop"] = pd.Categorical(np.array(list("hgfedcba"))[shop], list("zabcdefgh"))
    frame["late"] = pd.Series(np.where(place > 1200, np.where(signal > 0, "up", "down"), None), dtype=object)
    return frame, signal + np.sin(town) * 2 + shop % 3


def deal(n_rows, n_workers, rng, edges=None):
    """Bounds and owners of uneven partitions, one of them empty. Every worker gets one, if there are enough."""
    edges = np.arange(1, n_rows) if edges is None else edges
    cuts = np.sort(rng.choice(edges, min(2 * n_workers, len(edges)), replace=False))
    owners = rng.permutation(np.arange(len(cuts) + 1) % n_workers)
    return [0, 0, *cuts.tolist(), n_rows], [n_workers - 1, *owners.tolist()]


def fit_shared(estimator, rows, eval_sets=(), n_workers=3, init_model=None, layouts=(), put=None):
    """Each worker's Booster. `layouts` has the bounds and owners of the first sets' X. All others are dealt anew."""
    from gpuboost.dask.local_rows import LocalField, read_local_rows

    rng, dealt = np.random.default_rng(n_workers), []
    for index, fields in enumerate(itertools.starmap(EvalSet, [rows, *eval_sets])):
        n_rows, qid = fields.X.shape[0], fields.qid
        edges = None if qid is None else np.flatnonzero(np.diff(qid // 1000)) + 1
        first = layouts[index] if index < len(layouts) else deal(n_rows, n_workers, rng, edges)
        dealt.append(list(zip(fields, [first, *(deal(n_rows, n_workers, rng) for _ in fields[1:])], strict=True)))

    def work(comm):
        def hold(field, layout):
            bounds, owners = layout
            pieces = zip(itertools.pairwise(bounds), owners, strict=True)
            own = [field[start:stop] for (start, stop), owner in pieces if owner == comm.rank]
            return LocalField(owners, list(map(put, own)) if put else own)

        own, *sets = (EvalSet(*(None if pair[0] is None else hold(*pair) for pair in pairs)) for pairs in dealt)
        local_rows = read_local_rows(comm, own, _named(sets), init_model and init_model.model.schema)
        return clone(estimator)._fit(*local_rows, init_model, None).booster_

    return run_workers(n_workers, work)


def assert_shared_fit_is_the_same(estimator, rows, eval_sets=(), init_model=None, **layout):
    """A query is a `qid` below 1000 plus a multiple of 1000, and partitions end only where that multiple changes."""
    sets = _named(itertools.starmap(EvalSet, eval_sets))
    alone = clone(estimator).set_params(device="cpu")._fit(EvalSet(*rows), sets, init_model, None).booster_
    for booster in fit_shared(estimator, rows, eval_sets, init_model=init_model, **layout):
        assert_same_file(booster, alone)
    assert (alone.model.forest.nodes["left"] > 0).sum() > alone.n_trees / 2
    return alone


def assert_same_file(left, right):
    """Trees, parameters, classes, categories and every metric of every round."""
    assert_same_trees(left, right)
    assert left.evals_result() == right.evals_result()
    with tempfile.TemporaryDirectory() as folder:
        for name, booster in {"left": left, "right": right}.items():
            booster.save_model(Path(folder, name))
        assert Path(folder, "left").read_bytes() == Path(folder, "right").read_bytes()


def _named(sets):
    return {f"validation_{index}": fields for index, fields in enumerate(sets)}
