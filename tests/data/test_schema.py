"""A column means at prediction what it meant at the fit."""

import datetime as dt
import json
import pickle

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, cv, train
from tests.support.helpers import assert_same_trees
from tests.support.partitioned_fits import assert_shared_fit_is_the_same

pd = pytest.importorskip("pandas")

EXACT = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "n_jobs": 1}
STEP = np.repeat([0.0, 1.0], 24)
HOURS = pd.Series(pd.date_range("2021-03-01", periods=48, freq="h"))
KINDS = {
    "numbers": pd.Series(np.arange(48.0)),
    "times": HOURS,
    "durations": HOURS - HOURS[0],
    "times of day": pd.Series([dt.time(half // 2, half % 2 * 30) for half in range(48)]),
}
IDS = [2**60 + offset for offset in range(4)]


def column(values, **options):
    return pd.DataFrame({"it": pd.Series(values, **options)})


def fit(X, y, **params):
    return GPUBoostRegressor(**EXACT | params).fit(X, y)


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save_model(tmp_path / "model.json")
        return Booster.load(tmp_path / "model.json")

    return reload


@pytest.mark.parametrize("fitted", KINDS)
def test_a_column_keeps_its_kind(fitted, reloaded):
    X = column(KINDS[fitted])
    booster = reloaded(fit(X, STEP))

    assert booster.predict(X).tolist() == booster.predict(X.astype(object).to_numpy()).tolist() == STEP.tolist()
    for blank in (np.nan, None, pd.NaT):
        assert booster.predict(column([blank])).tolist() == [1]
    for given in KINDS.keys() - {fitted}:
        other, cause = column(KINDS[given]), f"'it' holds {given}, but .* fitted on {fitted} there"
        for call in (
            lambda other=other: booster.predict(other),
            lambda other=other: booster.shap_values(other.to_numpy()),
            lambda other=other: booster.diagnose(other, STEP),
            lambda other=other: train(Dataset(other, STEP), init_model=booster, **EXACT),
            lambda other=other: train(Dataset(X, STEP), eval_set=[(other, STEP)], **EXACT),
        ):
            with pytest.raises(ValueError, match=cause):
                call()


def test_kinds_do_not_mix_in_a_column_or_its_batches():
    with pytest.raises(ValueError, match="'it' mixes numbers and times"):
        fit(column([HOURS[0], 5]), [0, 1])
    with pytest.raises(ValueError, match="'it' holds numbers"):
        Dataset.from_batches([(column(KINDS["numbers"]), STEP), (column(HOURS), STEP)])


@pytest.mark.parametrize(
    ("kind", "text"), [("times", "2021-03-01 23:"), ("durations", "23:"), ("times of day", "11:4")]
)
def test_times_print_as_times(kind, text):
    X = column(KINDS[kind])
    model = fit(X, STEP)
    split = model.trees_to_dataframe()["Split"][0]

    assert (X["it"] >= split).tolist() == STEP.tolist()
    assert f"it < {text}" in str(model.rules())
    assert model.partial_dependence(X, "it").grid[0].tolist() == X["it"].tolist()
    assert model.partial_dependence(X, "it", X["it"].to_numpy()[23:25]).values.tolist() == [0, 1]


def test_times_are_drawn_as_times():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    from gpuboost import plot

    model = fit(column(HOURS), STEP)
    tree = plot.tree(model, ax=Figure().subplots())
    line = plot.partial_dependence(model, column(HOURS), "it", ax=Figure().subplots())

    assert any("< 2021-03-01 23:" in text.get_text() for text in tree.texts)
    assert line.get_xticklabels()[0].get_text() == "2021-03-01"


def test_categories_of_times_print_as_times():
    days = column(HOURS.dt.floor("D"), dtype="category")

    assert "it in {2021-03-02}" in str(fit(days, STEP).rules())


@pytest.mark.parametrize(
    "names",
    [
        [0, 1, 2],
        [2019, 2020, 2021],
        [0.5, "a", None],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2020", periods=3),
    ],
)
def test_columns_match_by_names_of_any_kind(names, reloaded):
    X = pd.DataFrame(np.c_[STEP, 1 - STEP, 1 - STEP], columns=pd.Index(names, object) if type(names) is list else names)
    model = fit(X, STEP)

    for predictor in (model, reloaded(model)):
        assert predictor.predict(X.iloc[:, ::-1]).tolist() == predictor.predict(X.to_numpy()).tolist() == STEP.tolist()


def test_numbers_as_names_match_their_text_and_are_required():
    X = pd.DataFrame({2019: STEP, 2020: 1 - STEP})
    model = fit(X, STEP, monotone_constraints={2020: 1})

    assert not hasattr(model, "feature_names_in_")
    assert model.predict(X[[2020, 2019]].rename(columns=str)).tolist() == STEP.tolist()
    with pytest.warns(UserWarning, match="valid feature names"):
        assert model.predict(pd.DataFrame(X.to_numpy())).tolist() == STEP.tolist()
    with pytest.raises(ValueError, match=r"lacks .* \[2019\]"):
        model.predict(X.rename(columns={2019: 2021}))


@pytest.mark.parametrize(
    ("fitted", "given", "expected"),
    [
        ([101, 270, "K1A"], [270, 101], [1, 0]),
        ([101, 270, "K1A"], [270.0, "K1A", 101.0], [1, 2, 0]),
        ([101.0, 270.0, "K1A"], ["270", 101], [1, 0]),
        (["01067", "10115", "K1A"], [10115, 1067], [1, 0]),
        ([False, True, "unknown"], [True, False], [1, 0]),
        (pd.Categorical([101, 270, 600]), [600, "K1A", "270"], [2, None, 1]),
    ],
)
def test_a_label_is_the_same_whatever_stands_beside_it(fitted, given, expected):
    model = fit(column(fitted), [0, 1, 2])
    unseen = model.predict(column([None]))[0]

    for X in (column(given, dtype=object), column(given), [[label] for label in given]):
        assert model.predict(X).tolist() == [unseen if value is None else value for value in expected]


def test_batches_of_a_mixed_column_equal_the_whole():
    X, y = column([101, 270, 101, "K1A"], dtype=object), np.array([0, 1, 0, 2])

    data = Dataset.from_batches([(X[:2], y[:2]), (X[2:], y[2:])])

    assert_same_trees(train(data, **EXACT), train(Dataset(X, y), **EXACT))


@pytest.mark.parametrize("form", ["category", "int64", "Int64", "object", "array", "polars", "uint64"])
def test_ids_of_64_bits_stay_apart(form, reloaded):
    ids = [2**63 + offset for offset in range(4)] if form == "uint64" else IDS
    X = column(ids, dtype=None if form in ("array", "polars") else form)
    X = (
        X.to_numpy()
        if form == "array"
        else pytest.importorskip("polars").DataFrame({"it": ids})
        if form == "polars"
        else X
    )
    model = fit(X, [0, 1, 2, 3], categorical_features=None if form == "category" else [0])

    for predictor in (model, reloaded(model)):
        for rows in (X, column(ids), column(map(str, ids)), np.array(ids)[:, None]):
            assert predictor.predict(rows).tolist() == [0, 1, 2, 3]
    assert set(model.trees_to_dataframe()["Category"][0]) < set(ids)
    with pytest.raises(ValueError, match="floats too large"):
        model.predict(column(ids, dtype=float))


def test_ids_stay_apart_on_a_gpu_in_batches_and_in_a_second_fit(cuda):
    X, y = np.array([7, *IDS])[:, None], np.arange(5.0)
    data = Dataset.from_batches([(cuda.asarray(X[:1]), y[:1]), (cuda.asarray(X[1:]), y[1:])], categorical_features=[0])

    booster = train(Dataset(X[:1], y[:1], categorical_features=[0]), init_model=train(data, **EXACT), **EXACT)

    assert booster.predict(cuda.asarray(X)).get().tolist() == y.tolist()


def test_workers_agree_on_kinds_labels_and_orders():
    mixed, grades = [101] * 40 + [270, "K1A"] * 4, pd.cut(np.arange(48), 5)
    X = pd.DataFrame({1: HOURS, 2: pd.Categorical([7] * 40 + IDS * 2), 3: pd.Series(mixed, dtype=object), 4: grades})
    model, y = GPUBoostRegressor(**EXACT, monotone_constraints=[0, 0, 0, 1]), np.arange(48.0) % 4

    schema = assert_shared_fit_is_the_same(model, (X, y), [(X, y)]).model.schema

    assert (schema.kind(0), schema.categories[1].tolist()) == ("time", [7, *IDS])
    assert schema.categories[2].tolist() == ["101", "270", "K1A"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"feature_names": [{}]}, "a name is not"),
        ({"categories": [{"integers": [0.5]}]}, "not integers"),
        ({"traits": [{"feature": 1, "kind": "time"}]}, "out of range"),
        ({"traits": [{"feature": 0, "kind": "colour"}]}, "kind is wrong"),
        ({"traits": [{"feature": 0, "kind": "number", "order": {"text": ["a", "a"]}}]}, "not distinct"),
        ({"absent": 0}, "absent is not"),
        ({"gaps": [1]}, "out of range"),
    ],
)
def test_a_damaged_schema_is_refused(changes, cause, tmp_path):
    fit(column(HOURS), STEP).save_model(path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    with pytest.raises(ValueError, match=cause):
        Booster.load(path)


AMOUNTS = [f"{amount / 8}" for amount in range(1, 100)]


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([*AMOUNTS, "?"], "?"),
        ([*AMOUNTS, "12kg", " "], "12kg"),
        ([*map(float, AMOUNTS), "n/a"], "n/a"),
        ([amount.replace(".", ",") for amount in AMOUNTS], "0,125"),
        ([f"${dollars:,}" for dollars in range(900, 1100)], "$1,000"),
        ([*map(str, range(1, 11)), "?"], "?"),
        (AMOUNTS, "0.125"),
    ],
)
def test_damaged_numbers_are_refused_until_a_remedy_is_taken(values, shown):
    X, y = column(values), np.arange(len(values))

    with pytest.raises(ValueError, match=r"'it' holds numbers.*to_numeric.*categorical_features") as caught:
        fit(X, y)

    assert repr(shown) in str(caught.value)
    assert_same_trees(fit(X, y, categorical_features=["it"]).booster_, fit(X.astype("category"), y).booster_)


