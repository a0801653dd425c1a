import copy
import json
import pickle

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.objectives import OBJECTIVES
from gpuboost.xgboost_format.documents import encode_document, read_document
from gpuboost.xgboost_format.exporting import export_model
from gpuboost.xgboost_format.importing import import_model
from tests.support.helpers import assert_same_model, fit, make_table
from tests.support.paths import CHECKOUT
from tests.support.xgboost_cases import TOWNS, around, assert_close, make_frame, rows_for

MODELS = CHECKOUT / "tests/xgboost_models"
VERSIONS = ["1.7", "2.0", "2.1", "3.0", "3.1"]


def grow(xgb, X, y, n_rounds=4, types=None, **params):
    data = xgb.DMatrix(X, y, enable_categorical=True, feature_types=types)
    return xgb.train({"max_depth": 4, "nthread": 1} | params, data, n_rounds)


def assert_imports(xgb, source, X, tmp_path):
    """It predicts as the source does, and survives gpuboost's own file."""
    booster = Booster.from_xgboost(source)
    assert_close(booster.predict(X), source.predict(xgb.DMatrix(X, enable_categorical=True)))
    booster.save_model(tmp_path / "own.json")
    assert_same_model(Booster.load(tmp_path / "own.json"), booster)
    return booster


@pytest.mark.parametrize("version", VERSIONS)
def test_files_of_older_versions_predict_as_they_did(version):
    expected = json.loads((MODELS / version / "expected.json").read_text())
    X, pd = np.array(expected["X"]), pytest.importorskip("pandas")
    frame = pd.DataFrame(X, columns=["a", "b", "town"])
    frame["town"] = frame["town"].map(dict(enumerate(expected["towns"])))

    for name in expected.keys() - {"X", "towns", "config", "towns.json"}:
        assert_close(Booster.from_xgboost(MODELS / version / name).predict(X), expected[name])
    labelled = Booster.from_xgboost(MODELS / version / "towns.json", categories={"town": expected["towns"]})
    assert_close(labelled.predict(frame), expected["towns.json"])
    params = import_model(read_document(MODELS / version / "pruned.json"), expected["config"]).model.params
    assert (params["gamma"], params["max_depth"], params["max_delta_step"]) == (20, 4, 0.7)


def test_a_frame_model_without_labels_takes_only_codes(tmp_path):
    expected = json.loads((MODELS / "2.1/expected.json").read_text())

    Booster.from_xgboost(MODELS / "2.1/towns.json").save_model(tmp_path / "own.json")
    booster = Booster.load(tmp_path / "own.json")
    frame = pytest.importorskip("pandas").DataFrame(np.array(expected["X"]), columns=["a", "b", "town"])

    with pytest.raises(ValueError, match="'town' holds labels, but the imported model stores only their codes"):
        booster.predict(frame.astype({"town": "category"}))
    assert_close(booster.predict(np.array(expected["X"])), expected["towns.json"])
    with pytest.raises(ValueError, match="more categories of 'town'"):
        Booster.from_xgboost(MODELS / "2.1/towns.json", categories={"town": TOWNS[:2]})


@pytest.mark.parametrize("objective", [*OBJECTIVES, "binary:hinge"])
def test_every_objective(xgb, objective, tmp_path):
    X, y, qid = rows_for(objective)
    data = xgb.DMatrix(X, y, qid=qid, label_lower_bound=y, label_upper_bound=y)
    params = {"multi": {"num_class": 3}, "reg:q": {"quantile_alpha": 0.3}}.get(objective[:5], {})

    booster = assert_imports(xgb, xgb.train({"objective": objective, "nthread": 1} | params, data, 3), X, tmp_path)

    assert booster.params.items() >= params.items()
    assert train(Dataset(X, y, qid=qid), init_model=booster, n_estimators=1).n_rounds == 4


def test_expectiles_come_one_at_a_time(xgb, tmp_path):
    X, y = make_table(200, 3)

    assert_imports(xgb, grow(xgb, X, y, objective="reg:expectileerror", expectile_alpha=0.2), X, tmp_path)
    with pytest.raises(ValueError, match="reg:expectileerror with several"):
        Booster.from_xgboost(grow(xgb, X, y, objective="reg:expectileerror", expectile_alpha=[0.2, 0.8]))


