"""DMatrix, QuantileDMatrix and DataIter."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

import gpuboost.xgboost as xgb
from gpuboost.utils.arrays import on_gpu
from gpuboost.xgboost.core import XGBoostError
from tests.support.xgboost_emulation import GRADE, QID, SIGNAL, WEIGHT, Batches, X, fit, fit_watching, make_frame

THIN = np.where(np.random.default_rng(0).random(X.shape) < [0.04, 1, 0.5, 0.05, 0.9], X, np.nan)
THIN[:, 1] = np.nan_to_num(THIN[:, 1])


def as_sparse(values):
    """It stores the zeros, and leaves out the NaNs."""
    rows, columns = np.nonzero(~np.isnan(values))
    return sp.csr_matrix((values[rows, columns], (rows, columns)), values.shape)


CONTAINERS = {
    "float64": lambda: (THIN.astype(np.float64), None),
    "list": lambda: (THIN.tolist(), None),
    "marked": lambda: (np.nan_to_num(THIN, nan=-99), -99),
    "infinite mark": lambda: (np.nan_to_num(THIN, nan=np.inf), np.inf),
    "csr": lambda: (as_sparse(THIN), None),
    "coo with marks": lambda: (as_sparse(np.nan_to_num(THIN, nan=7)).tocoo(), 7),
}


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_model_and_predictions(kind, name):
    data, missing = CONTAINERS[name]()
    expected = fit(xgb.DMatrix(THIN, SIGNAL))

    booster = fit(matrix := kind(data, SIGNAL, missing=missing))

    assert booster.save_raw() == expected.save_raw()
    assert (matrix.num_row(), matrix.num_col(), matrix.num_nonmissing()) == (*X.shape, np.isfinite(THIN).sum())
    for predictions in booster.predict(matrix), booster.inplace_predict(data, missing=missing):
        np.testing.assert_array_equal(predictions, expected.inplace_predict(THIN))


def test_absent_entries_are_missing_as_in_xgboost():
    real = pytest.importorskip("xgboost")
    ours, theirs = (fit(it.DMatrix(as_sparse(THIN), SIGNAL), library=it) for it in (xgb, real))

    np.testing.assert_allclose(ours.inplace_predict(as_sparse(THIN)), theirs.inplace_predict(THIN), atol=1e-5)


def test_a_wide_sparse_matrix_is_never_made_dense():
    rows = sp.random_array((40_000, 2000), density=0.001, format="csr", dtype=np.float32, rng=0)
    fit(xgb.DMatrix(rows[:500], np.arange(500)), 1).inplace_predict(rows[:5])  # compiles

    tracemalloc.start()
    fit(matrix := xgb.DMatrix(rows, rows[:, :50].sum(axis=1)), 2).predict(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 40_000 * 2000 * 0.75


def test_the_matrix_keeps_its_own_copy_and_gives_copies():
    values, labels = X.copy(), SIGNAL.astype(np.float32)
    matrix = xgb.DMatrix(values, labels)

    values[:], labels[:], matrix.get_label()[:] = 0, 0, 0

    assert (matrix.get_data() != as_sparse(X)).nnz == 0
    np.testing.assert_array_equal(matrix.get_label(), SIGNAL.astype(np.float32))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_frame_gives_names_types_and_categories(library):
    frame, y = make_frame()
    expected, module = fit(xgb.DMatrix(frame, y)), pytest.importorskip(library)
    given = frame if module is pd else (module.table if library == "pyarrow" else module.from_pandas)(frame)

    matrix = xgb.DMatrix(given, y, enable_categorical=True)

    assert (matrix.feature_names, matrix.feature_types) == (list(frame), ["float", "c", "int", "i"])
    assert sorted(dict(matrix.get_categories().to_arrow())["town"].to_pylist()) == sorted(frame["town"].cat.categories)
    np.testing.assert_array_equal(expected.predict(matrix), expected.inplace_predict(frame))


def test_categories_match_by_label_and_an_array_holds_the_training_codes():
    frame, y = make_frame()
    other, _ = make_frame(["Oslo", "Baku", "Bern", "Lima", "Rome", "Pune"])
    booster = fit(xgb.DMatrix(frame, y))
    codes = frame.assign(town=frame["town"].cat.codes.replace(-1, np.nan)).to_numpy(float)

    for model in booster, xgb.Booster(model_file=booster.save_raw()):
        for rows in other, codes:
            np.testing.assert_array_equal(model.inplace_predict(rows), booster.inplace_predict(frame))
    for kind in xgb.DMatrix, xgb.QuantileDMatrix:
        assert (
            fit(kind(other, y), options={"xgb_model": booster}).get_dump() == fit(xgb.DMatrix(frame, y), 8).get_dump()
        )
    other.loc[0, "town"] = "Bern"
    with pytest.raises(XGBoostError, match=r"not in the training set.*Bern"):
        booster.inplace_predict(other)


def test_a_slice_takes_the_rows_of_every_field():
    margins = np.column_stack([SIGNAL, WEIGHT])
    matrix = xgb.DMatrix(as_sparse(X), GRADE, weight=WEIGHT, base_margin=margins, feature_names=list("abcde"))

    part = matrix.slice(rows := [7, 3, 3, 500])

    assert (part.get_data() != as_sparse(X[rows])).nnz == 0
    assert (part.feature_names, part.get_label().tolist()) == (list("abcde"), GRADE[rows].tolist())
    np.testing.assert_allclose(part.get_weight(), WEIGHT[rows], rtol=1e-6)
    np.testing.assert_allclose(part.get_base_margin(), margins[rows], rtol=1e-6)


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_new_labels_and_weights_reach_the_next_fit(kind):
    matrix, weights = kind(X, GRADE), WEIGHT * (np.arange(len(X)) % 9 > 0)
    fit(matrix)

    matrix.set_info(label=SIGNAL, weight=weights)

    expected = fit(xgb.DMatrix(X[weights > 0], SIGNAL[weights > 0], weight=weights[weights > 0]))
    np.testing.assert_array_equal(fit(matrix).predict(matrix), expected.predict(matrix))


def test_text_and_binary_files(tmp_path):
    values = np.nan_to_num(X)
    dump_svmlight_file(values, GRADE, str(tmp_path / "rows.txt"), query_id=QID)
    np.savetxt(tmp_path / "rows.csv", np.column_stack([values, GRADE]), delimiter=",")

    listed = xgb.DMatrix(f"{tmp_path}/rows.txt?format=libsvm")
    table = xgb.DMatrix(f"{tmp_path}/rows.csv?format=csv&label_column=5")

    assert (listed.num_nonmissing(), table.num_nonmissing()) == (np.count_nonzero(values), values.size)
    assert listed.get_group().tolist() == [40] * 15
    for matrix in listed, table, xgb.DMatrix(*make_frame()):
        matrix.save_binary(tmp_path / "rows.bin")
        assert fit(xgb.DMatrix(tmp_path / "rows.bin")).save_raw() == fit(matrix).save_raw()
    for matrix in listed, table:
        np.testing.assert_array_equal(matrix.get_data().toarray(), values)
        np.testing.assert_array_equal(matrix.get_label(), GRADE)
    with pytest.raises(XGBoostError, match="format=libsvm"):
        xgb.DMatrix(tmp_path / "rows.txt")


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix, xgb.ExtMemQuantileDMatrix])
def test_batches_give_the_model_of_all_their_rows(kind):
    parts = {0: THIN[:250], 250: as_sparse(THIN[250:400]), 400: THIN[400:]}
    rows = [slice(start, start + part.shape[0]) for start, part in parts.items()]
    source = Batches(
        *({"data": it, "label": SIGNAL[at], "weight": WEIGHT[at]} for it, at in zip(parts.values(), rows, strict=True))
    )
    whole, matrix = xgb.DMatrix(THIN, SIGNAL, weight=WEIGHT), kind(source)

    booster, history = fit_watching(matrix, [(matrix, "own"), (xgb.QuantileDMatrix(source, ref=matrix), "again")])

    assert booster.save_raw() == fit(whole).save_raw()
    assert history["own"] == history["again"] == fit_watching(whole, [(whole, "own")])[1]["own"]


def test_a_quantile_matrix_has_the_bins_that_it_was_asked_for():
    matrix = xgb.QuantileDMatrix(np.nan_to_num(X), SIGNAL, max_bin=4)
    starts, edges = matrix.get_quantile_cut()

    splits = fit(matrix, max_bin=4).trees_to_dataframe()["Split"].dropna()

    assert np.diff(starts).tolist() == [5] * 5
    assert abs(splits.to_numpy(float)[:, None] - edges).min(axis=1).max() < 1e-6
    with pytest.raises(XGBoostError, match="Inconsistent `max_bin`"):
        fit(matrix)


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_gpu_arrays_give_the_same_model_and_stay_there(cuda, kind):
    rows, expected = cuda.asarray(np.nan_to_num(X, nan=9)), fit(xgb.DMatrix(X, SIGNAL), 2, device="cpu")
    matrix = kind(rows, cuda.asarray(SIGNAL), missing=9)

    booster, history = fit_watching(matrix, [(matrix, "own")], 2)

    assert on_gpu(matrix._location)
    assert booster.save_raw() == expected.save_raw()
    assert f"{history['own']['rmse'][-1]:.17f}" in expected.eval(xgb.DMatrix(X, SIGNAL))
    np.testing.assert_array_equal(booster.inplace_predict(rows, missing=9).get(), expected.inplace_predict(X))
    np.testing.assert_array_equal(booster.predict(matrix), expected.inplace_predict(X))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: xgb.DMatrix(X * np.float64(1e39)), "`inf` or a value too large"),
        (lambda: xgb.DMatrix(SIGNAL), "2-dimensional"),
        (lambda: xgb.DMatrix(X, SIGNAL[:7]), "Invalid size for `label`"),
        (lambda: xgb.DMatrix(X, X[:, 0]), "Label contains NaN"),
        (lambda: xgb.DMatrix(X, weight=SIGNAL), "must be positive"),
        (lambda: xgb.DMatrix(X, qid=QID[::-1]), "non-decreasing"),
        (lambda: xgb.DMatrix(X, qid=QID, group=[600]), "one of `group` or `qid`"),
        (lambda: xgb.DMatrix(X, qid=QID).slice([0]), "group structure"),
        (lambda: xgb.DMatrix(X).slice([600]), "from 0 to 599"),
        (lambda: xgb.DMatrix(X, feature_names=list("abcda")), "unique"),
        (lambda: xgb.DMatrix(X, feature_names=list("abc")), "same length"),
        (lambda: xgb.DMatrix(X, feature_types="text"), "feature_types must be"),
        (lambda: xgb.DMatrix(make_frame()[0], enable_categorical=False), "enable_categorical.*town"),
        (lambda: xgb.DMatrix(pd.DataFrame({"town": ["Lima"]})), "must be int, float, bool or category"),
        (lambda: fit(xgb.DMatrix(X, SIGNAL, feature_types="c")), "Invalid categorical value"),
        (lambda: fit(xgb.DMatrix(X, GRADE, group=[5]), objective="rank:ndcg"), "groups have 5 rows"),
        (lambda: fit(xgb.DMatrix(X)), "labels are missing"),
        (lambda: xgb.QuantileDMatrix(Batches()), "at least 1 batch"),
        (lambda: xgb.QuantileDMatrix(Batches({"data": X}, {"data": X[:, :2]})), "number of columns"),
        (lambda: xgb.QuantileDMatrix(Batches({"data": X}, {"data": X, "label": GRADE})), "Some batches have label"),
    ],
)
def test_bad_data_is_refused_with_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="wieght"):
        xgb.DMatrix(X, wieght=WEIGHT)
    with pytest.raises(ValueError, match="wieght"):
        xgb.DMatrix(X).set_float_info("wieght", WEIGHT)