@pytest.mark.parametrize(
    "values",
    [
        [*map(str, range(10_000, 10_100)), "unknown", "K1A 0B1"],
        [*(f"{code:03}" for code in range(200)), "?"],
        list(map(str, range(500))),
        [*AMOUNTS, *(f"V{code}" for code in range(10))],
        ["1", "2", "3", "4", "5", "other"],
        [f"10.0.0.{host}" for host in range(99)],
        ["1.0", "1.1", "2.0"],
    ],
)
def test_codes_stay_categories(values):
    assert Dataset(column(values), np.zeros(len(values))).categories[0].tolist() == sorted(values)


@pytest.mark.parametrize("n_levels", [5, 300])
@pytest.mark.parametrize("direction", [1, -1])
def test_an_ordered_category_takes_a_monotone_constraint(device, n_levels, direction, reloaded):
    rng = np.random.default_rng(0)
    levels, codes = [f"g{at}" for at in rng.permutation(n_levels)], np.delete(np.arange(n_levels), 3).repeat(2)
    X, y = column(pd.Categorical.from_codes(codes, levels, ordered=True)), direction * (codes + 2 * np.sin(9 * codes))
    params = {"n_estimators": 3, "monotone_constraints": [direction], "device": device, "max_bin": 300}

    booster = reloaded(fit(X, y, **params))

    np.testing.assert_array_equal(booster.predict(X), fit(codes[:, None], y, **params).predict(codes[:, None]))
    assert (direction * np.diff(booster.predict(column(levels))) >= 0).all()


