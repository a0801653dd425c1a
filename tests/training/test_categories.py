"""Categorical features: how they are read, what is learnt from them, and what a model keeps."""

import dataclasses
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.data.input.tables import read_table
from gpuboost.training.constraints import SplitOptions
from gpuboost.training.fitting import make_model
from gpuboost.training.plan import make_plan
from gpuboost.training.run import BoostingRun
from gpuboost.utils.arrays import to_host
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, labels_for, sanitizing
from tests.support.reference import make_mixed, walk_codes

PARAMS = {"n_estimators": 30, "learning_rate": 0.3, "max_depth": 4, "n_jobs": 1}


def fit(X, y, weight=None, device="cpu", categorical_features=None, **params):
    data = Dataset(X, y, weight, categorical_features=categorical_features, device=device)
    return train(data, device=device, **(PARAMS | params))


def assert_same_sets(left, right):
    assert_same_model(left, right)
    assert left.model.forest.sets == right.model.forest.sets != ()
    for ours, theirs in zip(left.model.categories, right.model.categories, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def unexplained(predicted, y):
    return np.mean((predicted - y) ** 2) / np.var(y)


def towns(n_rows=600):
    town = np.random.default_rng(0).choice(np.array(["Lima", "Oslo", "Pune", "Rome", "", None], object), n_rows)
    return town, np.array([{"Lima": 0, "Oslo": 10, "Pune": 3, "Rome": 7, "": 5, None: -4}[name] for name in town])


def test_every_pandas_type_and_order_gives_the_same_model():
    town, y = towns()
    expected = fit(pd.DataFrame({"town": pd.Series(town, dtype=object)}), y)

    for dtype in ("string[python]", "category", pd.CategoricalDtype(["Rome", "unused", "Pune", "", "Oslo", "Lima"])):
        frame = pd.DataFrame({"town": pd.Series(town, dtype=dtype)})
        assert_same_sets(fit(frame, y), expected)
        np.testing.assert_allclose(expected.predict(frame), y, atol=0.01)


def test_polars_and_arrow_give_the_same_model_as_pandas():
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    town, y = towns()
    expected = fit(pd.DataFrame({"town": town}), y)
    enum = pl.Enum(["Rome", "unused", "Pune", "", "Oslo", "Lima"])
    parts = [pa.array(town[:7]), pa.array(town[7:])]
    frames = [
        *(pl.DataFrame({"town": pl.Series(town.tolist(), dtype=dtype)}) for dtype in (pl.String, pl.Categorical, enum)),
        *(pa.table({"town": pa.chunked_array(parts).cast(kind)}) for kind in (pa.large_string(), pa.string_view())),
        pa.table({"town": pa.chunked_array([part.dictionary_encode() for part in parts])}),
        pa.table({"town": pa.array(town).dictionary_encode(null_encoding="encode")}),
        pa.table({"town": pa.array(town).dictionary_encode()}).to_pandas(types_mapper=pd.ArrowDtype),
    ]

    for frame in frames:
        assert_same_sets(fit(frame, y), expected)
        np.testing.assert_allclose(expected.predict(frame), y, atol=0.01)
        assert expected.predict(frame[:0]).shape == (0,)


def test_numbers_are_the_same_categories_in_every_container(device):
    labels = np.array([-3, 0, 7, 100, 2**20, np.nan])
    codes = np.random.default_rng(0).integers(0, 6, 400)
    x, y = labels[codes], codes % 4
    expected = fit(x[:, None], y, categorical_features=[0])
    narrow = np.where((x == 0) & (np.arange(400) % 2 == 0), -0.0, x).astype("f4")[:, None]

    for X in (narrow, pd.DataFrame(pd.array(x, "Int64")), pd.DataFrame(pd.Categorical(pd.array(x, "Int64")))):
        assert_same_sets(fit(X, y, device=device, categorical_features=[0]), expected)
        np.testing.assert_allclose(expected.predict(X), y, atol=0.01)


def test_any_numbers_are_categories_on_a_gpu(cuda):
    labels = np.array([-np.inf, -1.5, 0, 1e-45, 3e-45, np.inf, np.nan], "f4")
    codes = np.arange(210) % 7
    X, y = labels[codes, None], codes * 3 % 7

    booster = fit(cuda.asarray(X), y, device="cuda", categorical_features=[0])

    assert_same_sets(booster, fit(X, y, categorical_features=[0]))
    np.testing.assert_allclose(booster.predict(cuda.asarray(X)).get(), y, atol=0.01)


def test_intervals_and_mixed_objects_are_text_and_objects_that_are_numbers_stay_numbers():
    frame = pd.DataFrame(
        {"cut": pd.cut([1, 9, 1], [0, 5, 10]), "mixed": ["a", 2, None], "flag": pd.Series([True, None, Decimal(0)])}
    )

    table = read_table(frame)

    assert [None if labels is None else labels.tolist() for labels in table.categories] == [
        ["(0, 5]", "(5, 10]"],
        ["2", "a"],
        None,
    ]
    np.testing.assert_array_equal(table.values, [[0, 1, 1], [1, 0, np.nan], [0, np.nan, 0]])


@pytest.mark.parametrize("value", [[1], object()])
def test_other_objects_are_refused(value):
    with pytest.raises(TypeError, match=r"'odd' holds objects that are neither"):
        read_table(pd.DataFrame({"odd": pd.Series([value, None], dtype=object)}))


def test_unseen_labels_are_missing_and_the_input_stays_as_it_was():
    town, y = towns()
    booster = fit(pd.DataFrame({"town": town}), y)
    X = np.array([[1.0], [2], [np.nan]] * 20)
    numbered = fit(X, np.arange(60) % 3, categorical_features=[0])
    rows = np.array([[2], [1.5], [-1], [1e300]])

    predicted = booster.predict(pd.DataFrame({"town": pd.Categorical(["Baku", None, "Zug", "Oslo"])}))

    np.testing.assert_allclose(predicted, [-4, -4, -4, 10], atol=0.01)
    np.testing.assert_array_equal(booster.predict(pd.DataFrame({"town": [np.nan]})), predicted[:1])
    np.testing.assert_allclose(numbered.predict(rows), [1, 2, 2, 2], atol=0.01)
    assert rows[0, 0] == X[1, 0] == 2


@pytest.mark.parametrize("n_levels", [31, 32, 33, 63, 64, 255, 256, 257, 3000])
def test_a_function_of_the_category_is_learnt(n_levels):
    rng = np.random.default_rng(n_levels)
    codes = rng.integers(0, n_levels, 5 * n_levels)
    y = rng.normal(size=n_levels)[codes]

    booster = fit(codes[:, None], y, categorical_features=[0], n_estimators=60)

    assert unexplained(booster.predict(codes[:, None]), y) < 1e-3


@pytest.mark.parametrize("n_levels", [257, 2000])
@pytest.mark.parametrize("code", [0, 31, 32, 63, 64, 255, 256])
def test_one_category_is_singled_out(cuda, code, n_levels):
    X = (np.arange(4 * n_levels) % n_levels)[:, None]

    booster = fit(X, X[:, 0] == code, categorical_features=[0], n_estimators=1, learning_rate=1, reg_lambda=0)

    assert booster.trees_to_dataframe()["Category"][0] == [code]
    for rows in (X[:n_levels], cuda.asarray(X[:n_levels])):
        np.testing.assert_allclose(to_host(booster.predict(rows)), np.arange(n_levels) == code, atol=1e-4)


@pytest.mark.parametrize(("n_rows", "n_levels"), [(2000, 5000), (20_000, 5000), (5000, 10**9)])
def test_a_column_of_noise_costs_under_one_percent(n_rows, n_levels):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(2 * n_rows, 2)), rng.integers(0, n_levels, 2 * n_rows)])
    y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=2 * n_rows)

    plain = fit(X[:n_rows, :2], y[:n_rows]).predict(X[n_rows:, :2])
    noisy = fit(X[:n_rows], y[:n_rows], categorical_features=[2]).predict(X[n_rows:])

    assert unexplained(noisy, y[n_rows:]) < 1.01 * unexplained(plain, y[n_rows:])


