import dataclasses
import json
import re
import sys

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.objectives import OBJECTIVES
from tests.support.helpers import fit, labels_for, make_table
from tests.support.paths import CHECKOUT
from tests.support.xgboost_cases import around, assert_close, make_frame, rows_for

SMALL = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1}
STUMP = {"n_estimators": 1, "max_depth": 1, "n_jobs": 1}


def assert_scores_alike(xgb, model, X, **options):
    exported, data = model.to_xgboost(**options), xgb.DMatrix(X, enable_categorical=True)
    assert_close(exported.predict(data), model.predict(X))
    assert_close(exported.predict(data, output_margin=True), model.predict(X, output_margin=True))
    return exported


def with_nodes(booster, change):
    forest = dataclasses.replace(booster.model.forest, nodes=booster.model.forest.nodes.copy())
    change(forest.nodes)
    return Booster(dataclasses.replace(booster.model, forest=forest))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_scores_alike_from_both_files(xgb, objective, tmp_path):
    X, y, qid = rows_for(objective)
    booster = train(Dataset(X, y, qid=qid), objective=objective, **SMALL)

    exported = assert_scores_alike(xgb, booster, X)

    assert json.loads(exported.save_config())["learner"]["objective"]["name"] == objective
    for name in ("model.json", "model.ubj"):
        booster.save_xgboost(tmp_path / name)
        assert xgb.Booster(model_file=tmp_path / name).save_raw() == exported.save_raw()
        assert_close(Booster.from_xgboost(tmp_path / name).predict(X), booster.predict(X))


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "count:poisson"])
def test_several_targets(xgb, objective):
    X, signal = make_table(300, 3, missing=0.1)

    assert_scores_alike(xgb, fit(X, np.c_[signal > 0, signal > 1, signal < -1], objective=objective, **SMALL), X)


def test_several_quantiles(xgb, monkeypatch):
    X, y = make_table(300, 3)
    booster = fit(X, y, objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55], learning_rate=0.9, **SMALL)
    assert (np.diff(booster.predict(X, output_margin=True)) < 0).any()

    assert_scores_alike(xgb, booster, X)
    monkeypatch.setattr(xgb, "__version__", "3.2.0")
    with pytest.warns(UserWarning, match="cross"):
        assert_close(np.sort(booster.to_xgboost().inplace_predict(X)), booster.predict(X))
    with pytest.raises(ValueError, match="ascending quantile_alpha"):
        fit(X, y, objective="reg:quantileerror", quantile_alpha=[0.9, 0.1], **STUMP).to_xgboost()


def test_a_file_of_several_quantiles_warns_of_older_readers(tmp_path):
    booster = fit(*make_table(300, 3), objective="reg:quantileerror", quantile_alpha=[0.1, 0.9], **STUMP)

    with pytest.warns(UserWarning, match="cross"):
        booster.save_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize("num_class", [None, 3])
def test_a_custom_objective_gives_margins(xgb, num_class):
    X, signal = make_table(300, 3)

    def objective(y, margins):
        return margins - (y if margins.ndim == 1 else np.eye(3)[y.astype(int)]), np.ones_like(margins)

    booster = fit(X, labels_for("multi:softprob", signal), objective=objective, num_class=num_class, **SMALL)

    assert_close(Booster.from_xgboost(assert_scores_alike(xgb, booster, X)).predict(X), booster.predict(X))


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
@pytest.mark.parametrize("is_fitted_with_one", [False, True])
def test_a_base_margin_replaces_the_intercept(xgb, objective, is_fitted_with_one):
    X, y, _ = rows_for(objective)
    margins = np.random.default_rng(0).normal(size=(len(X), 3) if y.max() > 1 else len(X)).astype("f4")
    booster = train(Dataset(X, y, base_margin=margins if is_fitted_with_one else None), objective=objective, **SMALL)

    exported = assert_scores_alike(xgb, booster, X)

    assert_close(exported.predict(xgb.DMatrix(X, base_margin=margins)), booster.predict(X, base_margin=margins))


@pytest.mark.parametrize("n_estimators", [0, 2])
@pytest.mark.parametrize(
    ("objective", "base_score"),
    [*(("binary:logistic", share) for share in (1e-12, 2e-6, 0.3, 0.998, 1 - 1e-12)), ("count:poisson", 1e-36)],
)
def test_extreme_base_scores_survive_the_link(xgb, objective, base_score, n_estimators):
    X, y, _ = rows_for(objective)
    params = {"objective": objective, "base_score": base_score, "min_child_weight": 0, "max_delta_step": 1}

    assert_scores_alike(xgb, fit(X, y, n_estimators=n_estimators, **params), X)