def test_the_order_serves_later_fits_and_analyses():
    levels, codes = ["low", "fair", "good", "top"], np.arange(400) % 4
    X, y = column(pd.Categorical.from_codes(codes, levels, ordered=True)), np.array([0, 2, 1, 3])[codes]
    model, text = fit(X, y, learning_rate=0.5, n_estimators=9, monotone_constraints={"it": 1}), X.astype(str)

    for later in (GPUBoostRegressor(**EXACT).fit(text, y, init_model=model), model.compress(text, y, (text, y))):
        np.testing.assert_allclose(later.predict(column(levels)), [0, 1.5, 1.5, 3], atol=0.1)
    model.diagnose(text, y)
    cv(Dataset(X, y), monotone_constraints=[1], **EXACT)
    with pytest.raises(ValueError, match="ordered category type"):
        fit(text, y, monotone_constraints=[1])


def test_a_mask_marks_categories_and_a_generator_seeds():
    X = np.random.default_rng(0).integers(0, 5, (50, 2))

    model = fit(X, X[:, 1], categorical_features=np.array([False, True]), random_state=np.random.default_rng(1))

    assert model.booster_.params["categorical_features"] == [1]
    assert model.booster_.params["random_state"] == np.random.default_rng(1).integers(2**31 - 1)
    with pytest.raises(ValueError, match="mask of 3 values"):
        fit(X, X[:, 1], categorical_features=[False, True, False])


@pytest.mark.parametrize(("labels", "kind"), [([1, 2], "i"), ([False, True], "b"), (["a", "b"], "O")])
def test_classes_that_come_as_objects_get_their_own_type(labels, kind):
    y = np.array(labels, object).repeat(24)

    predicted = GPUBoostClassifier(**EXACT).fit(STEP[:, None], y).predict(STEP[:, None])

    assert (predicted.dtype.kind, predicted.tolist()) == (kind, y.tolist())


def test_predicting_changes_no_pickle():
    X = column(["a", "b"])
    model = fit(X, [0, 1])
    before = pickle.dumps(model)

    model.predict(X), model.rules()

    assert pickle.dumps(model) == before