def test_a_weak_effect_of_many_rare_categories_helps_and_is_not_memorised():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2000, (20_000, 1))
    y = 0.5 * rng.normal(size=2000)[X[:, 0]] + rng.normal(size=20_000)

    booster = fit(X[:10_000], y[:10_000], categorical_features=[0], learning_rate=0.1)

    assert unexplained(booster.predict(X[10_000:]), y[10_000:]) < 0.92  # each category's own mean gives about 1


@pytest.mark.parametrize(("n_levels", "rare_share"), [(60, 0), (60, 0.5), (300, 0)])
def test_an_effect_that_shows_only_with_another_feature_is_learnt(n_levels, rare_share):
    rng = np.random.default_rng(0)
    codes, signs = rng.integers(0, n_levels, 20_000), rng.choice([-1, 1], 20_000)
    is_rare = rng.random(20_000) < rare_share
    X = np.column_stack([np.where(is_rare, rng.integers(1000, 9000, 20_000), codes), signs])
    y = rng.normal(size=n_levels)[codes] * signs * ~is_rare

    booster = fit(X[:12_000], y[:12_000], categorical_features=[0], n_estimators=200, max_depth=6)

    assert unexplained(booster.predict(X[12_000:]), y[12_000:]) < 0.05


def test_a_table_of_nothing_but_ids_predicts_the_mean(device):
    frame, y = pd.DataFrame({"id": [f"id{row}" for row in range(100)], "blank": None}), np.arange(100)

    np.testing.assert_allclose(fit(frame, y, device=device).predict(frame), y.mean())