def test_early_stopping_exports_the_best_round(xgb, tmp_path):
    X, signal = make_table(400, 3)
    y = np.where(signal > 0, "yes", "no")
    model = GPUBoostClassifier(n_estimators=50, learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])]).save_xgboost(tmp_path / "model.json")

    loaded = xgb.XGBClassifier()
    loaded.load_model(tmp_path / "model.json")

    assert loaded.get_booster().num_boosted_rounds() == loaded.best_iteration + 1 == model.best_iteration + 1 < 47
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-40, 1, 1e30])
def test_rows_on_and_beside_each_threshold(xgb, dtype, scale, tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 1))
    booster = fit((scale * x).astype(dtype), np.sin(9 * x[:, 0]), **SMALL)
    X = around(booster.trees_to_dataframe()["Split"].dropna(), np.float32)[:, None]
    booster.save_xgboost(tmp_path / "model.json")

    for exported in (booster.to_xgboost(), xgb.Booster(model_file=tmp_path / "model.json")):
        np.testing.assert_array_equal(exported.predict(xgb.DMatrix(X), pred_leaf=True), booster.apply(X))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_splits_on_missingness_and_infinity(xgb, special, tmp_path):
    X = np.tile([special, -1, 0, 1], 10).astype("f4")[:, None]
    booster = fit(X, ~np.isfinite(X[:, 0]), **STUMP)
    rows = np.r_[X, [[np.nan], [-3e38], [3e38], [np.inf]]].astype("f4")
    booster.save_xgboost(tmp_path / "model.json")

    assert len(set(booster.predict(X))) == 2
    assert_close(booster.to_xgboost().inplace_predict(rows), booster.predict(rows))
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(200),
        1.7e9 + np.arange(2),
        1.7e9 + 60 * np.arange(2),
        2.0**24 + np.arange(2),
        2.0**50 + 10 * np.arange(3),
        1 + 1e-10 * np.arange(4),
        1e60 * np.arange(4),
        1e-60 * np.arange(4),
    ],
)
def test_values_that_float32_would_merge_are_refused_by_name(xgb, values):
    X = pytest.importorskip("pandas").DataFrame({"plain": 0.0, "when": np.repeat(values, 5)})
    booster = fit(X, np.repeat(np.arange(len(values)), 5), **SMALL)

    with pytest.raises(ValueError, match="feature 'when'"):
        booster.to_xgboost()
    assert_scores_alike(xgb, booster, X.clip(upper=1e38).astype("f4"), allow_merging=True)


def test_times_that_float32_would_merge_are_shown_as_times(tmp_path):
    seconds = np.repeat(np.array(["2024-05-06T07:08:09", "2024-05-06T07:08:11"], "M8[s]"), 5)
    booster = fit(pytest.importorskip("pandas").DataFrame({"when": seconds}), np.repeat([0, 1], 5), **SMALL)

    with pytest.raises(ValueError, match="near 2024-05-06 07:08:10 that"):
        booster.save_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=5000),
        lambda rng: rng.integers(0, 50, 5000) / 10,
        lambda rng: rng.lognormal(16, 2, 5000).round(),
        lambda rng: 1.6e9 + rng.integers(0, 10**8, 5000),
        lambda rng: 1.7e9 + 1000 * rng.integers(0, 9, 5000),
        lambda rng: rng.choice([1.6e9, 1.7e9], 5000),
        lambda rng: rng.choice([-999_999_999, 0, 1, 2], 5000),
        lambda rng: (1.7e9 + rng.integers(0, 9000, 5000)).astype("f4"),
        lambda rng: rng.choice([1.1e10, 3.3e10], 5000).astype("f4"),
    ],
)
def test_ordinary_values_are_not_refused_even_after_a_second_fit(xgb, make):
    booster = None
    for seed in range(2):
        x = make(np.random.default_rng(seed))
        y = np.sin(20 * np.unique(x).searchsorted(x) / len(np.unique(x)))
        booster = train(Dataset(x[:, None], y), init_model=booster, **SMALL)

        assert_scores_alike(xgb, booster, x.astype("f4")[:, None])


def test_values_beyond_float32_are_refused_but_not_gains(xgb):
    X, y = make_table(100, 2)
    booster = fit(X, 1e25 * y, **SMALL)

    assert_scores_alike(xgb, booster, X)
    with pytest.raises(ValueError, match="too large"):
        with_nodes(booster, lambda nodes: nodes["value"].fill(1e39)).to_xgboost()


