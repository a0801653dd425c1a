"""`Dataset.from_batches` gives the Dataset of one array."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from gpuboost import Dataset, EvalSet, train
from gpuboost.data.binning import cuts as binning
from gpuboost.utils.arrays import on_gpu
from tests.support.binned import assert_same_data, make_sparse_table
from tests.support.helpers import assert_same_model

BOUNDS = [0, 0, 1, 6, 70, 96, 96, 1013, 1999, 2000]
X, Y = make_sparse_table(BOUNDS[-1])


def split(*arrays, bounds=BOUNDS):
    return [tuple(array[start:stop] for array in arrays) for start, stop in itertools.pairwise(bounds)]


@pytest.mark.parametrize("max_bin", [16, 256, 600, None])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_any_batching_gives_the_dataset_of_one_array(device, max_bin, form, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 800)
    monkeypatch.setattr(binning, "SAMPLED_PER_BIN", 1)
    rng = np.random.default_rng(0)
    weight, qid, margin = rng.integers(0, 3, len(Y)) / 3, rng.integers(0, 40, len(Y)), rng.normal(size=len(Y))
    weight[6:70] = 0
    given = {"max_bin": max_bin, "categorical_features": [7]}

    data = Dataset.from_batches(split(form(X), Y, weight, qid, margin), device=device, **given)

    assert_same_data(data, Dataset(X, Y, weight, qid=qid, base_margin=margin, **given))


def test_the_model_is_that_of_one_array(device):
    given = {"n_estimators": 3, "objective": "rank:ndcg", "n_jobs": 1}
    relevance, qid = np.digitize(Y, [0, 1]), np.arange(len(Y)) // 30
    batches = [EvalSet(rows, y, qid=queries) for rows, y, queries in split(X, relevance, qid)]

    booster = train(Dataset.from_batches(batches, device=device), device=device, **given)

    assert_same_model(booster, train(Dataset(X, relevance, qid=qid), device="cpu", **given))


@pytest.mark.parametrize("max_bin", [256, 600])
def test_batches_may_differ_in_type_and_storage(device, max_bin):
    values = X.astype(float)
    values[1013:] += 1e-9 * (values[1013:] != 0)
    forms = [lambda rows: rows.astype(np.float32), np.asfortranarray, np.ndarray.tolist]
    batches = [
        (form(rows), y) for form, (rows, y) in zip(forms, split(values, Y, bounds=[0, 1013, 1990, 2000]), strict=True)
    ]
    expected = Dataset(values, Y, max_bin=max_bin)

    assert_same_data(Dataset.from_batches(batches, max_bin=max_bin, device=device), expected)
    batches[1] = sp.coo_array(batches[1][0]), batches[1][1]
    assert_same_data(Dataset.from_batches(batches, max_bin=max_bin, device=device), expected)


def test_batches_on_a_gpu_are_binned_there(cuda):
    data = Dataset.from_batches(split(cuda.asarray(X), cuda.asarray(Y)))

    assert on_gpu(data.location)
    assert_same_data(data, Dataset(X, Y))


def test_a_source_may_reuse_its_buffers_and_leave_out_weights():
    labels = np.stack([Y, -Y], axis=1)

    def source():
        rows, y = np.empty((500, 12), np.float32), np.empty((500, 2))
        for start in range(0, 2000, 500):
            rows[:], y[:] = X[start : start + 500], labels[start : start + 500]
            yield {"X": rows, "y": y} | ({"weight": np.full(500, 2)} if start else {})

    assert_same_data(Dataset.from_batches(source), Dataset(X, labels, 1 + (np.arange(2000) >= 500)))


def test_frames_match_by_column_name_and_by_label(device):
    frames = [
        pd.DataFrame({"town": [np.nan, np.nan], "size": [1.5, 2.5], "shop": pd.Categorical([7, 9], [9, 7, 8])}),
        pd.DataFrame({"shop": [3, 7, 4], "town": ["Oslo", "Bern", "Lima"], "size": [None] * 3}),
        pd.DataFrame({"size": [1, 4], "town": pd.Categorical(["Pune", "Oslo"]), "shop": [None, None]}),
    ]
    whole = {
        "town": [None, None, "Oslo", "Bern", "Lima", "Pune", "Oslo"],
        "size": [1.5, 2.5, None, None, None, 1, 4],
        "shop": pd.Categorical([7, 9, 3, 7, 4, None, None]),
    }
    y, weight = np.arange(7.0), np.array([1, 1, 1, 1, 0, 1, 1])
    batches = [(frame, *rest) for frame, rest in zip(frames, split(y, weight, bounds=[0, 2, 5, 7]), strict=True)]

    data = Dataset.from_batches(batches, device=device)

    assert data.categories[0].tolist() == ["Bern", "Oslo", "Pune"]
    assert_same_data(data, Dataset(pd.DataFrame(whole), y, weight))


def test_parquet_row_groups_are_a_source(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    frame = pd.DataFrame({"x": X[:, 6], "kind": np.sort(X[:, 7]).astype(str), "y": Y})
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=333)

    def source():
        file = parquet.ParquetFile(tmp_path / "rows.parquet")
        for group in map(file.read_row_group, range(file.num_row_groups)):
            yield group.drop_columns("y"), group["y"]

    assert_same_data(Dataset.from_batches(source), Dataset(frame[["x", "kind"]], Y))


def test_the_floats_are_never_held_all_at_once(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 2000)

    def source():
        for seed in range(40):
            rows = np.random.default_rng(seed).random((5000, 50))
            yield rows, rows[:, 0]

    Dataset.from_batches([next(source())])  # compiles
    tracemalloc.start()
    data = Dataset.from_batches(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 3 * data.n_rows * data.n_features  # the floats take 8 bytes each


FIRST, SECOND = (X[:100], Y[:100]), (X[100:200], Y[100:200])
NAMED = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (iter([FIRST]), "only once"),
        (5, "iterable or a function"),
        ([], "no rows"),
        ([FIRST, X], "batch 1: A batch must be"),
        ([{"X": X, "y": Y, "weights": Y}], "a dict of .*weights"),
        ([FIRST, (X, Y[:5])], "batch 1: y must have shape"),
        ([FIRST, (X[:, :3], Y)], "batch 1: X has 3 features, but the first batch has 12"),
        ([FIRST, (X, X[:, :2])], "y must have the same number of columns"),
        ([FIRST, (X, Y, None, Y > 0)], "Some batches have qid"),
        ([(X, Y, 0 * Y)] * 2, "all zero"),
        ([(NAMED, [0, 1]), (NAMED.assign(c=1), [0, 1])], r"batch 1: .*\['c'\]"),
        ([(NAMED, [0, 1]), (NAMED.assign(b=1), [0, 1])], "'b' holds text in some batches and numbers in others"),
    ],
)
def test_a_bad_source_is_refused(source, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Dataset.from_batches(source)


@pytest.mark.parametrize(
    ("later", "complaint"),
    [
        ([], "200 rows at first, and now 0"),
        ([FIRST, SECOND, SECOND], "200 rows at first, and now more"),
        ([FIRST, (X[:99], Y[:99])], "Batch 1 had 100 rows at first, and now 99"),
        ([SECOND, FIRST], "Batch 0 holds other values"),
        ([(X[:100][::-1], Y[:100]), SECOND], "Batch 0 holds other values"),
        ([(X[:100, ::-1], Y[:100]), SECOND], "Batch 0 holds other values"),
        ([(X[:100, :5], Y[:100]), SECOND], "X has 5 features"),
    ],
)
@pytest.mark.parametrize("n_good_passes", [1, 2])
def test_a_source_that_changes_is_refused(later, complaint, n_good_passes):
    passes = itertools.chain([[FIRST, SECOND]] * n_good_passes, itertools.repeat(later))

    with pytest.raises(ValueError, match=complaint):
        Dataset.from_batches(lambda: next(passes))


def test_a_shuffle_of_one_hot_rows_is_noticed():
    rng = np.random.default_rng(0)

    with pytest.raises(ValueError, match="other values"):
        Dataset.from_batches(lambda: [(rng.permutation(np.eye(200)), Y[:200])])


def test_frames_match_by_name_after_a_first_batch_with_no_names():
    frame = pd.DataFrame(X).add_prefix("x")
    batches = [(X[:500], Y[:500]), (frame[500:900], Y[500:900]), (frame.iloc[900:, ::-1], Y[900:])]

    assert_same_data(Dataset.from_batches(batches), Dataset(frame, Y))


def test_frames_of_targets_match_by_name():
    y = pd.DataFrame({"up": Y, "down": -Y})

    assert_same_data(Dataset.from_batches([(X[:900], y[:900]), (X[900:], y.iloc[900:, ::-1])]), Dataset(X, y))


def test_wide_query_ids_stay_apart_when_their_type_changes():
    qid = np.arange(len(Y)) // 7 + 2**60
    batches = [(X[:900], Y[:900], None, qid[:900].astype(np.uint64)), (X[900:], Y[900:], None, qid[900:])]

    assert_same_data(Dataset.from_batches(batches), Dataset(X, Y, qid=qid))


def test_too_many_features_are_refused_at_the_first_batch():
    def batches():
        yield sp.csr_array((2, 2**30)), [0, 1]
        pytest.fail("read on")

    with pytest.raises(ValueError, match="the limits are"):
        Dataset.from_batches(batches)
