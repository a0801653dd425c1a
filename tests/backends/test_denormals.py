"""CuPy's own kernels read and write denormal float32 numbers as 0. Features must keep them on a GPU too."""

import importlib

import numpy as np
import pytest
import scipy.sparse

from gpuboost.backends.casting import convert_exactly, copy_exactly
from gpuboost.data.input.arrays import stack_columns
from gpuboost.data.input.tables import read_table
from gpuboost.data.input.traits import Column
from gpuboost.xgboost import DMatrix
from tests.support.helpers import fit, make_table

TINY = np.float32(1e-40)
EDGES = [0.0, -0.0, 2.0**-149, -(2.0**-149), 2.0**-150, 1.5 * 2.0**-149, 1e-40, 2.0**-126 - 2.0**-150, 0.1, -np.inf]


@pytest.mark.sanitized
@pytest.mark.parametrize(("source", "target"), [("f4", "f8"), ("f8", "f4"), ("f4", "f4")])
@pytest.mark.parametrize("order", ["C", "F"])
def test_conversions_give_numpys_bits(cuda, source, target, order):
    values = np.array(EDGES).astype(source).reshape(5, 2, order=order)
    copied = cuda.empty(values.shape, target, order)

    copy_exactly(copied, cuda.asarray(values))
    converted = convert_exactly(cuda.asarray(values), np.dtype(target))

    assert copied.get().tobytes() == converted.get().tobytes() == values.astype(target).tobytes()


def test_shap_values_and_partial_dependence_of_denormal_features(cuda):
    X, y = make_table(200, 3)
    X *= TINY
    booster = fit(X, y, n_estimators=2, max_depth=3)

    np.testing.assert_array_equal(booster.shap_values(cuda.asarray(X)).get(), booster.shap_values(X))
    curves = [booster.partial_dependence(table, 0, 5).values for table in (cuda.asarray(X), X)]
    np.testing.assert_array_equal(*curves)


def test_a_float32_column_keeps_its_denormals_beside_a_float64_one(cuda):
    columns = np.full(3, TINY), np.ones(3)

    values, *_ = stack_columns([Column(cuda.asarray(column)) for column in columns], 3, None)

    np.testing.assert_array_equal(values.get(), np.column_stack(columns))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_denormals_survive_beside_category_codes_that_need_float64(cuda, monkeypatch, is_sparse):
    monkeypatch.setattr("gpuboost.data.input.tables.code_type", lambda _: np.dtype("f8"))
    X = np.array([[TINY, 7]], "f4")
    sparse = importlib.import_module("cupyx.scipy.sparse").csr_matrix(scipy.sparse.csr_matrix(X))

    values = read_table(sparse if is_sparse else cuda.asarray(X), categories=[None, np.array([5.0, 7.0])]).values

    assert (values.values if is_sparse else values).get().ravel().tolist() == [float(TINY), 1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("missing", "n_kept"), [(0, 3), (-0.0, 3), (float(TINY), 4), (1, 4)])
def test_xgboosts_missing_value_blanks_only_itself(cuda, dtype, missing, n_kept):
    X = np.array([[0.0, -0.0, TINY, -TINY, 1]], dtype)

    on_gpu, on_host = (DMatrix(table, missing=missing).get_data() for table in (cuda.asarray(X), X))

    assert on_gpu.nnz == on_host.nnz == n_kept
    assert on_gpu.data.tobytes() == on_host.data.tobytes()
