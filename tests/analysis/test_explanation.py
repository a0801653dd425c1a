"""`explain` gives a `shap.Explanation` that adds up, shows the rows readably, and is drawn by shap's own plots."""

import importlib
import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, train

pd, shap = pytest.importorskip("pandas"), pytest.importorskip("shap")

N_ROWS = 90
NUMBERS = np.random.default_rng(0).normal(size=(N_ROWS, 3))
FRAME = pd.DataFrame(
    {
        "city": np.tile(["Oslo", "Lima", None], N_ROWS // 3),
        "area": np.where(np.arange(N_ROWS) == 1, np.nan, NUMBERS[:, 0]),
        "sold": pd.date_range("2024-01-01", periods=N_ROWS, freq="12h").where(np.arange(N_ROWS) != 2),
    }
)
TARGET = NUMBERS[:, 0] + 2 * (FRAME["city"] == "Oslo").to_numpy() + np.arange(N_ROWS) / 30
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
# An estimator, its labels and the names of its outputs. There are as many outputs as features, to confuse the axes.
CASES = {
    "regression": (GPUBoostRegressor(n_estimators=5), TARGET, None),
    "binary": (GPUBoostClassifier(n_estimators=5), np.where(TARGET > 2, "yes", "no"), None),
    "multiclass": (GPUBoostClassifier(n_estimators=5), np.array(list("abc"))[np.digitize(TARGET, [1, 3])], list("abc")),
    "quantiles": (GPUBoostRegressor(n_estimators=5, **QUANTILES), TARGET, ["0.1", "0.5", "0.9"]),
}


def draw(plot, explanation):
    """Render one of shap's plots, and return its labels of the features."""
    figure = pyplot.figure(dpi=20)
    try:
        ax = plot(explanation, show=False)
        figure.canvas.draw()
        return {label.get_text().strip() for axes in {ax, *figure.axes} for label in axes.get_yticklabels()}
    finally:
        pyplot.close(figure)


@pytest.mark.parametrize("case", CASES)
def test_an_explanation_adds_up_and_is_drawn(case):
    model, labels, outputs = CASES[case]

    explanation = model.fit(FRAME, labels).explain(FRAME)

    assert isinstance(explanation, shap.Explanation)
    assert (explanation.feature_names, explanation.output_names) == (list(FRAME), outputs)
    margins = model.predict(FRAME, output_margin=True)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, margins, atol=1e-9)
    values = model.shap_values(FRAME)
    if outputs:
        explanation, values = explanation[:, :, outputs[1]], values[:, 1]
    np.testing.assert_array_equal(explanation.values, values[:, :-1])
    np.testing.assert_array_equal(explanation.base_values, values[:, -1])
    assert draw(shap.plots.waterfall, explanation[1]) >= {"Lima = city", "nan = area", "2024-01-01 12:00:00 = sold"}
    assert draw(shap.plots.beeswarm, explanation) >= set(FRAME)
    assert draw(shap.plots.bar, explanation) >= set(FRAME)


def test_the_data_is_in_the_models_order_with_its_own_text():
    model = GPUBoostRegressor(n_estimators=5).fit(FRAME, TARGET)
    rows = FRAME[:3].assign(city=["Paris", "Oslo", None])[["sold", "city", "area"]]

    explanation = pickle.loads(pickle.dumps(model.explain(rows)))

    assert list(map(str, explanation.data[:, 0])) == ["Paris", "Oslo", "nan"]
    np.testing.assert_array_equal(explanation.data[:, 1].astype(float), rows["area"])
    assert list(map(str, explanation.data[:, 2])) == ["2024-01-01", "2024-01-01 12:00:00", "nan"]
    microseconds = explanation.data[:, 2].astype(float)  # as beeswarm does for its colours
    assert microseconds[1] - microseconds[0] == 12 * 3600e6
    assert draw(shap.plots.bar, explanation[0]) >= {"Paris = city", "2024-01-01 = sold"}


@pytest.mark.parametrize(("column", "shown"), [("city", "Oslo"), ("city", "nan"), ("sold", "2024-01-01")])
def test_the_scatter_plot_takes_text_with_missing_values(column, shown):
    explanation = GPUBoostRegressor(n_estimators=5).fit(FRAME, TARGET).explain(FRAME[:6])
    ax = pyplot.figure(dpi=20).subplots()

    shap.plots.scatter(explanation[:, column], ax=ax, show=False)

    assert shown in [label.get_text() for label in ax.get_xticklabels()]
    pyplot.close(ax.figure)


def test_numeric_categories_keep_every_digit():
    ids = pd.DataFrame({"id": pd.Categorical(np.tile([2**60 + 1, 7], 20))})
    model = GPUBoostRegressor(n_estimators=2).fit(ids, np.tile([0, 1], 20))

    assert model.explain(ids[:2]).data.tolist() == [[str(2**60 + 1)], ["7"]]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_arrays_and_sparse_rows_on_any_device(is_sparse, device):
    dense = NUMBERS * (NUMBERS > 0)
    booster = train(Dataset(dense, TARGET), n_estimators=3, device="cpu")
    rows = scipy.sparse.csr_matrix(dense) if is_sparse else dense
    if device == "cuda":
        rows = (
            importlib.import_module("cupyx.scipy.sparse").csr_matrix(rows)
            if is_sparse
            else sys.modules["cupy"].asarray(rows)
        )

    explanation = booster.explain(rows)

    assert {type(part) for part in (explanation.values, explanation.base_values, explanation.data)} == {np.ndarray}
    np.testing.assert_array_equal(explanation.data, dense)
    np.testing.assert_array_equal(explanation.values, booster.shap_values(dense)[:, :-1])
    assert draw(shap.plots.beeswarm, explanation) >= {"f0", "f1", "f2"}


def test_base_margins_and_a_range_of_rounds():
    booster = train(Dataset(NUMBERS, TARGET), n_estimators=4)
    options = {"base_margin": NUMBERS[:, 1], "iteration_range": (0, 2)}

    explanation = booster.explain(NUMBERS, **options)

    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, booster.predict(NUMBERS, **options)
    )
    assert booster.explain(NUMBERS[:0]).shape == (0, 3)


def test_without_shap_the_error_says_what_to_do(monkeypatch):
    booster = train(Dataset(NUMBERS, TARGET), n_estimators=1)
    monkeypatch.setitem(sys.modules, "shap", None)
    monkeypatch.delitem(sys.modules, "gpuboost.analysis.explain.explanation", raising=False)

    with pytest.raises(ImportError, match="explain needs the package shap"):
        booster.explain(NUMBERS)
