"""The analyses show derived features by name, and take the user's own columns."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Dataset, GPUBoostRegressor, train
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.features import Arithmetic
from gpuboost.utils.arrays import to_host
from tests.support.derived import (
    FRAME,
    INPUTS,
    NAMES,
    NEW,
    NEW_Y,
    Y,
    as_numbers,
    by_hand,
    fit_derived,
    make_dataset,
)
from tests.support.pages import AWKWARD_NAMES, Page


def test_each_formula_gives_its_feature_s_values(model):
    formulas = model.derived_features
    rows = FRAME.dropna()[:20]
    expected = by_hand(rows, FRAME)

    assert list(formulas) == NAMES
    assert formulas["price - 0.31 age"] == "price - 0.31 * age"
    assert formulas["city & sector"] == "(city, sector)"
    for name in [name for name in NAMES if name != "city & sector"]:
        for index, row in rows[rows["area"] > 0].iterrows():
            assert eval(formulas[name], {"clip": np.clip}, row.to_dict()) == expected[name][index]
    assert train(Dataset(FRAME, Y), n_estimators=1).derived_features == {}


def test_shap_values_add_up(model, device, monkeypatch):
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 0)
    monkeypatch.setattr(model, "device", device)
    rows = NEW[:20]

    values = model.shap_values(rows[INPUTS[::-1]])

    assert values.shape == (20, 12)
    assert np.abs(values).max(axis=0).min() > 0
    np.testing.assert_allclose(values.sum(axis=1), model.predict(rows), rtol=1e-9)
    np.testing.assert_allclose(model.shap_values(rows, approximate=True).sum(axis=1), model.predict(rows), rtol=1e-9)
    np.testing.assert_allclose(model.shap_interaction_values(rows[:3]).sum(axis=2), values[:3], atol=1e-9)


def test_an_explanation_shows_their_names_and_values(model):
    pytest.importorskip("shap")
    rows = NEW[(NEW["area"] > 0) & (NEW["city"] == "Paris")].dropna()

    explanation = model.explain(rows)

    assert explanation.feature_names == INPUTS + NAMES
    np.testing.assert_array_equal(explanation.data, pd.concat([rows, by_hand(rows, FRAME)], axis=1))
    assert "Aarau" in model.explain(NEW).data[:, 3]


def test_importances_by_feature_and_by_column(model, tmp_path):
    model.save_model(tmp_path / "model.json")
    estimator = GPUBoostRegressor().load_model(tmp_path / "model.json")

    price, area, age, city, sector, ratio, shifted, fit, count, pair, product = model.feature_importances()

    ratio += product / 2
    fit /= 5.4 + 1.4 + 2.5  # the terms' spreads
    expected = [
        price + ratio / 2 + shifted / 2 + 5.4 * fit,
        area + ratio / 2,
        age + shifted / 2 + 1.4 * fit + product / 2,
        city + 2.5 * fit + count + pair / 2,
        sector + pair / 2,
    ]
    np.testing.assert_allclose(model.feature_importances_, expected)
    np.testing.assert_allclose(estimator.feature_importances_, expected)
    assert (estimator.n_features_in_, list(estimator.feature_names_in_)) == (5, INPUTS)
    assert estimator.derived_features == model.derived_features
    np.testing.assert_array_equal(estimator.predict(NEW[:3]), model.predict(NEW)[:3])


def test_rules_and_the_table_of_nodes_read_as_text(model):
    conditions = [condition for rule in model.rules() for condition in rule.conditions]
    nodes = model.trees_to_dataframe()

    assert {condition.feature for condition in conditions} == {*INPUTS, *NAMES} == set(nodes["Feature"]) - {"Leaf"}
    assert any("Paris & retail" in (condition.categories or ()) for condition in conditions)
    assert "Paris & retail" in nodes["Category"][nodes["Feature"] == "city & sector"].sum()


@pytest.mark.parametrize(
    "grids",
    [{"area": [0, 1, 1.1, 4, None]}, {"city": ["Graz", "Paris", None]}, {"price": [2, 7], "sector": ["mining", None]}],
)
def test_partial_dependence_moves_the_derived_features(model, grids):
    found = model.partial_dependence(NEW, list(grids), list(grids.values()))

    for place in np.ndindex(found.values.shape):
        point = {name: grid[index] for (name, grid), index in zip(grids.items(), place, strict=True)}
        assert found.values[place] == pytest.approx(model.predict(NEW.assign(**point)).mean(), rel=1e-12)


def test_partial_dependence_on_a_gpu_and_of_sparse_rows(cuda):
    X = as_numbers(FRAME)
    model = fit_derived(X, Y, n_estimators=4)
    expected = model.partial_dependence(X, [0, 3], 2).values

    for rows in (cuda.asarray(X), scipy.sparse.csr_array(X)):
        np.testing.assert_array_equal(model.partial_dependence(rows, [0, 3], 2).values, expected)
        np.testing.assert_array_equal(to_host(model.shap_values(rows[:4])), model.shap_values(X[:4]))


def test_partial_dependence_on_a_derived_feature(model):
    ratio = model.partial_dependence(NEW, "price / area", [0.5, 6])
    pairs = model.partial_dependence(NEW, "city & sector")
    chosen = model.partial_dependence(NEW, "city & sector", ["Paris & retail"])

    assert ratio.values[1] > ratio.values[0] + 1
    assert chosen.values[0] == pytest.approx(pairs.values[pairs.grid[0].tolist().index("Paris & retail")])
    with pytest.raises(ValueError, match="'Paris', which is not a category of column 'city & sector'"):
        model.partial_dependence(NEW, "city & sector", ["Paris"])


def test_the_difference_of_two_times_is_a_duration():
    days = np.random.default_rng(0).integers(0, 100, (2, 200))
    frame = pd.DataFrame({"end": days.sum(axis=0), "start": days[0]}).astype("M8[s]")
    data = with_derived(Dataset(frame, days[1] >= 50, keep_values=True), [Arithmetic("-", 0, 1)])
    model = train(data, n_estimators=1, max_depth=1)

    grid = [dt.timedelta(seconds=10), dt.timedelta(seconds=90)]
    dependence = model.partial_dependence(frame, "end - start", grid)

    assert "end - start >= 0:00:49." in str(model.rules())
    assert isinstance(model.trees_to_dataframe()["Split"][0], dt.timedelta)
    assert dependence.grid[0].tolist() == grid
    assert dependence.values[1] > dependence.values[0]


@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 3}, {"monotone_constraints": {"area": -1}}])
def test_diagnosis_replays_every_tree(params, device):
    model = fit_derived(FRAME, Y, n_estimators=3, **params)
    model.device = device

    diagnosis = model.diagnose(FRAME, Y, eval_set={"new": (NEW, NEW_Y)})

    assert diagnosis.n_foreign_trees == 0
    assert diagnosis.curves["new"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean((model.predict(NEW) - NEW_Y) ** 2)))


@pytest.mark.parametrize("eval_set", [None, (NEW, NEW_Y)])
def test_a_compressed_model_keeps_them(model, eval_set):
    smaller = model.compress(FRAME, Y, eval_set, tolerance=0.1)

    assert smaller.compression.validation == ("refits" if eval_set is None else "eval_set")
    assert len(smaller.rules()) < len(model.rules()) / 2
    assert np.mean((smaller.predict(NEW) - NEW_Y) ** 2) < 1.2 * np.mean((model.predict(NEW) - NEW_Y) ** 2)


def test_complexity_counts_them_as_features():
    model = train(make_dataset(FRAME, FRAME["price"] < 2 * FRAME["area"]), n_estimators=1, max_depth=1)

    assert model.model.forest.nodes["feature"][0] >= 5
    assert model.complexity().upper == pytest.approx(np.ptp(model.predict(FRAME)))


def test_the_report_lists_them_and_keeps_names_as_text():
    pytest.importorskip("matplotlib")
    frame = FRAME.set_axis(AWKWARD_NAMES[:5], axis=1)
    model = fit_derived(frame, Y, n_estimators=5)

    report = model.report(frame, Y)

    page = Page(report._repr_html_())
    assert "script" not in [tag for tag, _ in page.elements]
    assert {"<script>a()</script> / $x_1$", "5 and 6 derived", "Derived features"} <= set(page.texts)
    assert report.feature_names[5:] == list(model.derived_features)
    assert len(page.drawings) > 8


def test_pictures_name_them(model):
    figure = pytest.importorskip("matplotlib.figure")
    from gpuboost import plot

    def labels(draw, *arguments):
        return {text.get_text() for text in draw(model, *arguments, ax=figure.Figure().add_subplot()).get_yticklabels()}

    assert "price / area" in labels(plot.importance) & labels(plot.shap_summary, NEW)
    assert any(" & retail" in label for label in labels(plot.partial_dependence, NEW, "city & sector"))
