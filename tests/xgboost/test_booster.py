"""The emulation's Booster: predictions, files, slices and reports."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

import gpuboost
import gpuboost.xgboost as xgb
from gpuboost.xgboost.core import XGBoostError
from tests.support.xgboost_emulation import GRADE, IS_HIGH, SIGNAL, WEIGHT, X, fit, make_frame

MODELS = {
    "regression": (X, SIGNAL, {}),
    "rare": (X, SIGNAL < 3.5, {"objective": "binary:logistic", "min_child_weight": 0}),
    "classes": (X, GRADE, {"objective": "multi:softmax", "num_class": 3}),
    "forest": (X, GRADE, {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.6}),
    "quantiles": (X, SIGNAL, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
    "expectiles": (X, SIGNAL, {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.9]}),
    "frame": (*make_frame(), {}),
}
KINDS = ["output_margin", "pred_leaf", "pred_contribs", "pred_interactions"]


@pytest.fixture(params=MODELS)
def fitted(request):
    rows, y, params = MODELS[request.param]
    return fit(xgb.DMatrix(rows, y), **params), rows[:40]


def in_xgboost(booster):
    real, saved = pytest.importorskip("xgboost"), booster.save_raw()
    return real.Booster(model_file=saved)


@pytest.mark.parametrize("kind", [*KINDS, "approx_contribs"])
def test_every_kind_of_prediction_is_what_xgboost_makes_of_the_saved_model(fitted, kind):
    (booster, rows), real = fitted, pytest.importorskip("xgboost")
    margins = np.resize(WEIGHT, booster.inplace_predict(rows, predict_type="margin").shape)
    theirs, options = in_xgboost(booster), {kind: True, "pred_contribs": "contribs" in kind}
    for more, base_margin in ({"strict_shape": True}, None), ({"iteration_range": (0, 2)}, margins):
        found, expected = (
            model.predict(it.DMatrix(rows, base_margin=base_margin, enable_categorical=True), **options, **more)
            for it, model in [(xgb, booster), (real, theirs)]
        )
        if (base_margin is not None and "contribs" in kind) or kind == "pred_interactions":
            found, expected = found[..., :-1], expected[..., :-1]  # XGBoost's versions disagree on this bias
        np.testing.assert_allclose(found, expected, atol=2e-5, strict=True)


def test_contributions_add_up_to_the_margin_with_a_base_margin():
    booster, matrix = fit(xgb.DMatrix(X, SIGNAL)), xgb.DMatrix(X, base_margin=WEIGHT)
    values, bias = xgb.interpret.shap_values(booster, matrix)

    np.testing.assert_allclose(values.sum(axis=1) + bias, booster.predict(matrix), atol=1e-5)


def test_files_pickles_and_copies_change_nothing(fitted, tmp_path):
    booster, rows = fitted
    booster.set_attr(note="naïve", best_iteration=1)
    copies = [pickle.loads(pickle.dumps(booster)), copy.deepcopy(booster), xgb.Booster(model_file=booster)]
    for name in "model.json", "model.ubj":
        booster.save_model(tmp_path / name)
        copies.append(xgb.Booster(model_file=tmp_path / name))

    for other in copies:
        assert (other.attributes(), other.best_iteration) == ({"best_iteration": "1", "note": "naïve"}, 1)
        assert (other.feature_names, other.feature_types) == (booster.feature_names, booster.feature_types)
        assert other.get_dump(with_stats=True) == booster.get_dump(with_stats=True)
        for kind in "training", *KINDS[:2]:
            np.testing.assert_array_equal(*(it.predict(xgb.DMatrix(rows), **{kind: True}) for it in (other, booster)))
        other.set_attr(note=None)
    assert booster.attr("note") == "naïve"


def test_a_model_from_xgboost_predicts_and_trains_on():
    real, (frame, y) = pytest.importorskip("xgboost"), make_frame()
    theirs = fit(real.DMatrix(frame, y, enable_categorical=True), 4, real, num_parallel_tree=2, subsample=0.7)

    booster = xgb.Booster(model_file=theirs.save_raw())
    longer = fit(matrix := xgb.DMatrix(frame, y), 3, options={"xgb_model": booster})

    np.testing.assert_allclose(booster.predict(matrix), theirs.inplace_predict(frame), atol=1e-6)
    np.testing.assert_array_equal(longer.predict(matrix, iteration_range=(0, 4)), booster.predict(matrix))
    assert (longer.num_boosted_rounds(), len(longer.get_dump())) == (7, 14)
    assert np.std(longer.predict(matrix) - y) < 0.9 * np.std(booster.predict(matrix) - y)
    np.testing.assert_allclose(gpuboost.Booster.from_xgboost(longer).predict(frame), longer.predict(matrix), atol=1e-5)


def test_slices_chained_by_base_margins_give_the_whole_model(fitted):
    booster, rows = fitted
    margins = None
    for part in booster:
        margins = part.inplace_predict(rows, predict_type="margin", base_margin=margins)

    np.testing.assert_array_equal(margins, booster.inplace_predict(rows, predict_type="margin"))
    np.testing.assert_array_equal(booster[1:3].inplace_predict(rows), booster.inplace_predict(rows, (1, 3)))
    assert booster[::2].get_dump() == booster[0].get_dump() + booster[2].get_dump()


def test_reports_are_what_xgboost_makes_of_the_saved_model(fitted):
    booster, theirs = fitted[0], in_xgboost(fitted[0])
    ours, expected = (it.trees_to_dataframe().query("Feature != 'is_new'") for it in (booster, theirs))

    for kind in "weight", "gain", "cover", "total_gain", "total_cover":
        assert booster.get_score(importance_type=kind) == pytest.approx(theirs.get_score(importance_type=kind), 1e-5)
    assert booster.get_dump() == theirs.get_dump()
    for column in "ID", "Feature", "Yes", "Missing":
        assert ours[column].dropna().tolist() == expected[column].dropna().tolist()
    np.testing.assert_allclose(*(it[["Split", "Gain", "Cover"]].astype(float) for it in (ours, expected)), rtol=1e-6)


def test_dump_model_and_the_histogram_of_thresholds(tmp_path):
    booster = fit(xgb.DMatrix(X, SIGNAL))

    booster.dump_model(tmp_path / "trees.json", dump_format="json")
    booster.dump_model(tmp_path / "trees.txt")

    assert json.loads((tmp_path / "trees.json").read_text()) == list(
        map(json.loads, booster.get_dump(dump_format="json"))
    )
    assert (tmp_path / "trees.txt").read_text().endswith(f"booster[3]:\n{booster.get_dump()[3]}")
    np.testing.assert_allclose(
        booster.get_split_value_histogram("f0", bins=3),
        in_xgboost(booster).get_split_value_histogram("f0", bins=3),
        1e-6,
    )


def test_the_configuration_carries_the_parameters_to_a_loaded_model():
    matrix, params = xgb.DMatrix(X, IS_HIGH), {"objective": "binary:logistic", "eta": 0.6, "gamma": 2, "seed": 4}
    params |= {"subsample": 0.8, "monotone_constraints": (0, 1), "eval_metric": "auc"}
    booster = fit(matrix, 2, **params)

    loaded = xgb.Booster(model_file=booster.save_raw())
    loaded.load_config(booster.save_config())
    assert loaded.save_config() == booster.save_config()
    loaded.update(matrix, 2)

    assert loaded.get_dump() == fit(matrix, 3, **params).get_dump()


def test_no_rounds_no_rows_and_absent_last_columns():
    blank, booster = fit(xgb.DMatrix(X, SIGNAL), 0), fit(xgb.DMatrix(X, SIGNAL))

    assert set(blank.inplace_predict(X)) == {0.5}
    assert fit(xgb.DMatrix(X, SIGNAL), options={"xgb_model": blank.save_raw()}).save_raw() == booster.save_raw()
    for kind in "training", *KINDS:
        assert len(booster.predict(xgb.DMatrix(X[:0]), **{kind: True})) == 0
    padded = np.where(np.arange(5) < 3, X, np.nan)
    np.testing.assert_array_equal(booster.predict(xgb.DMatrix(X[:, :3])), booster.inplace_predict(padded))


def test_predictions_follow_changes_to_the_matrix_and_the_booster():
    booster, matrix = fit(xgb.DMatrix(X, IS_HIGH), objective="binary:logistic"), xgb.DMatrix(X, IS_HIGH)

    for change in (
        lambda: booster.predict(matrix, output_margin=True).fill(0),
        lambda: booster.set_param("base_score", 0.1),
        lambda: booster.update(matrix, 4),
        lambda: booster.load_model(booster[:2].save_raw()),
        lambda: matrix.set_base_margin(WEIGHT),
    ):
        booster.predict(matrix)
        change()
        margins = matrix.get_base_margin() if len(matrix.get_base_margin()) else None
        np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(X, base_margin=margins))


def test_a_flat_array_is_the_column_of_a_model_of_one_feature():
    booster = fit(xgb.DMatrix(X[:, :1], SIGNAL))

    np.testing.assert_array_equal(booster.inplace_predict(X[:, 0]), booster.inplace_predict(X[:, :1]))


def test_plots_show_the_scores_and_the_tree():
    booster = fit(xgb.DMatrix(*make_frame()))

    axes = xgb.plot_importance(booster, ax=Figure().subplots(), importance_type="gain", max_num_features=2)

    shown = {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}
    assert list(shown.items()) == sorted(booster.get_score(importance_type="gain").items(), key=lambda it: it[1])[-2:]
    pytest.importorskip("graphviz")
    source = xgb.to_graphviz(booster, tree_idx=1, rankdir="LR", yes_color="#123456").source
    assert all(part in source for part in ("town", 'rankdir="LR"', "#123456"))
    if shutil.which("dot"):
        assert xgb.plot_tree(booster, ax=Figure().subplots()).images[0].get_array().std() > 0


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda it, rows: it.predict(rows), TypeError, "DMatrix"),
        (lambda it, rows: it.inplace_predict(rows.iloc[:, ::-1]), ValueError, "feature_names mismatch"),
        (lambda it, rows: it.predict(xgb.DMatrix(X[:, :4])), ValueError, "did not contain feature names"),
        (lambda it, rows: it.predict(xgb.DMatrix(X), validate_features=False), XGBoostError, "Number of columns"),
        (lambda it, rows: it.inplace_predict(X), XGBoostError, "shape mismatch"),
        (lambda it, rows: it.inplace_predict(rows, (0, 5)), XGBoostError, "Out of range"),
        (lambda it, rows: it.predict(xgb.DMatrix(rows), True, pred_leaf=True), ValueError, "One type"),
        (lambda it, rows: it[4], IndexError, "out of range"),
        (lambda it, rows: it[2:2], XGBoostError, "Empty slice"),
        (lambda it, rows: it.best_iteration, AttributeError, "early stopping"),
        (lambda it, rows: it.set_param("num_parallel_tree", 2), XGBoostError, "cannot change"),
        (lambda it, rows: it.set_param("subsample", 2), XGBoostError, "subsample must be"),
        (lambda it, rows: it.load_model(b"{}"), XGBoostError, "not an XGBoost model"),
        (lambda it, rows: xgb.Booster().inplace_predict(X), XGBoostError, "neither trained nor loaded"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(call, error, cause):
    frame, y = make_frame()
    with pytest.raises(error, match=cause):
        call(fit(xgb.DMatrix(frame, y)), frame)


def test_dumps_escape_names_so_that_a_node_keeps_to_its_line():
    booster = fit(xgb.DMatrix(X[:, :1], SIGNAL, feature_names=['a "b"\\\n']), 1, max_depth=1)
    for style in ("text", "dot", "json"):
        assert r"a \"b\"\\\n" in booster.get_dump(dump_format=style)[0]
