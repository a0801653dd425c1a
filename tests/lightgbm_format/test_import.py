"""A model from LightGBM gives LightGBM's own answers."""

import re
import sys

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from tests.support.helpers import make_table

lgb = pytest.importorskip("lightgbm")
pd = pytest.importorskip("pandas")

QUICK = {"verbose": -1, "n_jobs": 1, "num_leaves": 12, "min_child_samples": 5}
SMALL_GROUPS = {"min_data_per_group": 5, "cat_smooth": 1, "cat_l2": 1}
X, SIGNAL = make_table(500, 4)
X = X.astype(np.float64)
X[::3, [0, 3]] = 0
X[::7, :2] = np.nan
SIGNAL[::7] += 3
LABELS = {"real": SIGNAL, "positive": np.exp(SIGNAL / 3), "binary": SIGNAL > 0, "classes": np.digitize(SIGNAL, [0, 1])}
ZERO = float(np.float32(1e-35))


def fit(rows=X, y=SIGNAL, n_rounds=8, marked="auto", **params):
    groups = [10] * (len(y) // 10) if "rank" in str(params.get("objective")) else None
    data = lgb.Dataset(rows, y, group=groups, categorical_feature=marked)
    return lgb.train(QUICK | SMALL_GROUPS | params, data, n_rounds)


def hard_rows(theirs):
    """Rows of thresholds, the ends of LightGBM's zero, the neighbours of both, and values that are not finite."""
    rng, splits = np.random.default_rng(0), theirs.trees_to_dataframe()
    columns = []
    for name in theirs.feature_name():
        cuts = np.array([*splits["threshold"][splits["split_feature"] == name], 0, ZERO, -ZERO], float)
        values = [cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), [np.nan, np.inf, -np.inf, -0.0] * 2]
        columns.append(rng.choice(np.concatenate(values), 1000))
    return np.column_stack(columns)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12, strict=True)


def assert_same_shap_values(ours, theirs, rows):
    expected = theirs.predict(rows, pred_contrib=True)
    np.testing.assert_allclose(ours.shap_values(rows).reshape(expected.shape), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("labels", "params"),
    [
        *(("real", {"objective": name}) for name in ("regression", "l1", "huber", "fair", "mape", "quantile")),
        *(("positive", {"objective": name}) for name in ("poisson", "gamma", "tweedie")),
        *(("binary", {"objective": name}) for name in ("binary", "cross_entropy")),
        *(("classes", {"objective": name}) for name in ("lambdarank", "rank_xendcg")),
        ("binary", {"objective": "binary", "sigmoid": 0.37, "is_unbalance": True}),
        ("classes", {"objective": "multiclass", "num_class": 3}),
        ("classes", {"objective": "multiclass", "num_class": 4}),
        ("classes", {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}),
        ("real", {"objective": lambda margins, data: (margins - data.get_label(), np.ones(len(margins)))}),
        ("real", {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        ("real", {"data_sample_strategy": "goss", "learning_rate": 0.5}),
        ("real", {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}),
        ("classes", {"boosting": "rf", "feature_fraction": 0.5, "objective": "multiclass", "num_class": 3}),
        ("real", {"min_gain_to_split": 1e9}),
    ],
)
def test_every_objective_and_kind_of_boosting_predicts_the_same(labels, params, tmp_path):
    theirs = fit(X, LABELS[labels], **params)

    Booster.from_lightgbm(theirs).save_model(tmp_path / "model.json")

    assert_close(Booster.load(tmp_path / "model.json").predict(X), theirs.predict(X))


@pytest.mark.parametrize("params", [{}, {"use_missing": False}, {"zero_as_missing": True}], ids=str)
def test_each_kind_of_missing_value_gives_the_same_bits_and_shap_values(params):
    theirs = fit(n_rounds=20, **params)
    ours, rows = Booster.from_lightgbm(theirs), hard_rows(theirs)

    with np.errstate(over="ignore"):
        singles = rows.astype(np.float32)
    for table in (rows, singles, scipy.sparse.csr_matrix(X)):
        np.testing.assert_array_equal(ours.predict(table), theirs.predict(table))
    assert_same_shap_values(ours, theirs, rows[:100])
    gains = theirs.feature_importance("gain")
    np.testing.assert_allclose(ours.feature_importances(), gains / gains.sum(), rtol=1e-4)
    is_rewritten = len(ours.model.forest.nodes) > len(theirs.trees_to_dataframe())
    assert is_rewritten == ("zero_as_missing" in params)


@pytest.mark.parametrize("decision_type", [0, 2, 4, 6, 8, 10])
def test_every_kind_of_split_agrees_at_the_ends_of_zero_and_at_infinity(decision_type):
    text = re.sub(r"tree_sizes=.*\n", "", fit(X[:, :1], n_rounds=1, num_leaves=2).model_to_string())
    text = re.sub(r"decision_type=.*", f"decision_type={decision_type}", text)
    edges = np.array([0, 1e-36, ZERO, 2 * ZERO, 1, 1e300, np.inf])
    edges = np.concatenate([edges, -edges])
    rows = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [np.nan]])[:, None]

    for threshold in edges:
        edited = re.sub(r"\nthreshold=.*", f"\nthreshold={threshold:.17g}", text)
        theirs = lgb.Booster(model_str=edited)
        np.testing.assert_array_equal(Booster.from_lightgbm(edited).predict(rows), theirs.predict(rows), str(threshold))


