"""Nothing on a GPU waits for the host in each round, or for one thread that has many rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Dataset, EvalSet, cv, train
from gpuboost.objectives import OBJECTIVES
from gpuboost.utils.arrays import namespace
from tests.support.helpers import assert_thread_work_stays, make_table

KINDS = ["device", "frame", "sparse", "weighted", "wide bins"]


def squared_error(y, margin):
    return margin - y, namespace(margin).ones_like(margin)


def largest_error(y, margin):
    return abs(margin - y).max()


def make_problem(objective, n_rows, kind="host", cuda=None):
    """The arguments of a Dataset, for which the objective makes sense."""
    X, signal = make_table(n_rows, 3)
    name, given = objective if isinstance(objective, str) else "reg:squarederror", {}
    if name.startswith("multi"):
        y = np.digitize(signal, [-0.7, 0.7])
    elif "logi" in name or name.startswith("rank"):
        y = (signal > 0).astype(float)
    else:
        y = np.exp(signal / 3)
    if name.startswith("rank"):
        given["qid"] = np.arange(n_rows) // 20
    if kind == "device":
        X, y = cuda.asarray(X), cuda.asarray(y)
    elif kind == "frame":
        X = pd.DataFrame({"x": X[:, 0], "town": pd.Categorical((X[:, 2] * 20).astype(int))})
    elif kind == "sparse":
        X = scipy.sparse.csr_array(X * (X > 1))
    elif kind == "weighted":
        given["weight"] = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    return X, y, given


def count_waits(machine, action):
    machine.reset_counts()
    action()
    return machine.waits


def waits_by_rounds(machine, X, y, given, binning=None, **params):
    data = Dataset(X, y, **given, **binning or {}, device="cuda")
    params = {"max_depth": 2, "eval_set": [EvalSet(X, y, **given)], "early_stopping_rounds": 50} | params
    train(data, n_estimators=0, **params)  # the Dataset keeps some statistics
    return [count_waits(machine, lambda n=n: train(data, n_estimators=n, **params)) for n in (1, 5)]


@pytest.mark.parametrize("objective", [*OBJECTIVES, squared_error])
@pytest.mark.slow
def test_waits_do_not_grow_with_the_rounds_of_any_objective(emulated, objective):
    metric = largest_error if callable(objective) else None

    few, many = waits_by_rounds(emulated, *make_problem(objective, 100), objective=objective, eval_metric=metric)

    assert 0 < few == many


@pytest.mark.parametrize("kind", KINDS)
def test_waits_do_not_grow_with_the_rounds_for_any_input(emulated, cuda, kind):
    problem = make_problem("binary:logistic", 400, kind, cuda)
    binning = {"max_bin": None} if kind == "wide bins" else {}

    few, many = waits_by_rounds(emulated, *problem, binning, objective="binary:logistic", eval_metric=["error", "auc"])

    assert few == many


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 0, "max_leaves": 255},
        {"subsample": 0.5, "sampling_method": "gradient_based", "colsample_bytree": 0.5, "min_samples_leaf": 3},
        {"eval_metric": ["merror", "auc", "aucpr"], "pruning": "post"},
    ],
    ids=["leaf-wise", "sampled", "curves"],
)
def test_waits_do_not_grow_with_the_rounds_under_any_control(emulated, params):
    problem = make_problem("multi:softprob", 60, "weighted")

    few, many = waits_by_rounds(emulated, *problem, objective="multi:softprob", **params)

    assert few == many


@pytest.mark.parametrize(("n_sets", "waits"), [(0, 1), (2, 2)])
@pytest.mark.parametrize("objective", ["binary:logistic", "rank:ndcg", "reg:quantileerror", "survival:cox"])
def test_a_batch_waits_once_for_its_trees_and_once_for_its_scores(emulated, monkeypatch, objective, n_sets, waits):
    monkeypatch.setattr("gpuboost.training.growing.jobs.BATCH_ROUNDS", 2)
    X, y, given = make_problem(objective, 100)
    data, params = Dataset(X, y, **given, device="cuda"), {"objective": objective, "max_depth": 1}
    params["eval_set"] = [EvalSet(X, y, **given)] * n_sets
    train(data, n_estimators=0, **params)

    one, three = (count_waits(emulated, lambda n=n: train(data, n_estimators=n, **params)) for n in (2, 6))

    assert three - one == 2 * waits
    assert emulated.pageable_bytes_sent == 0


def test_folds_wait_once_for_all_their_scores(emulated, monkeypatch):
    monkeypatch.setattr("gpuboost.training.growing.jobs.BATCH_ROUNDS", 2)
    data = Dataset(*make_table(90, 3), device="cuda")
    train(data, n_estimators=0)

    one, two = (count_waits(emulated, lambda n=n: cv(data, 3, n_estimators=n, max_depth=1)) for n in (2, 4))

    assert two - one == 3 + 1


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_round_of_any_objective_launches_nothing_from_python(emulated, objective):
    X, y, given = make_problem(objective, 100)
    data = Dataset(X, y, **given, device="cuda")
    train(data, objective=objective, n_estimators=0)

    def count_plain_launches(n_rounds):
        emulated.reset_counts()
        train(data, objective=objective, n_estimators=n_rounds, max_depth=1)
        return sum(not launch.in_graph for launch in emulated.launches)

    assert count_plain_launches(1) == count_plain_launches(3)


@pytest.mark.parametrize("max_bin", [256, 1024, None])
def test_binning_waits_no_more_for_more_features(emulated, cuda, max_bin):
    def waits(n_features):
        X, y = map(cuda.asarray, make_table(1500, n_features))
        return count_waits(emulated, lambda: Dataset(X, y, max_bin=max_bin))

    assert waits(2) == waits(12)


def fit_and_predict(objective, n_rows, kind, cuda, **params):
    X, y, given = make_problem(objective, n_rows, kind, cuda)
    data = Dataset(X, y, **given, device="cuda", max_bin=300 if kind == "wide bins" else 16)
    train(data, objective=objective, n_estimators=1, max_depth=2, eval_set=[EvalSet(X, y, **given)], **params)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.slow
def test_no_thread_does_more_for_more_rows_with_any_objective(large_gpu, cuda, objective):
    assert_thread_work_stays(large_gpu, lambda n_rows: fit_and_predict(objective, n_rows, "host", cuda), (2500, 10_000))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_no_thread_does_more_for_more_rows_of_any_input(large_gpu, cuda, kind):
    def action(n_rows):
        fit_and_predict("binary:logistic", n_rows, kind, cuda, eval_metric="auc", subsample=0.9)

    assert_thread_work_stays(large_gpu, action, (5000, 20_000))


def test_no_thread_does_more_for_a_longer_query(large_gpu):
    def action(n_rows):
        X, y, _ = make_problem("rank:ndcg", n_rows)
        train(Dataset(X, y, qid=np.zeros(n_rows), device="cuda"), objective="rank:map", n_estimators=1, max_depth=1)

    assert_thread_work_stays(large_gpu, action, (2000, 8000))


def test_no_thread_does_more_for_more_values_that_each_get_a_bin(large_gpu):
    def cutting_work(n_rows):
        large_gpu.reset_counts()
        Dataset(*make_table(n_rows, 1), max_bin=None, device="cuda")
        return large_gpu.most_thread_work()["choose_cuts"]

    assert cutting_work(20_000) < 20_000 / 8


def test_many_blocks_share_the_search_of_a_root(large_gpu):
    train(Dataset(*make_table(5000, 32), device="cuda"), n_estimators=1, max_depth=1)

    searches = [launch for launch in large_gpu.launches if "search" in launch.kernel]
    assert [launch.total_work > 500 * launch.most_work for launch in searches] == [True]