@pytest.mark.parametrize("objective", sanitizing(COMMON_OBJECTIVES, "multi:softprob"))
def test_both_devices_fit_and_predict_alike(cuda, objective):
    X, signal = make_mixed(1500)
    arguments = X, labels_for(objective, signal), np.random.default_rng(0).random(1500)
    params = {"objective": objective, "n_estimators": 3, "categorical_features": [1, 2, 3]}

    booster = fit(*arguments, **params)

    assert_same_sets(fit(*arguments, device="cuda", **params), booster)
    assert {chosen.is_out_of_fold for chosen in booster.model.forest.sets} == {False, True}
    rows = make_mixed(200, seed=1)[0]
    expected = walk_codes(booster, read_table(rows, categories=booster.model.categories).values)
    np.testing.assert_array_equal(booster.predict_outputs(rows, output_margin=True), expected)
    np.testing.assert_array_equal(booster.predict_outputs(cuda.asarray(rows), output_margin=True).get(), expected)


def test_rows_of_weight_0_are_as_if_absent_with_their_categories():
    X, y = make_mixed(3000)
    is_kept = (np.arange(3000) % 4 > 0) & (X[:, 1] != 2)

    weighted = fit(X, y, is_kept.astype(float), categorical_features=[1, 2, 3])

    assert_same_sets(weighted, fit(X[is_kept], y[is_kept], categorical_features=[1, 2, 3]))


def test_whole_weights_repeat_rows_for_few_categories():
    X, y = make_mixed(500)
    weights = np.random.default_rng(0).integers(1, 4, 500)

    repeated = fit(X[:, :2].repeat(weights, axis=0), y.repeat(weights), categorical_features=[1])

    assert_same_sets(fit(X[:, :2], y, weights, categorical_features=[1]), repeated)


def test_a_category_that_a_selection_lacks_goes_with_the_missing_values():
    town, y = towns()
    data = Dataset(pd.DataFrame({"town": town}), y)

    booster = train(data.select(np.flatnonzero(town != "Oslo")), **PARAMS)

    np.testing.assert_allclose(booster.predict(pd.DataFrame({"town": ["Oslo", None, "Rome"]})), [-4, -4, 7], atol=0.01)


def test_cat_smooth_moves_a_rare_category_towards_the_middle():
    frame = pd.DataFrame({"town": ["low"] * 50 + ["high"] * 50 + ["rare"]})
    y = np.array([0] * 50 + [1] * 50 + [4])

    def first_set(cat_smooth):
        return fit(frame, y, n_estimators=1, cat_smooth=cat_smooth).trees_to_dataframe()["Category"].dropna().tolist()

    assert ["rare"] in first_set(0)
    assert ["rare"] not in first_set(100)


def test_files_and_pickles_keep_labels_and_sets(tmp_path):
    X, signal = make_mixed(2000)
    frame = pd.DataFrame(X, columns=["x", "few", "some", "many", "z"])
    frame["some"] = frame["some"].map('größe "{}"\0'.format, na_action="ignore")
    model = GPUBoostClassifier(categorical_features=["few", 3], **PARAMS).fit(frame, signal > 0)
    model.save_model(tmp_path / "m.json")

    for copy in (GPUBoostClassifier().load_model(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert_same_sets(copy.booster_, model.booster_)
        np.testing.assert_array_equal(copy.predict_proba(frame[frame.columns[::-1]]), model.predict_proba(frame))
    assert len(set(Booster.load(tmp_path / "m.json").model.forest.sets)) == len(model.booster_.model.forest.sets)


@pytest.mark.parametrize(("marked", "cause"), [(["city"], "'city', which is not among"), ([2], "names 2.*2 features")])
def test_an_unknown_categorical_feature_is_named(marked, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset(pd.DataFrame({"a": [1, 2], "b": [1, 2]}), [0, 1], categorical_features=marked)


def test_a_column_of_another_kind_is_named():
    town, y = towns()
    model = GPUBoostRegressor(n_estimators=1).fit(pd.DataFrame({"x": y, "town": town}), y)

    with pytest.raises(ValueError, match=r"'town' holds numbers.*fitted on text"):
        model.predict(pd.DataFrame({"x": y, "town": y}))
    with pytest.raises(ValueError, match=r"'x' holds text.*fitted on numbers"):
        model.predict(pd.DataFrame({"x": town, "town": town}))
    with pytest.raises(ValueError, match=r"column 1 holds numbers"):
        model.predict(np.zeros((1, 2)))
    np.testing.assert_array_equal(
        model.predict(pd.DataFrame({"x": pd.Categorical(y), "town": town})),
        model.predict(pd.DataFrame({"x": y, "town": town})),
    )


def test_one_hot_features_are_split_as_their_indicator_columns_would_be():
    codes = np.random.default_rng(0).integers(0, 6, (400, 1))
    y, indicators = np.sin(codes[:, 0]), codes == np.arange(6)
    data = Dataset(codes, y, categorical_features=[0])
    params = {"n_estimators": 4, "max_depth": 2}
    plan = dataclasses.replace(make_plan(params, data), options=SplitOptions(one_hot_features=[0]))

    run = BoostingRun(data, plan, {}, data.backend())
    run.grow(np.full(4, plan.params.learning_rate))

    found, expected = Booster(make_model(run, 4, None)), train(Dataset(indicators, y), **params)
    np.testing.assert_array_equal(found.predict(codes), expected.predict(indicators))