@pytest.mark.filterwarnings("ignore:gpuboost sorts")
def test_several_quantiles_come_sorted(xgb):
    X, y = make_table(200, 3)
    source = grow(xgb, X, y, objective="reg:quantileerror", quantile_alpha=[0.4, 0.5, 0.6])

    assert_close(Booster.from_xgboost(source).predict(X), np.sort(source.inplace_predict(X)))


@pytest.mark.parametrize(
    "params",
    [
        {"n_rounds": 0},
        {"gamma": 1e9},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20},
        {"tree_method": "exact", "gamma": 3, "max_depth": 6},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"multi_strategy": "multi_output_tree"},
        {"multi_strategy": "multi_output_tree", "num_parallel_tree": 2, "objective": "binary:logistic"},
        {"objective": "binary:logistic", "base_score": 1e-9, "max_delta_step": 2, "min_child_weight": 0},
        {"objective": "binary:logistic", "base_score": 0.99999, "max_delta_step": 2, "min_child_weight": 0},
    ],
    ids=str,
)
def test_every_shape_of_ensemble(xgb, params, tmp_path):
    X, signal = make_table(400, 4, missing=0.1)

    assert_imports(xgb, grow(xgb, X, np.c_[signal > 0, signal > 1], **params), X, tmp_path)


@pytest.mark.parametrize("scale", [1e-42, 1, 1e30])
def test_float64_rows_go_where_their_float32_casts_go(xgb, scale):
    x = np.random.default_rng(0).normal(size=(300, 1)).round(1)
    source = grow(xgb, scale * x, np.sin(9 * x[:, 0]))
    booster = Booster.from_xgboost(source)
    thresholds = booster.trees_to_dataframe()["Split"].dropna()
    X = np.r_[scale * x[:, 0], around(thresholds, np.float64), around(thresholds, np.float32)][:, None]

    leaves = source.predict(xgb.DMatrix(X), pred_leaf=True)

    np.testing.assert_array_equal(booster.apply(X), leaves)
    np.testing.assert_array_equal(booster.to_xgboost().predict(xgb.DMatrix(X), pred_leaf=True), leaves)


@pytest.mark.parametrize("max_cat_to_onehot", [1, 10])
def test_stored_categories_match_by_label(xgb, max_cat_to_onehot, tmp_path):
    X, y = make_frame()
    source = grow(xgb, X, y, max_cat_to_onehot=max_cat_to_onehot)

    booster = assert_imports(xgb, source, X, tmp_path)

    assert_close(booster.predict(X.astype({"town": object, "shop": float})), booster.predict(X))
    assert_close(booster.to_xgboost().inplace_predict(X), source.inplace_predict(X))
    assert_same_model(Booster.from_xgboost(source, categories={"town": sorted(TOWNS)}), booster)
    assert train(Dataset(X, y), init_model=booster, n_estimators=1).n_rounds == 5


def test_labels_that_xgboost_cut_short_must_be_given(xgb, tmp_path):
    X, y = make_frame(towns=["a", "b", "c", "d", "Zürich"])
    source = grow(xgb, X, y)

    assert_close(Booster.from_xgboost(source, categories=X).predict(X), source.inplace_predict(X))
    older = json.loads(source.save_raw("json")) | {"version": [3, 2, 0]}
    (tmp_path / "older.json").write_text(json.dumps(older))
    with pytest.raises(ValueError, match="'town', which are not ASCII"):
        Booster.from_xgboost(tmp_path / "older.json")


def test_codes_that_no_split_lists_go_left(xgb, tmp_path):
    frame, y = make_frame()
    X = np.c_[frame["a"], frame["town"].cat.codes.replace(-1, np.nan)]
    source = grow(xgb, X, y, types=["q", "c"])

    booster = assert_imports(xgb, source, np.r_[X, [[a, code] for a in (-1, 1) for code in (5, 99)]], tmp_path)

    assert GPUBoostRegressor(n_estimators=1).fit(X, y, init_model=booster).booster_.n_rounds == 5