@pytest.mark.parametrize("objective", ["reg:squarederror", "multi:softprob"])
def test_categories_match_by_label(xgb, objective):
    X, y = make_frame()
    booster = fit(X, labels_for(objective, y - 3), objective=objective, **SMALL)
    nodes = booster.model.forest.nodes
    assert set(nodes["default_left"][nodes["set"] >= 0]) == {0, 1}

    assert_scores_alike(xgb, booster, X)
    assert_scores_alike(xgb, booster, X.assign(town=X["town"].cat.set_categories(["Riga", "Baku", "Pune"])))


def test_text_beyond_ascii(xgb, tmp_path):
    X, y = make_frame(towns=["Zürich", "東京", 'a"\\b', "", "z"])
    X = X.rename(columns={"a": 'é "a"\\'})
    booster = fit(X, y, **SMALL)
    booster.save_xgboost(tmp_path / "model.json")

    assert xgb.Booster(model_file=tmp_path / "model.json").feature_names == list(X.columns)
    assert_close(Booster.from_xgboost(tmp_path / "model.json").predict(X), booster.predict(X))
    assert_scores_alike(xgb, booster, X)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_given_categories_set_the_codes_and_admit_unseen_ones(xgb, dtype, tmp_path):
    X, y = make_frame()
    X["shop"] = X["shop"].cat.rename_categories(np.array([70, 200, 5], dtype))
    is_seen = (X["town"] != "Lima") & (X["shop"] != 5)
    booster = fit(X[is_seen], y[is_seen], **SMALL)
    codes = np.c_[X["a"], X["town"].cat.codes.replace(-1, np.nan), X["shop"].cat.codes.replace(-1, np.nan)]

    exported = assert_scores_alike(xgb, booster, X, categories=X)

    assert_close(exported.inplace_predict(codes), booster.predict(X))
    booster.save_xgboost(tmp_path / "model.json", categories=X)
    assert xgb.Booster(model_file=tmp_path / "model.json").save_raw() == exported.save_raw()


@pytest.mark.parametrize(
    ("categories", "error", "cause"),
    [
        ({"city": ["Lima"]}, ValueError, "not a feature"),
        ({"town": ["Lima", "Lima"]}, ValueError, "twice"),
        ({"town": [1, 2]}, ValueError, "'town' holds numbers"),
        (["Lima"], TypeError, "data frame or a dict"),
    ],
)
def test_bad_categories_are_refused(categories, error, cause, tmp_path):
    with pytest.raises(error, match=cause):
        fit(*make_frame(), **STUMP).save_xgboost(tmp_path / "model.ubj", categories=categories)


@pytest.mark.parametrize("labels", [[3, 10, 11, 40, 500], [0, 7, 99_999, 100_000, 123_456]])
def test_marked_columns_keep_their_numbers_and_unseen_ones_follow_the_missing(xgb, labels):
    frame, y = make_frame()
    frame["town"] = np.array([*labels, np.nan])[frame["town"].cat.codes]
    X = frame[["a", "town"]].to_numpy("f4")
    strays = np.array([[a, label] for a in (-1, 1) for label in (-5, 1, 12, 501, 2e6, 1e9)], "f4")

    assert_scores_alike(xgb, GPUBoostRegressor(categorical_features=[1], **SMALL).fit(X, y), np.r_[X, strays])
    assert_scores_alike(xgb, GPUBoostRegressor(categorical_features=["town"], **SMALL).fit(frame, y), frame)


def test_a_marked_column_of_a_frame_may_come_as_categories(xgb):
    X, y = make_frame()
    X = X[["a"]].assign(shop=np.array([40, 3, 10, 3])[X["shop"].cat.codes])
    model = GPUBoostRegressor(categorical_features=["shop"], **SMALL).fit(X, y)

    assert_scores_alike(xgb, model, X)
    assert_scores_alike(xgb, model, X.astype({"shop": "category"}))


@pytest.mark.parametrize("label", [-1, 0.5, 2**24 + 1])
def test_a_marked_number_that_cannot_be_a_code_is_refused(label, tmp_path):
    X = np.tile([[0, label], [0, 3]], (10, 1))
    model = GPUBoostRegressor(categorical_features=[1], **STUMP).fit(X, X[:, 1] == 3)

    with pytest.raises(ValueError, match=f"'f1' has the category {label}"):
        model.save_xgboost(tmp_path / "model.json")


def test_names_that_xgboost_rejects_are_left_out_but_come_back(xgb):
    X, y = make_table(100, 2)
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["age<30", "size[m]"])
    exported = assert_scores_alike(xgb, fit(frame, y, **SMALL), X)

    assert Booster.from_xgboost(exported).feature_names == ["age<30", "size[m]"]


