"""The same values are read alike from every container, type and unit."""

import datetime as dt
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRegressor
from gpuboost.data.input.tables import read_table
from tests.support.helpers import assert_same_model, fit, make_table

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DAY = 86_400e6
NAN = np.nan


def containers(column):
    """An Arrow array as the only column of every kind of table."""
    table = pa.table({"x": pa.chunked_array([column[:1], column[1:]])})
    yield from (table, pa.record_batch({"x": column}), pl.from_arrow(table))
    yield from (table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype), table.to_pandas().convert_dtypes())
    objects = column.to_pylist()
    yield pd.DataFrame({"x": pd.Series(objects, dtype=object)})
    yield pl.DataFrame({"x": pl.Series(objects, dtype=pl.Object)})
    yield [[value] for value in objects]


def assert_reads(X, expected):
    table = read_table(X)
    np.testing.assert_array_equal(table.values.astype(float)[:, 0], expected, err_msg=str(type(X)))
    assert table.categories is None


INSTANTS = [dt.datetime(1969, 12, 31, 23, 59, 59), dt.datetime(2024, 2, 29, 12, 0, 1)]
CASES = [
    *[(kind, [0, 127], [0, 127]) for kind in ("int8", "uint8", "int16", "uint16", "int32", "uint32")],
    *[(kind, [2**53 - 1, 2**53], [2**53 - 1, 2**53]) for kind in ("int64", "uint64")],
    *[(kind, [-0.5, np.inf], [-0.5, np.inf]) for kind in ("float16", "float32", "float64")],
    ("bool", [True, False], [1, 0]),
    (pa.decimal128(30, 18), [Decimal("1.1"), Decimal("-123456.789")], [1.1, -123456.789]),
    *[(kind, [dt.date(1969, 12, 31), dt.date(9999, 12, 31)], [-DAY, 2_932_896 * DAY]) for kind in ("date32", "date64")],
    *[
        (pa.timestamp(unit, zone), INSTANTS, [-1e6, 1_709_208_001e6])
        for unit in ("s", "ms", "us", "ns")
        for zone in (None, "UTC", "Asia/Kolkata")
    ],
    *[(pa.duration(unit), [dt.timedelta(-1), dt.timedelta(0, 3)], [-DAY, 3e6]) for unit in ("s", "ms", "us", "ns")],
    *[(kind, [dt.time(0, 0, 1), dt.time(12)], [1e6, DAY / 2]) for kind in ("time32[s]", "time64[us]", "time64[ns]")],
]


