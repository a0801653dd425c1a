"""Copies between the host and a GPU, and memory that others own."""

import numpy as np
import pandas as pd
import pytest

import gpuboost.xgboost as xgb
from gpuboost import Dataset, train
from gpuboost.backends import select_backend
from tests.support.binned import assert_same_data
from tests.support.helpers import assert_same_model, fit, make_table

VALUES = np.random.default_rng(0).normal(size=(3001, 7))


@pytest.fixture
def small_buffers(cuda, monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cuda.transfers.PIPELINED_BYTES", 4096)
    monkeypatch.setattr("gpuboost.backends.cuda.transfers.STAGING_BYTES", 16_384)
    monkeypatch.setattr("gpuboost.data.input.tables.BLOCK_BYTES", 32_768)
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 0)


@pytest.mark.parametrize(
    "array",
    [
        VALUES,
        np.asfortranarray(VALUES),
        np.asfortranarray(VALUES)[100:900],
        VALUES[::-2, ::3],
        VALUES.reshape(1, -1),
        VALUES.ravel().astype(">f4"),
        VALUES.astype(np.longdouble),
        VALUES > 0,
    ],
    ids=["rows", "columns", "some of each column", "strided", "one line", "big-endian", "long double", "bool"],
)
def test_an_array_of_any_layout_goes_up_in_pieces(small_buffers, array):
    backend = select_backend("cuda", 1)

    with backend.active():
        first, second = backend.put(array), backend.put(array[::-1])

    np.testing.assert_array_equal(first.get(), array)
    np.testing.assert_array_equal(second.get(), array[::-1])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_host_table_goes_up_once_and_through_pinned_memory(emulated, small_buffers, form):
    X, y = make_table(6000, 20)

    booster = fit(form(X), y, device="cuda", n_estimators=1, max_depth=2)
    sent_to_fit = emulated.bytes_sent
    predictions = booster.predict(form(X))

    assert emulated.pageable_bytes_sent == 0
    assert X.nbytes < sent_to_fit < 1.5 * X.nbytes
    assert X.nbytes < emulated.bytes_sent - sent_to_fit < 1.01 * X.nbytes
    np.testing.assert_array_equal(predictions, fit(X, y, n_estimators=1, max_depth=2).predict(X))


def test_a_block_goes_up_while_the_kernels_of_the_one_before_may_run(emulated, small_buffers, cuda, monkeypatch):
    X, y = make_table(6000, 8)
    booster, overlaps, upload = fit(X, y, n_estimators=1), [], cuda.ndarray.set

    def spy(array, values, stream):
        kernels = cuda.cuda.get_current_stream()
        overlaps.append(not stream.follows((kernels.ptr, kernels.clock[kernels.ptr])))
        upload(array, values, stream)

    monkeypatch.setattr(cuda.ndarray, "set", spy)
    booster.device = "cuda"
    booster.predict(X)

    assert len(overlaps) > 10
    assert all(overlaps[1:])


def test_a_source_may_refill_its_pinned_buffer_for_each_batch(cuda):
    X, y = make_table(900, 4)
    buffer = np.frombuffer(cuda.cuda.alloc_pinned_memory(X[:300].nbytes), X.dtype, X[:300].size).reshape(300, 4)

    def batches():
        for start in range(0, 900, 300):
            buffer[...] = X[start : start + 300]
            yield buffer, y[start : start + 300]

    assert_same_data(Dataset.from_batches(batches, device="cuda"), Dataset(X, y))


@pytest.mark.parametrize("reader", ["Dataset", "QuantileDMatrix", "DMatrix"])
def test_a_source_may_refill_its_gpu_buffer_on_a_stream_of_its_own(cuda, reader):
    X, y = make_table(900, 4)
    buffer, own_stream = cuda.asarray(X[:300]), cuda.cuda.Stream(non_blocking=True)
    cuda.cuda.get_current_stream().synchronize()

    def refill(start):
        buffer.set(X[start : start + 300], own_stream)
        own_stream.synchronize()
        return buffer, y[start : start + 300]

    class Source(xgb.DataIter):
        starts = iter(range(0, 900, 300))

        def reset(self):
            self.starts = iter(range(0, 900, 300))

        def next(self, input_data):
            if (start := next(self.starts, None)) is not None:
                input_data(**dict(zip(["data", "label"], refill(start), strict=True)))
            return start is not None

    if reader == "Dataset":
        assert_same_data(Dataset.from_batches(lambda: map(refill, range(0, 900, 300))), Dataset(X, y))
    else:
        found, expected = (xgb.train({}, data, 1) for data in (getattr(xgb, reader)(Source()), xgb.DMatrix(X, y)))
        assert found.get_dump() == expected.get_dump()


@pytest.fixture
def rmm_pool(emulated, cuda, monkeypatch):
    """As after `rmm.reinitialize(pool_allocator=True)` and `import cudf`: the driver counts the pool as taken."""
    left = [8 << 20]

    def allocate(n_bytes):
        if n_bytes > left[0]:
            raise MemoryError("std::bad_alloc: out_of_memory: Maximum pool size exceeded")
        left[0] -= n_bytes
        return lambda: left.append(left.pop() + n_bytes)

    monkeypatch.setattr(emulated, "free_bytes", 1000)
    cuda.cuda.set_allocator(allocate)


def test_a_fit_uses_the_room_in_another_allocators_pool(emulated, rmm_pool):
    X, y = make_table(3000, 3)
    params = {"n_estimators": 1, "max_depth": 2, "max_bin": 300, "eval_set": [(X, y)]}

    booster = fit(X, y, device="cuda", **params)

    assert_same_model(booster, fit(X, y, **params))
    assert [launch.kernel for launch in emulated.launches].count("assign_bins") == 1  # so nothing was streamed


def test_a_fit_that_another_allocators_pool_cannot_hold_names_its_total(rmm_pool):
    data = Dataset(*make_table(300_000, 3))

    with pytest.raises(MemoryError, match=r"\d\d,\d{3},\d{3} more bytes are needed"):
        train(data, n_estimators=1, device="cuda")


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("long_line", [10, 1000])
def test_lines_are_sorted_with_nan_last(cuda, monkeypatch, dtype, long_line):
    monkeypatch.setattr("gpuboost.backends.cuda.sorting.LONG_LINE", long_line)
    values = (VALUES[:50].T * 100).astype(dtype, order="C")
    backend, lines = select_backend("cuda", 1), cuda.asarray(values)
    order = backend.argsort_rows(lines).get()
    np.testing.assert_array_equal(np.take_along_axis(values, order, axis=1), np.sort(values))
    if dtype != "i4":
        values[:, :7] = [np.nan, -np.nan, np.inf, -np.inf, 1e-42, -1e-42, 0]
    lines = cuda.asarray(values)

    backend.sort_rows(lines)

    np.testing.assert_array_equal(lines.get(), np.sort(values))
