"""A sparse matrix gives what the dense array of its values gives."""

import importlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, cv, train
from gpuboost.backends.cuda.compiler import compile_unit
from gpuboost.data.binning import cuts as binning
from gpuboost.data.input import tables
from gpuboost.data.input.tables import read_table
from gpuboost.utils.arrays import on_gpu, to_host
from tests.support.binned import assert_same_data, dense_values, make_sparse_table
from tests.support.helpers import assert_same_model

FEW = {"n_estimators": 4, "max_depth": 4, "min_child_weight": 0.0, "n_jobs": 1}


@pytest.mark.parametrize("max_bin", [2, 3, 16, 256, 700, None])
@pytest.mark.parametrize("sample_rows", [1 << 16, 900])
def test_bins_are_those_of_the_dense_array(device, max_bin, sample_rows, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", sample_rows)
    monkeypatch.setattr(binning, "SAMPLED_PER_BIN", 1)
    X, y = make_sparse_table(3001)
    rng = np.random.default_rng(0)
    given = {"max_bin": max_bin, "weight": rng.integers(0, 3, len(y)), "qid": rng.integers(0, 50, len(y))}

    data, expected = Dataset(sp.csr_array(X), y, device=device, **given), Dataset(X, y, **given)

    assert_same_data(data, expected)
    assert data.table().is_sparse
    np.testing.assert_array_equal(dense_values(data.table()), expected.table().values)


@pytest.mark.parametrize("max_bin", [2, 3, 4, 256])
def test_shortening_a_long_run_of_zeros_moves_no_cut(max_bin, monkeypatch):
    monkeypatch.setattr(binning, "SUMMARISED_FEATURES", 7)
    monkeypatch.setattr(binning, "WHOLE_TABLE_FEATURES", 7)
    monkeypatch.setattr(tables, "BLOCK_BYTES", 50_000)
    rng = np.random.default_rng(max_bin)
    X = rng.normal(rng.normal(size=30), size=(70_000, 30)) * (rng.random((70_000, 30)) < np.geomspace(1e-4, 0.6, 30))

    data = Dataset(sp.csc_array(X), X[:, 0], max_bin=max_bin)
    monkeypatch.undo()

    assert_same_data(data, Dataset(X, X[:, 0], max_bin=max_bin))


@pytest.mark.parametrize("form", ["csr_matrix", *(f"{name}_array" for name in ("csc", "coo", "lil", "dok", "bsr"))])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.longdouble])
def test_every_format_and_type_is_read(form, dtype):
    X = np.random.default_rng(0).integers(-9, 4, (40, 6)).clip(0).astype(dtype)

    np.testing.assert_array_equal(dense_values(read_table(getattr(sp, form)(X))), X)


def untidy_matrix():
    """Unsorted, with a duplicate, a stored zero and a NaN."""
    arrays = np.array([1, 2, 4, 0, np.nan]), np.array([2, 0, 2, 1, 0], np.int64), np.array([0, 3, 3, 5], np.int64)
    return sp.csr_array(arrays, shape=(3, 3)), [[2, 0, 5], [0, 0, 0], [np.nan, 0, 0]]


def test_duplicates_are_summed_in_a_copy():
    X, expected = untidy_matrix()
    X.has_canonical_format = True  # as it would be after an edit of its arrays
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False

    np.testing.assert_array_equal(dense_values(read_table(X)), expected)


def test_an_untidy_matrix_on_a_gpu_is_left_as_it_is(cuda):
    host, expected = untidy_matrix()
    arrays = host.data, host.indices.astype(np.int32), host.indptr.astype(np.int32)
    X = importlib.import_module("cupyx.scipy.sparse").csr_matrix(tuple(map(cuda.asarray, arrays)), shape=host.shape)

    np.testing.assert_array_equal(dense_values(read_table(X)), expected)
    np.testing.assert_array_equal(X.indices.get(), host.indices)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(("name", "value"), [("indices", 3), ("indices", -1), ("indptr", 9)])
def test_a_damaged_matrix_is_refused(form, name, value):
    X = form(np.eye(3))
    getattr(X, name)[1] = value

    with pytest.raises(ValueError, match="damaged sparse matrix"):
        read_table(X)


@pytest.mark.parametrize(("X", "complaint"), [(np.eye(3) * 1j, "Complex"), (np.ones(3), "2D")])
def test_a_matrix_that_is_no_table_is_refused(X, complaint):
    with pytest.raises(ValueError, match=complaint):
        read_table(sp.coo_array(X))


def test_a_column_is_dense_above_a_sixteenth_of_the_rows():
    X = (np.arange(160)[:, None] < [10, 11, 0, 160]).astype(float)

    assert Dataset(sp.csr_array(X), X[:, 0]).bins.is_dense.tolist() == [False, True, False, False]


def test_a_matrix_with_no_entries_predicts_the_mean(device):
    X = sp.csr_array((50, 4))

    booster = train(Dataset(X, np.arange(50.0), device=device), device=device, **FEW)

    np.testing.assert_allclose(booster.predict(X), 24.5)
    assert booster.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("categorical", [None, [2, 7], list(range(12))])
def test_models_and_predictions_are_those_of_the_dense_array(device, categorical):
    X, y = make_sparse_table(1500)
    X = X.round() if categorical and len(categorical) > 2 else X
    given = FEW | {"categorical_features": categorical, "early_stopping_rounds": 2}
    expected = GPUBoostRegressor(device="cpu", **given).fit(X, y, eval_set=[(X[:300], y[:300])])

    rows = sp.csr_array(X)
    model = GPUBoostRegressor(device=device, **given).fit(rows, y, eval_set=[(rows[:300], y[:300])])

    assert_same_model(model.booster_, expected.booster_)
    assert model.evals_result() == expected.evals_result()
    np.testing.assert_array_equal(model.predict(rows), expected.predict(X))
    np.testing.assert_array_equal(model.apply(rows.astype(float)), expected.apply(X))