def test_several_classes_have_the_same_shap_values():
    theirs = fit(X, LABELS["classes"], objective="multiclass", num_class=4)

    assert_same_shap_values(Booster.from_lightgbm(theirs), theirs, X[:50])


def test_integer_codes_agree_also_when_negative_fractional_unseen_missing_or_absent():
    rng = np.random.default_rng(0)
    codes = rng.choice([0, 1, 2, 5, 31, 32, 33, 64, 700], len(X))
    theirs = fit(np.column_stack([codes, X]), SIGNAL + 3 * np.sin(codes + 1), marked=[0])
    ours = Booster.from_lightgbm(theirs)
    rows = np.column_stack(
        [rng.choice([*codes[:30], -1, -7, -0.5, 0.5, 2.7, 33.99, 3, 701, 1e12, np.nan, np.inf, -0.0], len(X)), X]
    )

    for table in (rows, scipy.sparse.csr_matrix(rows)):
        np.testing.assert_array_equal(ours.predict(table), theirs.predict(table))
    np.testing.assert_array_equal([ours.predict(row[None])[0] for row in rows[:100]], theirs.predict(rows[:100]))
    assert_same_shap_values(ours, theirs, rows[:100])
    with pytest.raises(ValueError, match="only their codes"):
        ours.predict(pd.DataFrame(rows).astype({0: "category"}))


def make_frame(seed=0):
    """Category columns in no sorted order, among columns of other kinds, and labels that depend on each."""
    draws = np.random.default_rng(seed).integers(0, 5, (5, 500))
    frame = pd.DataFrame(
        {
            "area": draws[0] / 3,
            "town": pd.Categorical.from_codes(draws[1] - 1, ["Pune", "Oslo", "Zürich", "La Paz", "unused"]),
            "size": pd.Categorical.from_codes(draws[2] - 1, ["S", "M", "L", "XL"], ordered=True),
            "floor": pd.Categorical.from_codes(draws[3], [30, 10, 20, 0, -10]),
            "shop": draws[4] * 10,
        }
    )
    return frame, (draws % 2).sum(axis=0) + SIGNAL / 9


@pytest.mark.parametrize("params", [{}, {"use_missing": False}, {"zero_as_missing": True}], ids=str)
def test_pandas_categories_are_found_and_read_by_value(params, tmp_path):
    theirs = fit(*make_frame(), n_rounds=20, marked=["town", "floor", "shop"], **params)
    rows = make_frame(1)[0]
    rows["town"] = (
        rows["town"]
        .cat.rename_categories({"Oslo": "Baku"})
        .cat.reorder_categories(["unused", "Zürich", "Baku", "La Paz", "Pune"])
    )
    rows["size"] = rows["size"].cat.rename_categories({"M": "XXL"})

    Booster.from_lightgbm(theirs).save_model(tmp_path / "model.json")
    ours = Booster.load(tmp_path / "model.json")

    assert (ours.feature_importances() > 0).all()
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows))
    np.testing.assert_array_equal(ours.predict(rows.astype({"town": object}).iloc[:, ::-1]), theirs.predict(rows))
    assert_same_shap_values(ours, theirs, rows[:100])


