"""Every way to compute derived features gives the same bits, and a format that cannot hold them refuses by name."""

import dataclasses

import numpy as np
import pytest

from gpuboost import Dataset, GPUBoostRegressor, train
from gpuboost.backends import select_backend
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.features import (
    Arithmetic,
    CategoryCount,
    CategoryPair,
    CategoryTerm,
    NumericTerm,
    Projection,
)
from gpuboost.data.derived.program import Program
from gpuboost.data.derived.widening import widen_values
from gpuboost.data.input.schema import Schema
from gpuboost.serving.row_widener import RowWidener, widening_kernels
from gpuboost.utils.arrays import to_host
from tests.support.derived import (
    FRAME,
    NEW,
    NEW_Y,
    Y,
    as_numbers,
    make_dataset,
)


@pytest.fixture(scope="module")
def schema():
    """Every kind of step, also on derived sources, and with categories that came after the features did."""
    rng = np.random.default_rng(0)
    features = [Arithmetic(sign, 0, 1, factor) for sign in "+-*/" for factor in (1, -0.3)]
    features += [CategoryPair(2, 3, np.flatnonzero(rng.random(24) < 0.6)), CategoryCount(3, [5, 1, 9])]
    terms = [NumericTerm(0, 0.1, 1 / 3, -1, 2), CategoryTerm(2, rng.normal(size=5)), NumericTerm(10, -0.7, 1e-3)]
    features += [CategoryPair(12, 2, [1, 7, 8, 20, 33]), Projection("fit", terms), Arithmetic("/", 15, 13)]
    first = Schema(None, [None, None, np.arange(5.0), np.arange(3.0)]).with_derived(features)
    categories = [None, None, np.arange(-1.0, 6), *first.categories[3:]]
    return dataclasses.replace(first, categories=categories, derived=first.derived_for(categories))


def make_rows(dtype):
    rng = np.random.default_rng(1)
    extremes = [0, -0.0, np.inf, -np.inf, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal * 7]
    numbers = np.where(rng.random((900, 2)) < 0.3, rng.choice(extremes, (900, 2)), rng.normal(size=(900, 2)))
    rows = np.c_[numbers, rng.integers(0, [7, 3], (900, 2))]
    return np.where(rng.random(rows.shape) < 0.1, np.nan, rows).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_kernels_give_the_bits_of_numpy(schema, dtype, device):
    rows = make_rows(dtype)
    expected = widen_values(rows, schema)
    backend = select_backend(device, 1)
    widening_kernels.run()

    with backend.active():
        block = backend.put(rows)
        by_formula = Program(*map(backend.put, Program.of(schema))).widen(block, expected.shape[1], backend)
        found = [to_host(by_formula), to_host(widen_values(block, schema)), RowWidener(schema).widen(rows)]

    assert np.isfinite(expected).sum(axis=0).min() > 20
    for wide in found:
        np.testing.assert_array_equal(wide, expected)


def run_onnx(proto, inputs):
    return pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString()).run(None, inputs)


def test_the_onnx_graph_gives_the_bits_of_numpy(schema):
    pytest.importorskip("onnx")
    from gpuboost.onnx_format.graph import Graph
    from gpuboost.onnx_format.inputs import add_features

    rows = make_rows("f8")
    expected = widen_values(rows, schema)[:, 4:]
    for feature in (12, 14):  # the graph counts codes from 1, and has one for missing values
        expected[:, feature - 4] = 1 + np.nan_to_num(expected[:, feature - 4], nan=len(schema.categories[feature]))
    graph = Graph([])
    graph.add_output("wide", add_features(graph, schema, rows.dtype, np.arange(4, 17), []), rows.dtype, (13,))

    (wide,) = run_onnx(graph.proto, {"X": rows - [0, 0, 1, 0]})

    np.testing.assert_array_equal(wide, expected)


@pytest.mark.parametrize("is_continued", [False, True])
def test_onnx_takes_the_user_s_own_columns(model, is_continued):
    onnx = pytest.importorskip("onnx")
    if is_continued:
        model = GPUBoostRegressor(n_estimators=5).fit(NEW, NEW_Y, init_model=model)
    proto = model.to_onnx()
    onnx.checker.check_model(proto, full_check=True)

    (found,) = run_onnx(proto, {name: NEW.fillna({"city": "", "sector": ""})[name].to_numpy() for name in NEW})

    np.testing.assert_allclose(found, model.predict(NEW), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_onnx_takes_a_matrix(dtype):
    pytest.importorskip("onnx")
    X = as_numbers(FRAME)[:, :3].astype(dtype)
    model = train(with_derived(Dataset(X, Y), [Arithmetic("/", 0, 1)]), n_estimators=5)

    np.testing.assert_allclose(run_onnx(model.to_onnx(dtype=dtype), {"X": X})[0], model.predict(X), rtol=1e-12)


def test_xgboost_refuses_by_name_those_that_the_trees_use(tmp_path):
    model = train(make_dataset(FRAME, FRAME["price"] < 2 * FRAME["area"]), n_estimators=1, max_depth=1)

    with pytest.raises(ValueError, match=r"cannot compute the derived features \['price / area'\]"):
        model.save_xgboost(tmp_path / "model.json")


def test_xgboost_takes_a_model_whose_trees_use_none(xgb):
    X = as_numbers(FRAME)[:, :3].astype("f4")
    model = train(with_derived(Dataset(X, Y), [Arithmetic("-", 0, 0)]), n_estimators=5)

    np.testing.assert_allclose(model.to_xgboost().inplace_predict(X), model.predict(X), rtol=1e-5)
