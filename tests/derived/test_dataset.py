"""Derived features are computed as documented, and a Dataset bins them as it would bin the user's own columns."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Dataset, train
from gpuboost.backends.sparse_matrix import take_columns
from gpuboost.data.derived.datasets import widen_own_rows, with_derived
from gpuboost.data.derived.features import (
    Arithmetic,
    CategoryCount,
    CategoryPair,
    CategoryTerm,
    NumericTerm,
    Projection,
)
from gpuboost.data.derived.widening import widen
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import beside, to_host
from tests.support import derived as shops
from tests.support.derived import COUNT, NAMES, PAIR, as_numbers, by_hand, make_dataset, make_features, make_shops
from tests.support.helpers import assert_same_trees
from tests.support.thread_workers import run_workers

NUMERIC = [shops.RATIO, shops.SHIFTED, shops.PROJECTION, COUNT, shops.PRODUCT]


def dense(table):
    return to_host(take_columns(table.values, beside(np.arange(table.values.shape[1]), table.location)))


def assert_same_bins(left, right):
    np.testing.assert_array_equal(left.bins.features, right.bins.features)
    np.testing.assert_array_equal(left.bins.thresholds, right.bins.thresholds)
    np.testing.assert_array_equal(*(to_host(data.bins.columns)[:, : data.n_rows] for data in (left, right)))


def test_new_rows_get_the_documented_values():
    training, y = make_shops()
    schema = make_dataset(training, y).schema
    frame = make_shops(300, seed=1, cities=[*shops.CITIES, "Aarau"])[0]
    expected = by_hand(frame, training)

    wide = widen(read_table(frame, schema), schema).values

    assert schema.shown_names == shops.INPUTS + NAMES
    np.testing.assert_array_equal(wide[:, NUMERIC], expected.drop(columns="city & sector"))
    labels = schema.labels(PAIR)
    pairs = expected["city & sector"]
    assert schema.labels(PAIR, np.nan_to_num(wide[:, PAIR], nan=-1).astype(int)) == [
        pair if pair in labels else "missing" for pair in pairs
    ]
    assert {"Paris & retail", "missing & mining"} <= set(labels)
    assert "Bern & farming" in set(pairs) - set(labels)


@pytest.mark.parametrize("max_bin", [32, 256, 400, None])
def test_they_are_binned_like_the_same_columns_given_by_the_user(device, max_bin):
    frame, y = make_shops()
    weight = np.arange(len(y)) % 3
    data = make_dataset(frame, y, weight, device, max_bin=max_bin)
    columns = by_hand(frame, frame[weight > 0])
    columns["count of city"] = (columns["count of city"] - 1).clip(0)

    assert data.n_features == 11
    assert_same_bins(data, Dataset(pd.concat([frame, columns], axis=1), y, weight, max_bin=max_bin))


def test_a_large_table_is_cut_alike_in_one_call_in_several_and_in_groups(monkeypatch):
    frame, y = make_shops(70_000)
    data = Dataset(frame, y, keep_values=True)
    features = make_features(data)
    at_once = with_derived(data, features)

    assert_same_bins(at_once, functools.reduce(with_derived, [features[:2], [], features[2:]], data))
    monkeypatch.setattr("gpuboost.data.derived.datasets.DERIVED_VALUES", 1)
    assert_same_bins(at_once, with_derived(data, features))
    assert (data.n_features, data.derived, len(data.codes)) == (5, (), 2)


@pytest.mark.parametrize("kind", ["dense", "float32", "sparse", "batches"])
def test_kept_values_follow_the_rows(device, kind):
    frame, y = make_shops(200)
    X = as_numbers(frame).astype("f4" if kind == "float32" else "f8")
    weight, qid = np.arange(200) % 4, np.arange(200) % 7
    options = {"categorical_features": [3, 4], "keep_values": True, "device": device}
    if kind == "batches":
        batches = [{"X": X[rows], "y": y[rows], "weight": weight[rows], "qid": qid[rows]} for rows in np.s_[:90, 90:]]
        data = Dataset.from_batches(batches, **options)
    else:
        given = scipy.sparse.csr_array(X) if kind == "sparse" else X.copy()
        data = Dataset(given, y, weight, qid=qid, **options)
        (given.data if kind == "sparse" else given)[...] = 0
    kept = X[to_host(data.targets.rows)]
    rows = beside(np.arange(0, data.n_rows, 3), data.location)
    wide = with_derived(data, make_features(data))

    np.testing.assert_array_equal(dense(data.values()), kept)
    np.testing.assert_array_equal(dense(wide.select(rows).values(rows[:5])), kept[::3][:15:3])
    ratio = with_derived(data.select(rows), [Arithmetic("-", 0, 2)])
    exact = Dataset((kept[::3, [0]].astype("f8") - kept[::3, [2]]), y[: len(rows)])
    np.testing.assert_array_equal(ratio.bins.thresholds[-1], exact.bins.thresholds[0])


@pytest.mark.parametrize("keep_values", [False, True])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_the_rebuilt_table_reaches_the_leaves_that_the_values_do(device, container, keep_values):
    frame, y = make_shops(300)
    X = as_numbers(frame).astype("f4")
    X[np.arange(300) % 5 > 0, 2] = 0
    data = make_dataset(container(X), y, device=device, keep_values=keep_values, max_bin=40)
    model = train(data, n_estimators=5, device=device)
    narrow = Dataset(container(X), y, categorical_features=[3, 4], keep_values=keep_values, max_bin=40)

    np.testing.assert_array_equal(dense(data.values()), dense(narrow.values()))
    np.testing.assert_array_equal(
        to_host(model.apply(data.table())), to_host(model.apply(widen_own_rows(data.values(), data)))
    )


def test_every_device_grows_the_same_trees(cuda):
    frame, y = make_shops()

    assert_same_trees(*(shops.fit_derived(frame, y, device, n_estimators=4) for device in ("cpu", "cuda")))


def test_any_number_of_workers_grows_the_same_trees():
    from gpuboost import EvalSet
    from gpuboost.dask.local_rows import LocalField, read_local_rows

    frame, y = make_shops()
    weight = np.arange(600) % 3
    params = {"n_estimators": 5, "device": "cpu"}

    def work(comm):
        own = [np.s_[:0], np.s_[:200]] if comm.rank == 0 else [np.s_[200:]]
        fields = [LocalField([0, 0, 1], [field[rows] for rows in own]) for field in (frame, y, weight)]
        rows, sets = read_local_rows(comm, EvalSet(*fields), {"held": EvalSet(*fields)}, None)
        return train(make_dataset(*rows[:3]), eval_set=sets, **params)

    alone = train(make_dataset(frame, y, weight), eval_set={"held": EvalSet(frame, y, weight)}, **params)
    for shared in run_workers(2, work):
        assert_same_trees(shared, alone)
        assert shared.evals_result() == alone.evals_result()


def test_ordering_a_source_s_categories_changes_no_derived_value():
    frame, y = make_shops()
    frame["city"] = pd.Categorical(frame["city"], ["Aarau", *shops.CITIES], ordered=True)
    data = make_dataset(frame, y)

    ordered = data.in_order([shops.CITY])

    assert len(ordered.categories[shops.CITY]) == 7
    np.testing.assert_array_equal(*(widen_own_rows(each.values(), each).values[:, 5:] for each in (data, ordered)))
    assert ordered.schema.labels(PAIR) == data.schema.labels(PAIR)


def test_what_is_not_finite_is_missing():
    schema = Schema(None, [None, None]).with_derived(
        [Arithmetic("/", 0, 1), Arithmetic("*", 0, 0), Projection("sum", [NumericTerm(0, 0, 1), NumericTerm(1, 0, 1)])]
    )

    wide = widen(Table(np.array([[1, 0], [1e200, np.nan], [np.inf, -np.inf], [2, np.inf]]), None), schema).values

    nan = np.nan
    np.testing.assert_array_equal(wide[:, 2:], [[nan, 1, 1], [nan, nan, 1e200], [nan, nan, nan], [0, 4, nan]])


def test_names_stay_distinct():
    features = [Arithmetic("/", 0, 1), Arithmetic("/", 0, 1), Arithmetic("/", 2, 3, 2.5)]

    names = Schema(["a", "b", "a / b"], [None] * 3).with_derived(features).shown_names

    assert names == ["a", "b", "a / b", "a / b (2)", "a / b (3)", "`a / b` / (2.5 (a / b (2)))"]


@pytest.mark.parametrize(
    ("feature", "complaint"),
    [
        (Arithmetic("%", 0, 0), "operator"),
        (Arithmetic("+", 0, 2), "not among the features before it"),
        (Arithmetic("+", 0, 1), "categorical feature"),
        (Arithmetic("+", 0, 0, np.inf), "factor"),
        (Projection("fit", []), "no terms"),
        (Projection("fit", [NumericTerm(0, 0, 1, 2, 1)]), "range is empty"),
        (Projection("fit", [CategoryTerm(1, [1, np.nan])]), "not finite"),
        (CategoryCount(0, [1, 2]), "numeric feature"),
        (CategoryCount(1, [1]), "one number for each category"),
        (CategoryPair(1, 1, [3, 3]), "do not ascend"),
        (CategoryPair(1, 1, [9]), "key is out of range"),
    ],
)
def test_a_feature_that_does_not_suit_its_sources_is_refused(feature, complaint):
    with pytest.raises(ValueError, match=f"derived feature 0 is invalid: .*{complaint}"):
        Schema(None, [None, np.array([1.0, 2.0])]).with_derived([feature])
