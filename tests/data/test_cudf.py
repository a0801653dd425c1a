"""cuDF tables stay on the GPU. Where cuDF is absent, pandas columns that refuse to reach the host stand in for it."""

import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gpuboost import GPUBoostClassifier
from gpuboost.data.input.row_values import read_column
from gpuboost.data.input.tables import read_table
from gpuboost.utils.arrays import on_gpu
from gpuboost.xgboost import XGBClassifier
from tests.support.helpers import assert_same_model, make_table


def to_device(value):
    kinds = {pd.DataFrame: DataFrame, pd.Series: Series}
    if hasattr(value, "tz_convert") and type(value) not in kinds:  # the `dt` accessor
        return Forwarder(value)
    return kinds[type(value)](value) if type(value) in kinds else value


class Forwarder:
    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        assert name not in ("to_numpy", "to_list", "tolist", "to_arrow", "values"), f"{name} leaves the GPU"
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self.host, name)
        return (lambda *args, **kwargs: to_device(member(*args, **kwargs))) if callable(member) else to_device(member)

    def __len__(self):
        return len(self.host)

    def __getitem__(self, key):
        return to_device(self.host[key])


class DataFrame(Forwarder):
    def to_cupy(self):
        return sys.modules["cupy"].stack([self[name].to_cupy() for name in self.host], axis=1)


class Series(Forwarder):
    """As in cuDF, a column keeps a nullable type of pandas, and a column of a NumPy type may have nulls too."""

    def __init__(self, host, dtype=None):
        self.host, self.dtype = host, host.dtype if dtype is None else dtype

    def astype(self, dtype):
        dtype = np.dtype(dtype)
        nullable = "boolean" if dtype.kind == "b" else dtype.name.title().replace("Ui", "UI")
        return Series(self.host.astype(dtype).astype(nullable).mask(self.host.isna()), dtype)

    def to_cupy(self, na_value=None):
        assert np.can_cast(self.dtype, self.dtype)  # cuDF asks CuPy this, which is a TypeError for pandas' types
        assert na_value is not None or not self.host.hasnans, "Column must have no nulls."
        return sys.modules["cupy"].asarray(self.host.to_numpy(self.dtype, na_value=na_value or 0))

    def factorize(self):
        indices, found = self.host.factorize()
        return sys.modules["cupy"].asarray(indices.astype(np.int8)), SimpleNamespace(to_pandas=lambda: found)


@pytest.fixture
def from_pandas(cuda, monkeypatch):
    if importlib.util.find_spec("cudf"):
        return importlib.import_module("cudf").from_pandas
    module = SimpleNamespace(DataFrame=DataFrame, Series=Series, Index=pd.Index, __version__="26.8.0", __name__="cudf")
    monkeypatch.setitem(sys.modules, "cudf", module)
    return to_device


def test_a_cudf_table_gives_the_model_of_pandas_without_leaving_the_gpu(from_pandas):
    X, signal = make_table(120, 3, missing=0.1)
    times = pd.to_datetime(np.round(X[:, 2] * 1e5), unit="s", utc=True)
    frame = pd.DataFrame({"x": X[:, 0], "count": pd.array(np.round(X[:, 1]), "Int64"), "plain": np.arange(120)})
    frame = frame.assign(town=["Oslo", "Lima", None] * 40, flag=pd.array([True, None, False, True] * 30))
    frame = frame.assign(at=times.as_unit("ns").tz_convert("Asia/Tokyo"), span=(times - times.min()).as_unit("s"))
    y = pd.Series(signal > 0)
    expected = GPUBoostClassifier(n_estimators=2, max_depth=3, device="cpu").fit(frame, y)

    model = GPUBoostClassifier(n_estimators=2, max_depth=3).fit(from_pandas(frame), from_pandas(y))

    np.testing.assert_array_equal(read_table(from_pandas(frame)).values.get(), read_table(frame).values)
    assert on_gpu(read_column(from_pandas(y), "y", 120))
    assert_same_model(model.booster_, expected.booster_)
    shares = model.predict_proba(from_pandas(frame[frame.columns[::-1]]))
    np.testing.assert_array_equal(shares.get(), expected.predict_proba(frame))


@pytest.mark.parametrize("dtype", ["Int64", "UInt8", "Float32", "Float64", "boolean"])
def test_nullable_types_are_read_with_and_without_nulls(from_pandas, dtype):
    frame = pd.DataFrame({"full": pd.array([1, 0, 1], dtype), "gappy": pd.array([0, None, 1], dtype)})

    np.testing.assert_array_equal(read_table(from_pandas(frame)).values.get(), [[1, 0], [0, np.nan], [1, 1]])
    np.testing.assert_array_equal(read_column(from_pandas(frame["full"]), "y", 3).get(), [1, 0, 1])


@pytest.mark.parametrize("columns", ["y", ["y"]], ids=["series", "frame"])
def test_the_xgboost_classifier_takes_labels_of_a_nullable_type(from_pandas, columns):
    X, signal = make_table(60, 2)
    y = pd.DataFrame({"y": pd.array(signal > 0, "Int64")})[columns]

    model = XGBClassifier(n_estimators=2).fit(X, from_pandas(y))

    np.testing.assert_array_equal(model.predict_proba(X), XGBClassifier(n_estimators=2).fit(X, y).predict_proba(X))
