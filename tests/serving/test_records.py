"""Records mean what frames mean, however many there are and whichever reader takes them."""

import collections
import datetime as dt
import json
import types
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.data.input.quantities import parse_time, read_quantity
from gpuboost.data.input.tables import read_table

N_ROWS, ID = 400, 2**60
CATEGORICAL = ["shop", "customer", "opening"]


def make_frame(seed):
    """A column of every kind, each with gaps. Seeds above 0 have categories that seed 0 lacks."""
    rng, n_levels = np.random.default_rng(seed), 4 + min(seed, 1)
    levels = rng.integers(0, n_levels, (4, N_ROWS))
    columns = {
        "area": rng.normal(size=N_ROWS),
        "rooms": pd.array(rng.integers(0, 9, N_ROWS), "Int64"),
        "is_new": pd.array(rng.random(N_ROWS) < 0.5, "boolean"),
        "town": np.array(["Lima", "Oslo", "7", "", "Baku"])[levels[0]],
        "shop": pd.array(levels[1] * 10 - 10, "Int64"),
        "customer": pd.array(ID + levels[2], "Int64"),
        "opening": pd.Timestamp("2020-01-01") + pd.to_timedelta(levels[3], "D"),
        "sold": pd.to_datetime(rng.integers(0, 2 * 10**18, N_ROWS), utc=True).tz_convert("Europe/Oslo"),
        "wait": pd.to_timedelta(rng.integers(-(10**15), 10**15, N_ROWS)),
        "hour": [dt.time(*parts) for parts in rng.integers(0, [24, 60, 60, 10**6], (N_ROWS, 4)).tolist()],
    }
    frame = pd.DataFrame(columns)
    return frame.mask(rng.random(frame.shape) < 0.1)


def as_objects(frame):
    rows = frame.astype(object).to_dict("records")
    return [{key: None if pd.isna(value) else value for key, value in row.items()} for row in rows]


def as_json(frame):
    return json.loads(json.dumps(as_objects(frame), default=lambda time: time.isoformat()))


def by_column(records):
    return {key: [record[key] for record in records] for key in records[0]}


def read(X, model):
    return read_table(read_table(X, model.schema), categories=model.categories).values


FRAME = make_frame(0)
Y = np.random.default_rng(0).normal(size=N_ROWS)
RECORD = as_json(FRAME.dropna())[0]


@pytest.fixture(scope="module")
def estimator():
    return GPUBoostRegressor(n_estimators=30, categorical_features=CATEGORICAL, n_jobs=1).fit(FRAME, Y)


@pytest.fixture(scope="module")
def booster(estimator):
    return estimator.booster_


CONTAINERS = {
    "JSON": as_json,
    "JSON by column": lambda frame: by_column(as_json(frame)),
    "objects": as_objects,
    "objects by column": lambda frame: by_column(as_objects(frame)),
    "rows": lambda frame: [list(record.values()) for record in as_objects(frame)],
    "pandas": lambda frame: frame,
    "pandas of categories": lambda frame: frame.astype(dict.fromkeys(["town", "shop"], "category")),
    "pandas, shuffled": lambda frame: frame.assign(extra="x").iloc[:, ::-1],
    "pandas of JSON": lambda frame: pd.DataFrame(as_json(frame), dtype=object),
    "polars": pl.from_pandas,
    "polars, shuffled": lambda frame: pl.from_pandas(frame.assign(extra="x").iloc[:, ::-1]),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("seed", [1, 2])
def test_every_container_of_every_size_is_read_as_the_frame_is(container, seed, booster):
    frame, convert, model = make_frame(seed), CONTAINERS[container], booster.model
    expected = read(frame, model)

    np.testing.assert_array_equal(read(convert(frame), model), expected)
    for rows in [slice(0, 40), *(slice(row, row + 1) for row in range(12))]:
        X = convert(frame.iloc[rows])
        np.testing.assert_array_equal(model.row_reader.read(X), expected[rows])
        np.testing.assert_array_equal(read(X, model), expected[rows])


ODD_VALUES = [
    *(None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), True, False, np.True_, 0, 7, 7.0, -0.0, 10, 0.5, np.inf),
    *(np.float32(10), np.int8(10), np.uint64(ID), Decimal(10), ID, ID + 1, ID + 99, float(ID), 10**400, 1j),
    *("7", "7.0", "10", str(ID), "True", "", "Oslo", "oslo", np.str_("Oslo"), np.str_("1.5"), b"Oslo", {"a": 1}),
    *("2020-01-02", "2020-01-02T01:00+01:00", "09:30", "PT1H", dt.date(2020, 1, 2), dt.time(9), dt.timedelta(1)),
    *(np.datetime64("2020-01-02"), np.timedelta64(10, "ns"), pd.Timestamp("2020-01-02"), pd.Period("2020-01")),
]