@pytest.mark.parametrize("has_null", [False, True])
@pytest.mark.parametrize(("kind", "given", "expected"), CASES, ids=[str(case[0]) for case in CASES])
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # pandas tries infinity as an integer
def test_each_type_is_the_same_number_everywhere(kind, given, expected, has_null):
    for X in containers(pa.array(given + [None] * has_null, kind)):
        assert_reads(X, expected + [NAN] * has_null)
        if not isinstance(X, list):
            assert read_table(X[:0]).values.shape == (0, 1)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.arrays.SparseArray([0, 0, 3]), [0, 0, 3]),
        (pd.arrays.SparseArray([1.5, NAN]), [1.5, NAN]),
        (pd.arrays.SparseArray([True, False]), [1, 0]),
        (pd.PeriodIndex(["1970-02", None], freq="M"), [31 * DAY, NAN]),
        (pd.Series([1, pd.NA, pd.NaT, Decimal("NaN"), np.float32(2)], dtype=object), [1, NAN, NAN, NAN, 2]),
        (pd.Series([pd.Timestamp(1500), np.datetime64(1500, "ns")], dtype="O"), [1.5, 1.5]),
        (pd.Series([pd.Timedelta(-1500), np.timedelta64(1500, "ns")], dtype="O"), [-1.5, 1.5]),
        (pd.Series([dt.datetime(1970, 1, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")), dt.date(1970, 1, 2)]), [0, DAY]),
    ],
    ids=range(8),
)
def test_types_that_only_pandas_has(column, expected):
    assert_reads(pd.DataFrame({"x": column, "other": 0}), expected)


@pytest.mark.parametrize("unit", ["Y", "M", "D", "6h", "s", "us", "ns"])
def test_arrays_of_times(unit):
    times = np.array([["1971"], ["NaT"], ["1969"]], "M8[Y]").astype(f"M8[{unit}]")

    assert_reads(times, [365 * DAY, NAN, -365 * DAY])
    assert_reads(times.astype(times.dtype.newbyteorder()), [365 * DAY, NAN, -365 * DAY])
    assert_reads(np.ma.array(times, mask=[1, 0, 0]), [NAN, NAN, -365 * DAY])


def test_a_span_of_months_is_refused():
    with pytest.raises(ValueError, match=r"column 0.*no fixed length"):
        read_table(np.ones((2, 1), "m8[M]"))


def test_a_model_fitted_on_seconds_predicts_on_any_unit_and_zone():
    y = np.arange(200) % 8 % 2
    seconds = pd.Series(np.datetime64("2024-03-31T00:59:56") + np.arange(200) % 8)
    booster = fit(seconds.to_frame("at"), y, n_estimators=30, learning_rate=0.5)

    for times in (seconds.dt.as_unit("ns"), seconds.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")):
        assert_same_model(fit(times.to_frame("at"), y, n_estimators=30, learning_rate=0.5), booster)
        np.testing.assert_allclose(booster.predict(times.to_frame("at")), y, atol=0.01)


def test_categories_of_times_match_across_units_and_zones():
    days = pd.to_datetime(["1970-01-02", None, "1970-01-01"], utc=True)

    for times in (days.as_unit("s"), days.as_unit("ns").tz_convert("Asia/Tokyo")):
        table = read_table(pd.DataFrame({"day": pd.Categorical(times)}))
        assert table.categories[0].tolist() == [0, DAY]
        np.testing.assert_array_equal(table.values[:, 0], [1, NAN, 0])


@pytest.mark.parametrize("labels", [["b", None, "a", "b"], ["a\0b", "a\0c", None, "a"], ["1", "01", "1.0", None]])
def test_text_is_categorical_everywhere(labels):
    ordered = sorted(set(labels) - {None})
    for X in [*containers(pa.array(labels)), np.array(labels, object)[:, None]]:
        table = read_table(X)
        assert table.categories[0].tolist() == ordered
        assert [None if np.isnan(code) else ordered[int(code)] for code in table.values[:, 0]] == labels


def test_rows_that_mix_text_and_numbers_give_the_model_of_a_frame():
    frame = pd.DataFrame({0: ["a", "b", "c"] * 20, 1: np.arange(60) / 2})
    y = (frame[0] == "b") * frame[1]

    for rows in (frame.to_numpy(), frame.to_numpy().tolist()):
        assert_same_model(fit(rows, y, n_estimators=3), fit(frame, y, n_estimators=3))


def test_each_column_of_a_list_keeps_its_own_type():
    assert read_table([[np.timedelta64(2, "s"), 3]]).values.tolist() == [[2e6, 3]]
    assert read_table([[UUID(int=1), 3]]).categories[0].tolist() == [str(UUID(int=1))]
    with pytest.warns(UserWarning, match="column 1"):
        read_table([[0.5, 2**60], [0.5, 2**60 + 1]])
    with pytest.raises(ValueError, match=r"column 1.*too large"):
        read_table([[0.5, 10**400]])


def test_a_column_of_the_null_type_is_missing_to_any_model():
    for column in ([1.0, 2.0, None], ["a", "b", None]):
        booster = fit(pd.DataFrame({"x": column * 9}), [0, 1, 5] * 9, n_estimators=20, learning_rate=1)
        for X in containers(pa.nulls(2)):
            np.testing.assert_allclose(booster.predict(X), 5, atol=0.01)


@pytest.mark.parametrize("column", [[[1], [2]], [{"a": 1}] * 2, [b"a", b"b"]], ids=str)
def test_a_type_that_means_nothing_is_named(column):
    for X in list(containers(pa.array(column)))[:-1]:
        with pytest.raises((TypeError, ValueError), match="column 'x'"):
            read_table(X)


@pytest.mark.parametrize("has_null", [False, True])
def test_integers_that_float64_merges_draw_a_warning(has_null):
    ids = pa.array([2**60, 2**60 + 1] + [None] * has_null)
    columns = pd.array(ids.to_pylist(), "Int64"), [2**63, 2**63 + 1], [-(2**60), -(2**60) - 1]
    tables = [X for X in containers(ids) if not isinstance(X, pd.DataFrame)]  # to_pandas may have rounded them
    tables += [pd.DataFrame({"x": column, "other": 0.5}) for column in columns]

    for X in [*tables, np.datetime64("2024-01-01", "ns") + np.arange(9)[:, None]]:
        with pytest.warns(UserWarning, match=r"column ('x'|0) .*equal as float64"):
            read_table(X)


def test_wide_integers_that_stay_apart_are_read_in_silence():
    hashes = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64)

    for X in (hashes[:, None], *containers(pa.array(hashes))):
        assert_reads(X, hashes.astype(float))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrices_and_read_only_memory_maps(tmp_path):
    X, y = make_table(100, 3)
    np.save(tmp_path / "X.npy", X)

    for table in (np.matrix(X), np.load(tmp_path / "X.npy", mmap_mode="r"), tuple(map(tuple, X))):
        assert_same_model(fit(table, y, n_estimators=2), fit(X, y, n_estimators=2))


def test_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

    assert_reads(np.array([[1.5], [2.0**100]], bfloat16), [1.5, 2.0**100])


def test_labels_and_weights_come_in_any_container():
    X, signal = make_table(100, 2)
    y, weights = np.where(signal > 0, "yes", "no"), np.arange(100) % 3
    expected = GPUBoostClassifier(n_estimators=2).fit(X, y, weights)

    for wrap in (list, pd.Series, pd.array, pl.Series, pa.array, lambda values: pa.chunked_array([values])):
        model = GPUBoostClassifier(n_estimators=2).fit(X, wrap(y), wrap(weights))
        assert_same_model(model.booster_, expected.booster_)
        assert model.classes_.tolist() == ["no", "yes"]


ODD_NAMES = ["", "*", "^a$", "a", "a\nb", " a", "Leaf", "0", "None", "a.b", "\0", "😀", "column"]


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize("kind", ["float", "text", "time", "flag"])
def test_any_text_is_a_column_name(library, kind, tmp_path):
    names = ODD_NAMES + ["\ud800"] * (library == "pandas")
    values = {"float": [0.5, 1.5], "text": ["a", "b"], "time": INSTANTS, "flag": [True, None]}[kind]
    columns = {name: [values[row % len(names) == at] for row in range(140)] for at, name in enumerate(names)}
    y = np.arange(140) % len(names)

    def frame(order):
        if library == "pandas":
            return pd.DataFrame(dict(enumerate(map(columns.get, order)))).set_axis(pd.Index(order, object), axis=1)
        return (pl.DataFrame if library == "polars" else pa.table)({name: columns[name] for name in order})

    GPUBoostRegressor(n_estimators=9, learning_rate=1, max_depth=0).fit(frame(names), y).save_model(tmp_path / "m")
    booster = Booster.load(tmp_path / "m")

    assert booster.feature_names == names
    np.testing.assert_allclose(booster.predict(frame(names[::-1])), y, atol=0.01)
    assert len(set(booster.trees_to_dataframe()["Feature"]) & set(names)) >= len(names) - 1
    with pytest.raises(ValueError, match=r"lacks.*\['\*'\]"):
        booster.predict(frame([name for name in names if name != "*"]))


def test_a_repeated_arrow_column_is_named():
    with pytest.raises(ValueError, match="more than one column named 'b'"):
        read_table(pa.record_batch([[1], [2], [3]], names=["a", "b", "b"]))


def test_a_fit_and_a_prediction_change_no_input():
    X, y = make_table(200, 2, missing=0.2)
    frame = pd.DataFrame({"x": X[:, 0], "at": pd.to_datetime(X[:, 1], unit="D"), "town": pd.Categorical(y > 0)})
    inputs = frame, pd.Series(y), pd.Series(np.arange(200) % 3 / 2)
    before = [given.copy() for given in inputs]

    GPUBoostRegressor(n_estimators=2, categorical_features=["x"]).fit(*inputs).predict(frame)

    assert all(given.equals(copy) for given, copy in zip(inputs, before, strict=True))