@pytest.mark.parametrize(
    ("sizes", "n_rooms", "marked"),
    [(["S", "M", "L", "XL"], 4, []), ([8, 10, 12, 14], 3, []), ([8, 10, 12, 14], 3, ["rooms"])],
)
def test_categories_of_an_uncertain_column_need_the_frame(sizes, n_rooms, marked):
    frame, y = make_frame()
    frame = pd.DataFrame({"size": frame["size"].cat.rename_categories(sizes), "rooms": np.arange(500) % n_rooms})
    theirs = fit(frame, y, marked=marked)

    with pytest.raises(ValueError, match=r"belong to ('size' or 'rooms'|'rooms' or 'size'); pass the training frame"):
        Booster.from_lightgbm(theirs)
    assert_close(Booster.from_lightgbm(theirs, frame=frame[:0]).predict(frame), theirs.predict(frame))


def test_categories_of_numbers_are_found_beside_columns_that_look_like_codes():
    frame, y = make_frame()
    frame = frame[["floor"]].assign(has_lift=np.arange(500) % 2, rooms=np.arange(500) % 5)
    theirs = fit(frame, y)

    assert_close(Booster.from_lightgbm(theirs).predict(frame), theirs.predict(frame))


def test_the_frame_restores_names_with_spaces_and_categories_that_the_file_lacks():
    frame, y = make_frame()
    frame = frame.rename(columns={"area": "floor area_m2"})
    theirs = fit(frame, y)

    ours = Booster.from_lightgbm(theirs.model_to_string().partition("pandas_categorical")[0], frame=frame)

    assert ours.feature_names == list(frame)
    assert_close(Booster.from_lightgbm(theirs).predict(frame), theirs.predict(frame))
    assert_close(ours.predict(frame), theirs.predict(frame))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda frame: frame.to_numpy(), "frame must be the data frame"),
        (lambda frame: frame.iloc[:, 1:], "5 features, but frame has 4 columns"),
        (lambda frame: frame.iloc[:, ::-1], "'area' where frame has 'shop'"),
        (lambda frame: frame.astype({"town": object}), "3 category columns, but frame has 2"),
    ],
)
def test_another_frame_is_refused(change, complaint):
    frame, y = make_frame()

    with pytest.raises(ValueError, match=complaint):
        Booster.from_lightgbm(fit(frame, y), frame=change(frame))


@pytest.mark.parametrize("rows", [X, pd.DataFrame(X)], ids=["array", "frame"])
def test_names_that_nobody_gave_are_no_names(rows):
    theirs = fit(rows)
    ours = Booster.from_lightgbm(theirs)

    assert ours.feature_names is None
    assert_close(ours.predict(pd.DataFrame(X).add_prefix("x")), theirs.predict(X))


def test_files_and_strings_need_no_lightgbm(tmp_path, monkeypatch):
    theirs, path = fit(), tmp_path / "model.txt"
    theirs.save_model(path)
    text, expected = path.read_text(), theirs.predict(X)
    oldest = text.replace("version=v4", "version=v2").partition("parameters:")[0]
    monkeypatch.setitem(sys.modules, "lightgbm", None)

    for source in (path, str(path), text, text.encode(), "\ufeff" + text.replace("\n", "\r\n"), oldest):
        np.testing.assert_array_equal(Booster.from_lightgbm(source).predict(X), expected)


def test_a_model_ends_at_its_best_iteration(tmp_path):
    data = lgb.Dataset(X[:300], SIGNAL[:300])
    options = {"valid_sets": [data.create_valid(X[300:], SIGNAL[300:])], "keep_training_booster": True}
    theirs = lgb.train(QUICK | {"learning_rate": 0.5, "early_stopping_round": 3}, data, 100, **options)

    Booster.from_lightgbm(theirs).save_model(tmp_path / "model.json")
    ours = Booster.load(tmp_path / "model.json")

    assert ours.n_rounds == ours.best_iteration + 1 == theirs.best_iteration < theirs.current_iteration()
    assert ours.best_score == theirs.best_score["valid_0"]["l2"]
    assert_close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("classes", [["no", "yes"], [-3, 4, 9], [False, True]], ids=str)
def test_a_classifier_keeps_its_classes_and_trains_on(classes):
    rows = pd.DataFrame(X).add_prefix("x")
    y = np.array(classes)[np.digitize(SIGNAL, [0, 1][: len(classes) - 1])]
    theirs = lgb.LGBMClassifier(n_estimators=5, **QUICK).fit(rows, y)

    ours = GPUBoostClassifier.from_lightgbm(theirs)
    longer = GPUBoostClassifier(n_estimators=20, n_jobs=1).fit(rows, y, init_model=ours)

    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows), strict=True)
    assert_close(ours.predict_proba(rows), theirs.predict_proba(rows))
    assert_close(longer.predict_proba(rows, iteration_range=(0, 5)), theirs.predict_proba(rows))
    assert longer.score(rows, y) > ours.score(rows, y)