@pytest.mark.parametrize("key", RECORD)
def test_the_shortcut_never_disagrees_with_the_rule(key, booster):
    n_taken = 0
    for value in ODD_VALUES:
        record = RECORD | {key: value}
        if (found := booster.model.row_reader.read(record)) is not None:
            np.testing.assert_array_equal(found, read(record, booster.model), err_msg=repr(value))
            n_taken += 1

    assert 3 <= n_taken < len(ODD_VALUES)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32", "bool", "Int8", "float[pyarrow]"])
def test_one_row_of_a_frame_takes_the_shortcut_whatever_its_type_of_number(dtype, booster):
    row = FRAME.dropna()[:1].assign(area=1).astype({"area": dtype})

    np.testing.assert_array_equal(booster.model.row_reader.read(row), read(row, booster.model))


def test_one_row_of_numbers_keeps_a_wide_id_that_the_fit_had_as_text():
    model = train(Dataset(pd.DataFrame({"x": [0.5, 1.5], "id": ["none", str(ID + 1)]}), [0, 1]), n_estimators=1).model
    row = pd.DataFrame({"x": [0.5], "id": pd.Categorical([ID + 1])})

    assert read(row, model).tolist() == [[0.5, 0]]
    assert model.row_reader.read(row) is None


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_a_category_that_no_row_has_is_not_read(convert):
    frame = pd.DataFrame({"town": pd.Categorical(["Oslo", None, "Baku", "Oslo"], ["Oslo", "Lima", "Baku"])})

    table = read_table(convert(frame))

    assert table.categories[0].tolist() == ["Baku", "Oslo"]
    np.testing.assert_array_equal(table.values[:, 0], [1, np.nan, 0, 1])


def test_every_method_takes_records(estimator, in_batches):
    frame = make_frame(1)[:20]
    classifier = GPUBoostClassifier(n_estimators=5, categorical_features=CATEGORICAL, n_jobs=1).fit(FRAME, Y > 0)
    methods = [estimator.predict, estimator.apply, estimator.shap_values, estimator.booster_.predict_outputs]

    for method in [*methods, classifier.predict, classifier.predict_proba, classifier.decision_function]:
        expected = in_batches(method, frame)
        np.testing.assert_array_equal(method(as_json(frame)), expected)
        np.testing.assert_array_equal(method(by_column(as_json(frame))), expected)
        np.testing.assert_array_equal(method(as_json(frame)[0]), expected[:1])
    assert estimator.score(as_json(frame), Y[:20]) == estimator.score(frame, Y[:20])
    effects = [estimator.partial_dependence(X, "area").values for X in (as_json(frame), frame)]
    np.testing.assert_array_equal(*effects)


@pytest.mark.parametrize("convert", [as_objects, lambda frame: by_column(as_objects(frame))])
def test_a_fit_takes_records(convert, estimator):
    again = GPUBoostRegressor(**estimator.get_params()).fit(convert(FRAME), Y)

    assert again.feature_names_in_.tolist() == list(FRAME)
    np.testing.assert_array_equal(again.predict(FRAME), estimator.predict(FRAME))


def test_columns_may_be_arrays_and_series(booster):
    columns = dict(FRAME.items())
    columns |= {"area": FRAME["area"].to_numpy(), "rooms": pa.array(FRAME["rooms"]), "sold": pl.Series(FRAME["sold"])}

    np.testing.assert_array_equal(booster.predict(columns), booster.predict(FRAME))


def test_any_mapping_serves_and_extra_keys_are_ignored(booster):
    extended = dict(reversed(RECORD.items())) | {"tags": ["a", "b"], "note": {"any": "thing"}}

    for record in extended, types.MappingProxyType(extended), (extended,):
        np.testing.assert_array_equal(booster.predict(record), booster.predict(RECORD))
    assert booster.predict({key: [] for key in RECORD}).shape == booster.predict([]).shape == (0,)