def test_early_stopping_follows_the_source(xgb, tmp_path):
    X, y = make_table(400, 3)
    model = xgb.XGBRegressor(learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False).save_model(tmp_path / "model.ubj")

    for source in (model, tmp_path / "model.ubj", (tmp_path / "model.ubj").read_bytes()):
        booster = Booster.from_xgboost(source)
        assert_close(booster.predict(X), model.predict(X))
        assert (booster.best_iteration, booster.best_score) == (model.best_iteration, model.best_score)
    assert assert_imports(xgb, model.get_booster(), X, tmp_path).n_rounds == model.best_iteration + 4


@pytest.mark.parametrize("labels", [lambda y: y > 0, lambda y: np.digitize(y, [0, 1]), lambda y: np.c_[y > 0, y > 1]])
def test_a_classifier_comes_with_its_classes(xgb, labels):
    X, signal = make_table(300, 3)
    source = xgb.XGBClassifier(n_estimators=3, n_jobs=1).fit(X, labels(signal))

    model = GPUBoostClassifier.from_xgboost(source)

    np.testing.assert_array_equal(model.classes_, source.classes_)
    np.testing.assert_array_equal(model.predict(X), source.predict(X))
    assert_close(model.predict_proba(X), source.predict_proba(X))
    assert GPUBoostClassifier(n_estimators=2).fit(X, labels(signal), init_model=model).booster_.n_rounds == 5
    with pytest.raises(ValueError, match="needs GPUBoostClassifier"):
        GPUBoostRegressor.from_xgboost(source)


def test_statistics_and_further_rounds_are_those_of_gpuboost_itself(xgb):
    X, y = make_table(2000, 3, levels=8)
    shared = {"learning_rate": 0.25, "max_depth": 3, "reg_lambda": 5, "min_child_weight": 20}
    source = grow(xgb, X, y, 2, gamma=4, monotone_constraints=(1,), seed=7, **shared)
    own = fit(X, y, n_estimators=2, gamma=2, monotone_constraints=[1, 0, 0], random_state=7, **shared)

    booster = Booster.from_xgboost(source)

    assert booster.params.items() >= (shared | {"gamma": 2, "monotone_constraints": [1, 0, 0]}).items()
    for field in ("feature", "value", "gain", "cover"):
        np.testing.assert_allclose(*(b.model.forest.nodes[field] for b in (booster, own)), rtol=1e-4, atol=1e-6)
    assert_close(*(train(Dataset(X, y), init_model=start, n_estimators=4).predict(X) for start in (booster, own)))


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_an_imported_file_is_explained_measured_and_compressed(xgb, objective):
    X, y = make_frame()
    y = y > 4 if objective == "binary:logistic" else y
    source = grow(xgb, X, y, 30, objective=objective, max_depth=2)
    booster, matrix = Booster.from_xgboost(source.save_raw()), xgb.DMatrix(X[:50], enable_categorical=True)

    np.testing.assert_allclose(booster.shap_values(X[:50]), source.predict(matrix, pred_contribs=True), atol=1e-5)
    found, leaves = booster.complexity(), source.trees_to_dataframe().query("Feature == 'Leaf'")
    assert 0 < found.lower <= found.upper < leaves["Gain"].abs().sum()
    small = booster.compress(X, y, tolerance=0.2)
    assert len(small.rules()) < len(leaves) / 2
    assert np.mean((small.predict(X) - y) ** 2) < 0.4 * np.var(y)


@pytest.mark.parametrize("params", [{"eta": 0.05}, {"eta": 0.125}, {"eta": 0.7, "lambda": 3, "alpha": 0.1}])
def test_a_file_reveals_its_learning_rate(xgb, params):
    source = grow(xgb, *make_table(3000, 3), **params)

    assert Booster.from_xgboost(source.save_raw()).params["learning_rate"] == pytest.approx(params["eta"], rel=0.02)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_a_loaded_model_saves_the_same_bytes(raw_format):
    X, y = make_table(500, 3, missing=0.1)
    saved = encode_document(export_model(fit(X, y, n_estimators=5, reg_alpha=0.1).model), raw_format)

    assert encode_document(export_model(import_model(read_document(saved)).model), raw_format) == saved