@pytest.mark.parametrize(
    "given", [{"learning_rate": 0.5}, FEW | {"early_stopping_rounds": 2, "class_weight": "balanced"}]
)
@pytest.mark.slow
def test_held_out_rows_score_as_dense_ones_do(device, given, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 500)  # two splits in place of five
    monkeypatch.setattr("gpuboost.training.defaults.MAX_ROUNDS", 4)
    X, y = make_sparse_table(1300)

    model = GPUBoostClassifier(device=device, **given).fit(sp.coo_array(X), y > 0)

    assert_same_model(model.booster_, GPUBoostClassifier(device="cpu", **given).fit(X, y > 0).booster_)


def test_cross_validation_is_that_of_the_dense_array(device):
    X, y = make_sparse_table(900)
    expected = cv(Dataset(X, y, categorical_features=[2]), 3, device="cpu", **FEW)

    result = cv(Dataset(sp.csr_array(X), y, categorical_features=[2], device=device), 3, device=device, **FEW)

    np.testing.assert_array_equal(to_host(result.predictions), expected.predictions)
    np.testing.assert_array_equal(result.curves["rmse"], expected.curves["rmse"])


@pytest.mark.parametrize("has_raw_rows", [False, True])
def test_training_continues_as_on_the_dense_array(device, has_raw_rows):
    X, y = make_sparse_table(2000)
    X[:, 2] = np.random.default_rng(0).integers(0, 400, len(X))
    y = y / 2 + np.sin(X[:, 2])
    first = GPUBoostRegressor(categorical_features=[2], device="cpu", **FEW).fit(X[:1900], y[:1900])
    assert any(chosen.is_out_of_fold for chosen in first.booster_.model.forest.sets)

    def resume(rows, device):
        if has_raw_rows:
            model = GPUBoostRegressor(categorical_features=[2], device=device, **FEW)
            return model.fit(rows, y, np.arange(len(y)) % 3, init_model=first).booster_
        return train(Dataset(rows, y, categorical_features=[2], device=device), init_model=first, device=device, **FEW)

    assert_same_model(resume(sp.csr_array(X), device), resume(X, "cpu"))


@pytest.mark.parametrize("form", ["csr_matrix", "csc_matrix"])
def test_a_matrix_on_a_gpu_is_answered_there(cuda, form):
    X, y = make_sparse_table(700)
    X = np.hstack([np.zeros((700, 120), X.dtype), X])  # features that share a bit in the kernel's filter
    X[::3, :8] = 1
    rows = getattr(importlib.import_module("cupyx.scipy.sparse"), form)(sp.csr_matrix(X))
    expected = train(Dataset(X, y, categorical_features=[122]), device="cpu", **FEW)

    data = Dataset(rows, y, categorical_features=[122])
    booster = train(data, **FEW)

    assert on_gpu(data.location)
    assert_same_model(booster, expected)
    np.testing.assert_array_equal(booster.predict(rows).get(), expected.predict(X))
    np.testing.assert_array_equal(booster.apply(rows).get(), expected.apply(X))


def test_an_absent_entry_is_missing_where_zero_is_no_known_category(device, monkeypatch):
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 0)
    X = np.resize([1, 2, np.nan], (60, 1))
    booster = train(Dataset(X, np.nan_to_num(X, nan=9), categorical_features=[0], device=device), device=device, **FEW)

    found = booster.predict(sp.csr_array([[0], [1], [2]]))

    np.testing.assert_array_equal(found, booster.predict([[np.nan], [1], [2]]))
    assert len(set(found)) == 3


def test_the_formulas_of_sparse_binning_compile_for_a_gpu(cuda, monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    each = importlib.import_module("gpuboost.backends.cuda.each")
    units, for_each = set(), each.for_each
    monkeypatch.setattr(each, "for_each", lambda *given: units.add(for_each(*given)) or for_each(*given))
    X, y = make_sparse_table(700)

    Dataset(sp.csr_array(X), y, device="cuda")

    assert len(units) >= 2
    assert all(compile_unit(unit, "sm_75") for unit in units)


def test_memory_follows_the_entries_and_not_the_cells():
    def run(n_rows, n_features):
        X = sp.random_array((n_rows, n_features), density=0.001, format="csr", rng=0)
        data = Dataset(X, np.arange(n_rows) % 2)
        train(data, early_stopping_rounds=2, device="cpu", **FEW).predict(X)

    run(2000, 10)  # compiles
    tracemalloc.start()
    run(200_000, 4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 200_000 * 4000 / 4


def test_class_labels_may_be_a_sparse_column():
    X, y = make_sparse_table(300)
    labels = (y > 0).astype(int)

    with pytest.warns(UserWarning, match="column-vector"):
        model = GPUBoostClassifier(**FEW).fit(X, sp.csr_array(labels[:, None]))

    assert_same_model(model.booster_, GPUBoostClassifier(**FEW).fit(X, labels).booster_)


def test_the_default_width_of_a_hashing_vectorizer_is_within_the_limits():
    read_table(sp.csr_array((2, 2**20))).check_trainable()


def test_columns_beyond_one_grid_are_binned(emulated, monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cuda.backend.MAX_GRID_LINES", 1)
    X = np.random.default_rng(0).normal(size=(50, 40))

    assert_same_data(Dataset(X, X[:, 0], device="cuda"), Dataset(X, X[:, 0]))