def without(key, **more):
    return {name: value for name, value in RECORD.items() if name != key} | more


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (without("town"), r"X lacks the key 'town'\. Give None"),
        (collections.defaultdict(int, without("town")), "X lacks the key 'town'"),
        (without("rooms", Room=3), r"lacks the key 'rooms'\. It has 'Room'\. Did you mean 'rooms'\?"),
        ([RECORD, without("area", aera=1)], "Record 1 of X lacks the key 'area'.*'aera'"),
        (by_column([without("sold")]), "X lacks the key 'sold'"),
        ({}, "lacks the keys 'area', 'rooms'"),
        ([RECORD, [1, 2]], "its entry 1 is of type list"),
        (RECORD | {"area": "12.5"}, "'area' holds text, but the model was fitted on numbers"),
        (RECORD | {"shop": "big"}, "'shop' holds text"),
        (RECORD | {"area": {"value": 1}}, "'area' holds objects"),
        (RECORD | {"area": [1, 2]}, "'area' has a list of values, but 'rooms' does not"),
        (by_column([RECORD]) | {"town": ["a", "b"]}, "'town' has 2 values, but 'area' has 1"),
        (RECORD | {"sold": 1_700_000_000}, "'sold' holds numbers, but the model was fitted on times"),
        (RECORD | {"sold": "01/02/2024"}, "'sold'.*must be ISO 8601.*'01/02/2024' is not"),
        (RECORD | {"wait": "P1M"}, "'wait'.*durations.*'P1M' is not"),
        (RECORD | {"customer": float(ID)}, "'customer' holds floats too large"),
    ],
)
def test_a_bad_record_is_refused_by_name(X, cause, estimator, booster):
    for model in estimator, booster:
        with pytest.raises((ValueError, TypeError), match=cause):
            model.predict(X)


@pytest.mark.parametrize(
    ("text", "kind", "meant"),
    [
        ("2024-06-01", "time", dt.date(2024, 6, 1)),
        ("2024-06-01 09:30", "time", dt.datetime(2024, 6, 1, 9, 30)),
        ("2024-06-01T09:30:00.5Z", "time", dt.datetime(2024, 6, 1, 9, 30, 0, 500_000)),
        ("20240601T113000+0200", "time", dt.datetime(2024, 6, 1, 9, 30)),
        ("1969-12-31T23:59:59.99999975", "time", np.datetime64(-250, "ns")),
        ("09:30:15", "time of day", dt.time(9, 30, 15)),
        ("P1W2DT3H4M5,5S", "duration", dt.timedelta(days=9, hours=3, minutes=4, seconds=5.5)),
        ("-PT1.5H", "duration", dt.timedelta(minutes=-90)),
        ("P-1DT23H0M0S", "duration", dt.timedelta(hours=-1)),
    ],
)
def test_iso_8601_is_read_in_its_common_forms(text, kind, meant):
    assert parse_time(text, kind) == read_quantity(meant, "it")


@pytest.mark.parametrize("text", ["", "P", "PT", "P1DT", "P1Y", "1D", "P1H"])
def test_a_duration_must_be_whole_and_of_fixed_length(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_time(text, "duration")


@pytest.mark.parametrize(
    ("names", "keys"),
    [(None, ["f0", "f1"]), (None, [0, 1]), ([0, 1], ["0", "1"]), ([2019, 2020], ["2019", "2020"]), ([5, 6], [5, 6])],
)
def test_columns_that_text_does_not_name_have_keys_too(names, keys, tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 2))
    given = X if names is None else pd.DataFrame(X, columns=names)
    train(Dataset(given, X[:, 0]), n_estimators=3).save_model(tmp_path / "model.json")
    booster = Booster.load(tmp_path / "model.json")

    assert booster.predict({keys[1]: X[0, 1], keys[0]: X[0, 0]}) == booster.predict(X[:1])
    with pytest.raises(ValueError, match="f0, f1" if names in (None, [0, 1]) else "lacks the keys"):
        booster.predict({"a": 1, "b": 2})


def test_only_rows_without_names_make_an_estimator_warn(estimator, recwarn):
    estimator.predict(RECORD), estimator.predict([RECORD]), estimator.predict(FRAME[:1])
    assert not recwarn

    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator.predict([list(RECORD.values())])