def test_a_dense_fit_needs_missing_as_zero_for_sparse_rows(xgb):
    X, y = make_table(400, 3)
    X = scipy.sparse.csr_matrix(X * (np.abs(X) > 0.6))
    booster = fit(X.toarray(), y, **SMALL)

    assert_scores_alike(xgb, booster, X, missing_as_zero=True)
    assert_scores_alike(xgb, booster, X.toarray())


def test_chains_with_empty_nodes_have_shap_values(xgb):
    X = np.arange(18, dtype="f4")[:, None] * [1, 0]
    chain = fit(X, 5.0 ** X[:, 0], n_estimators=1, max_depth=0, reg_lambda=0, base_score=0)
    assert chain.apply(X).max() >= 30

    def empty_the_bottom(nodes):
        nodes["value"] = np.arange(len(nodes))
        nodes["cover"] = np.where(nodes["left"] >= 0, nodes["cover"] - 5, np.arange(len(nodes)) <= 24).clip(0)

    booster = with_nodes(chain, empty_the_bottom)
    exported = assert_scores_alike(xgb, booster, X)

    assert_close(exported.predict(xgb.DMatrix(X), pred_contribs=True).sum(axis=1), booster.predict(X))
    explainer = pytest.importorskip("shap").TreeExplainer(exported)
    assert_close(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, booster.predict(X))


def test_only_to_xgboost_needs_the_package(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    X, y = make_table(100, 2)
    booster = fit(X, y, **SMALL)

    booster.save_xgboost(tmp_path / "model.ubj")

    assert_close(Booster.from_xgboost(tmp_path / "model.ubj").predict(X), booster.predict(X))
    with pytest.raises(ImportError, match="save_xgboost"):
        booster.to_xgboost()
    with pytest.raises(ValueError, match=r"\.json or \.ubj"):
        booster.save_xgboost(tmp_path / "model.bin")


@pytest.fixture(params=["reg:squarederror", "count:poisson", "binary:logistic", "multi:softprob"])
def deployed(request, xgb):
    """A model with categories and a split on missingness, its export, and rows on its thresholds."""
    frame, y = make_frame()
    X = np.c_[frame["a"], frame["town"].cat.codes.replace(-1, np.nan) * 3, np.where(y > 6, np.nan, 1)].astype("f4")
    y = y.clip(0) if request.param == "count:poisson" else labels_for(request.param, y - 4)
    booster = train(Dataset(X, y, categorical_features=[1]), objective=request.param, **SMALL)
    on_edges = around(booster.trees_to_dataframe().query("Feature == 'f0'")["Split"].unique(), np.float32)
    X[: len(on_edges), 0], X[-20:, 0], X[-40:-20, 1] = on_edges, np.nan, 4
    return booster, booster.to_xgboost(), X


@pytest.mark.filterwarnings("ignore:overflow encountered in nextafter")  # shap steps below the lowest threshold
def test_shap_explains_the_export(deployed):
    booster, exported, X = deployed
    explainer = pytest.importorskip("shap").TreeExplainer(exported)

    sums = explainer.shap_values(X).sum(axis=1) + explainer.expected_value

    np.testing.assert_allclose(sums, booster.predict(X, output_margin=True), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_treelite_scores_the_file(deployed, name, tmp_path):
    treelite, (booster, _, X) = pytest.importorskip("treelite"), deployed
    booster.save_xgboost(tmp_path / name)

    found = treelite.gtil.predict(treelite.frontend.load_xgboost_model(tmp_path / name), X, nthread=1)

    assert_close(found.squeeze(), booster.predict(X))


def test_treelite_scores_codes_if_no_labels_are_stored(xgb):
    treelite, (X, y) = pytest.importorskip("treelite"), make_frame()
    booster = fit(X, y, **SMALL)
    codes = np.c_[X["a"], X["town"].cat.codes, X["shop"].cat.codes].astype("f4")

    loaded = treelite.frontend.from_xgboost(booster.to_xgboost(categories=X, store_labels=False))

    assert_close(treelite.gtil.predict(loaded, codes, nthread=1).squeeze(), booster.predict(X))


def test_onnx_runtime_scores_the_export(deployed):
    tools, runtime, (booster, exported, X) = *map(pytest.importorskip, ["onnxmltools", "onnxruntime"]), deployed
    rows = pytest.importorskip("onnxmltools.convert.common.data_types").FloatTensorType([None, 3])
    graph = tools.convert_xgboost(exported, initial_types=[("X", rows)])

    found = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})[-1]

    assert_close(found if booster.params["num_class"] else found[:, -1], booster.predict(X))


def test_the_manual_runs(xgb, tmp_path, monkeypatch):
    page, names = (CHECKOUT / "docs/guide/xgboost-models.md").read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)

    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)

    assert names["longer"].booster_.n_rounds == 30