@pytest.mark.filterwarnings("ignore")
def test_what_gpuboost_cannot_predict_is_refused_by_name(xgb):
    X, y = make_table(100, 2)
    causes = {
        "gblinear model.*gbtree": grow(xgb, X, y, booster="gblinear"),
        "DART model.*gbtree": grow(xgb, X, y, booster="dart", rate_drop=0.5),
        "old binary format.*save_model": MODELS / "1.7/old.bin",
        "pickle.*save_model": pickle.dumps(grow(xgb, X, y)),
        "hinge with several": grow(xgb, X, np.c_[y > 0, y > 1], objective="binary:hinge"),
        "reads -999 as missing": xgb.XGBRegressor(n_estimators=1, missing=-999).fit(X, y),
        "Booster.load": CHECKOUT / "tests/version_1" / "model_version_1.json",
        "not an XGBoost model": b"a,b\n1,2\n",
        "empty": b"",
    }

    for cause, source in causes.items():
        with pytest.raises(ValueError, match=cause):
            Booster.from_xgboost(source)
    with pytest.raises(TypeError, match="not dict"):
        Booster.from_xgboost({})


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("left_children", 0),
        ("left_children", 2),
        ("left_children", 99),
        ("right_children", -1),
        ("right_children", 1.5),
        ("split_indices", 3),
        ("split_indices", -1),
        ("split_indices", 2**32),
        ("split_conditions", float("nan")),
        ("sum_hessian", float("inf")),
        ("categories", -1),
        ("categories", 5),
        ("categories_nodes", 99),
        ("categories_sizes", 99),
    ],
)
def test_a_damaged_tree_is_refused(field, value):
    document = read_document(MODELS / "3.1/towns.json")
    document["learner"]["gradient_booster"]["model"]["trees"][0][field][0] = value

    with pytest.raises(ValueError, match="Cannot read the XGBoost model"):
        Booster.from_xgboost(json.dumps(document).encode())


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(min(len(value), 3)) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


def damaged_files():
    document = read_document(MODELS / "3.1/towns.json")
    for index, (*path, last) in enumerate(places(document)):
        for junk in [None, "x", -7, [], {}, "-1", 1e99, [[1]], "0"][index % 3 :: 3]:
            part = damaged = copy.deepcopy(document)
            for key in path:
                part = part[key]
            part[last] = junk
            yield json.dumps(damaged).encode()
    content = (MODELS / "3.1/vectors.ubj").read_bytes()
    for at in range(0, len(content), 5):
        yield from [content[:at], content[:at] + bytes([content[at] ^ 0x83]) + content[at + 1 :]]


@pytest.mark.filterwarnings("ignore")
def test_any_damage_gives_a_value_error_or_a_sound_model(tmp_path):
    outcomes = set()
    for content in damaged_files():
        try:
            booster = Booster.from_xgboost(content)
        except ValueError:
            outcomes.add("refused")
            continue
        booster.save_model(tmp_path / "own.json")
        assert np.isfinite(Booster.load(tmp_path / "own.json").predict(np.full((1, booster.n_features), np.nan))).all()
        outcomes.add("read")

    assert outcomes == {"refused", "read"}


def test_a_model_that_forgot_its_depth_gets_that_of_its_trees(xgb):
    X, y = make_table(400, 3)
    native = GPUBoostRegressor(n_estimators=5, max_depth=2).fit(X.astype(np.float32), y).booster_
    found = Booster.from_xgboost(native.to_xgboost()).complexity()
    assert found.max_depth == 2
    assert found.lower == pytest.approx(found.upper)
    assert found.upper == pytest.approx(native.complexity().upper, rel=1e-5)
    assert Booster.from_xgboost(grow(xgb, X, y, max_depth=6, min_child_weight=100)).params["max_depth"] == 6
    leaf_wise = grow(xgb, X, y, max_depth=0, max_leaves=80, grow_policy="lossguide")
    params = Booster.from_xgboost(leaf_wise.save_raw()).params
    assert params["max_depth"] > 6
    assert params["max_leaves"] == max(tree.count("leaf") for tree in leaf_wise.get_dump())