@pytest.mark.parametrize("classes", [[0, 1, 2], ["a", "b", "c"]])
def test_one_versus_all_predicts_the_same_classes_also_from_a_file_and_in_onnx(classes, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    y = np.array(classes)[LABELS["classes"]]
    theirs = lgb.LGBMClassifier(objective="multiclassova", n_estimators=5, **QUICK).fit(X, y)

    Booster.from_lightgbm(theirs).save_model(tmp_path / "model.json")

    for ours in GPUBoostClassifier.from_lightgbm(theirs), GPUBoostClassifier().load_model(tmp_path / "model.json"):
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_close(ours.predict_proba(X), theirs.predict_proba(X))
    labels, probabilities = onnxruntime.InferenceSession(ours.to_onnx().SerializeToString()).run(None, {"X": X})
    np.testing.assert_array_equal(labels, theirs.predict(X))
    assert_close(probabilities, theirs.predict_proba(X))
    with pytest.raises(ValueError, match="give a 2-D y"):
        GPUBoostClassifier(n_estimators=2).fit(X, y, init_model=ours)
    longer = GPUBoostClassifier(n_estimators=2).fit(X, y[:, None] == classes, init_model=ours)
    assert_close(longer.predict_proba(X, iteration_range=(0, 5)), theirs.predict_proba(X))


def test_a_classifier_refuses_one_versus_all_that_it_would_take_for_multi_label():
    theirs = fit(X, LABELS["binary"], objective="multiclassova", num_class=2)

    with pytest.raises(ValueError, match="multiclassova"):
        GPUBoostClassifier.from_lightgbm(theirs)
    assert_close(Booster.from_lightgbm(theirs).predict(X), theirs.predict(X))


def test_a_ranker_needs_a_ranker():
    rows = pd.DataFrame(X).add_prefix("x")
    theirs = lgb.LGBMRanker(n_estimators=5, **QUICK).fit(rows, LABELS["classes"], group=[10] * 50)

    assert_close(GPUBoostRanker.from_lightgbm(theirs).predict(rows), theirs.predict(rows))
    with pytest.raises(ValueError, match="needs GPUBoostRanker"):
        GPUBoostRegressor.from_lightgbm(theirs)


def test_a_model_with_categories_trains_on():
    frame, y = make_frame()
    theirs = fit(frame, y, marked=["town", "floor", "shop"])

    longer = GPUBoostRegressor(n_estimators=10, n_jobs=1).fit(frame, y, init_model=Booster.from_lightgbm(theirs))

    assert_close(longer.predict(frame, iteration_range=(0, 8)), theirs.predict(frame))
    assert np.std(longer.predict(frame) - y) < 0.8 * np.std(theirs.predict(frame) - y)


def test_a_model_exports_to_xgboost(xgb):
    frame, y = make_frame()
    frame = frame.astype({"area": np.float32})
    theirs = fit(frame, y)

    exported = Booster.from_lightgbm(theirs).to_xgboost(categories=frame, allow_merging=True)

    np.testing.assert_allclose(exported.inplace_predict(frame), theirs.predict(frame), rtol=1e-5)


def test_parameters_are_translated():
    stated = {"objective": "quantile", "alpha": 0.2, "lambda_l2": 3, "min_gain_to_split": 0.5, "bagging_fraction": 0.5}
    ours = Booster.from_lightgbm(fit(**stated, interaction_constraints=[[0, 1], [2, 3]]))
    other = Booster.from_lightgbm(fit(bagging_fraction=0.5, bagging_freq=1, monotone_constraints=[1, 0, 0, -1]))

    expected = {"quantile_alpha": 0.2, "reg_lambda": 3, "gamma": 0.25, "subsample": 1, "max_leaves": 12, "max_depth": 0}
    expected |= {"min_samples_leaf": 5, "grow_policy": "lossguide", "interaction_constraints": [[0, 1], [2, 3]]}
    assert {name: ours.params[name] for name in expected} == expected
    assert (other.params["subsample"], other.params["monotone_constraints"]) == (0.5, [1, 0, 0, -1])


@pytest.mark.parametrize(
    ("params", "name"),
    [
        ({"linear_tree": True}, "linear_tree"),
        ({"reg_sqrt": True}, "reg_sqrt"),
        ({"objective": "cross_entropy_lambda"}, "cross_entropy_lambda"),
        ({"zero_as_missing": True}, "zero_as_missing"),
    ],
)
def test_what_gpuboost_cannot_hold_is_refused_by_name(params, name, monkeypatch):
    monkeypatch.setattr("gpuboost.lightgbm_format.trees.MAX_COPIED_NODES", 0)

    with pytest.raises(ValueError, match=f"Cannot read the LightGBM model: .*{name}"):
        Booster.from_lightgbm(fit(X, LABELS["binary"], **params))


@pytest.fixture(scope="module")
def text():
    return fit(*make_frame(), n_rounds=2).model_to_string()


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"(?s).*", "", "it is empty"),
        (r"^tree", '{"name": "tree"', "not in the text format"),
        (r"(?s)Tree=1.*", "", "its trees do not end"),
        (r"(?s)Tree=1.*(?=end of trees)", "", "tree_sizes does not match"),
        (r"(?s)\[seed.*", "", "its parameters do not end"),
        (r'(?s)"Oslo.*', "", "pandas_categorical is truncated"),
        (r', "Oslo".*?\]', "]", "pandas_categorical does not match"),
        (r"version=v4", "version=v9", "unknown version v9"),
        (r"feature_names=area ", "feature_names=", "feature_names .* wrong length"),
        (r"leaf_value=.*\n", "", "lacks 'leaf_value'"),
        (r"leaf_value=\S+", "leaf_value=x", "leaf_value of tree 0 is not a list of numbers"),
        (r"leaf_value=\S+", "leaf_value=nan", "not finite"),
        (r"leaf_value=\S+ ", "leaf_value=", "leaf_value of tree 0 has the wrong length"),
        (r"num_leaves=\d+", "num_leaves=99999999999", "wrong length"),
        (r"split_feature=\d+", "split_feature=5", "a feature is out of range"),
        (r"decision_type=\d+", "decision_type=12", "decision_type is unknown"),
        (r"left_child=\S+", "left_child=0", "do not form trees"),
        (r"left_child=\S+", "left_child=-99", "a child is out of range"),
        (r"cat_boundaries=0", "cat_boundaries=1", "cat_boundaries of tree 0"),
        (r"cat_threshold=\d+", "cat_threshold=4096", "categor"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(text, pattern, replacement, complaint, tmp_path):
    (tmp_path / "model.txt").write_text(re.sub(pattern, replacement, text, count=1), "utf-8")

    with pytest.raises(ValueError, match=f"Cannot read the LightGBM model: .*{complaint}"):
        Booster.from_lightgbm(tmp_path / "model.txt")


def test_random_damage_gives_a_value_error_or_a_model_that_predicts(text):
    rng, frame = np.random.default_rng(0), make_frame()[0][:20]
    numbers = list(re.finditer(r"-?[\d.]+", text.partition("feature_importances")[0]))
    n_refused = 0

    for index in rng.integers(0, len(numbers), 200):
        start, stop = numbers[index].span()
        damaged = text[:start] + rng.choice(["", "0", "-1", "7", "inf", "1e99", "9" * 30]) + text[stop:]
        try:
            booster = Booster.from_lightgbm(damaged, frame=frame)
        except ValueError:
            n_refused += 1
        else:
            assert np.isfinite(booster.predict(frame)).all()

    assert 50 < n_refused < 200


def test_other_sources_are_refused(tmp_path):
    with pytest.raises(TypeError, match="A LightGBM Booster or estimator"):
        Booster.from_lightgbm({"tree_info": []})
    with pytest.raises(NotFittedError):
        Booster.from_lightgbm(lgb.LGBMRegressor())
    with pytest.raises(FileNotFoundError):
        Booster.from_lightgbm(tmp_path / "absent.txt")


def test_a_frame_that_contradicts_the_inferred_place_of_numeric_categories_is_refused():
    sizes, codes = np.random.default_rng(0).integers(0, 3, (2, len(X)))
    frame = pd.DataFrame({"size": pd.Categorical.from_codes(sizes, [10, 20, 30], ordered=True), "code": codes})
    theirs = fit(frame, sizes + np.sin(codes), marked=["code"])

    with pytest.raises(ValueError, match=r"'size' holds labels.*training frame"):
        Booster.from_lightgbm(theirs).predict(frame)
    assert_close(Booster.from_lightgbm(theirs, frame=frame).predict(frame), theirs.predict(frame))
