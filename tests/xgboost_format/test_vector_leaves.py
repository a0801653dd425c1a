"""Vector leaves go to XGBoost and come back as they are."""

import dataclasses
import json

import numpy as np
import pytest

import gpuboost.xgboost as emulation
from gpuboost import Booster
from tests.support.paths import CHECKOUT
from tests.support.vector_leaves import SIGNAL, X, expanded, vector_booster
from tests.support.xgboost_cases import assert_close, make_frame

CLASSES = {"objective": "multi:softprob", "num_class": 4, "max_depth": 3, "nthread": 1}
VECTORS = CLASSES | {"multi_strategy": "multi_output_tree"}


def make_matrix(library, has_missing=True):
    frame, signal = make_frame()
    frame = frame if has_missing else frame.ffill().bfill()
    return library.DMatrix(frame, np.digitize(signal, [2, 3, 5]), enable_categorical=True)


@pytest.mark.parametrize("store_intercepts", [True, False])
def test_xgboost_predicts_and_explains_an_export(xgb, store_intercepts):
    booster, matrix = vector_booster(), xgb.DMatrix(X)

    exported = booster.to_xgboost(store_intercepts=store_intercepts)
    back = Booster.from_xgboost(exported)

    assert len(exported.get_dump()) == back.n_trees == 5
    assert_close(exported.predict(matrix), booster.predict(X))
    assert_close(back.predict(X), booster.predict(X))
    np.testing.assert_allclose(exported.predict(matrix, pred_contribs=True), booster.shap_values(X), atol=1e-4)
    assert_close(np.sort(back.model.forest.nodes["cover"]), np.sort(booster.model.forest.nodes["cover"]))


def test_an_older_xgboost_gets_a_tree_for_each_output(xgb, monkeypatch):
    monkeypatch.setattr(xgb, "__version__", "3.1.0")
    booster = vector_booster()

    assert booster.to_xgboost().save_raw() == expanded(booster).to_xgboost().save_raw()
    with pytest.raises(ImportError, match=r"XGBoost 3\.5"):
        booster.to_xgboost(vector_leaves=True)


@pytest.mark.parametrize(
    ("unset", "option", "n_trees"),
    [([], None, 5), ([], False, 15), (["multi_strategy"], None, 15), (["multi_strategy"], True, 5)],
)
def test_an_export_has_vector_leaves_if_they_were_asked_for(unset, option, n_trees, tmp_path):
    booster = Booster(dataclasses.replace(vector_booster().model, unset=unset), "cpu", 1)

    booster.save_xgboost(tmp_path / "model.ubj", vector_leaves=option)

    assert Booster.from_xgboost(tmp_path / "model.ubj").n_trees == n_trees


@pytest.mark.parametrize("params", [{}, {"grow_policy": "lossguide", "max_leaves": 6}, {"num_parallel_tree": 2}])
def test_an_import_keeps_each_tree_once(xgb, params):
    frame, matrix = make_frame()[0], make_matrix(xgb)
    source = xgb.train(VECTORS | params, matrix, 3)

    booster = Booster.from_xgboost(source)

    assert booster.model.forest.sets
    assert booster.n_trees == len(source.get_dump())
    assert_close(booster.predict(frame), source.predict(matrix))
    assert_close(booster.to_xgboost().predict(matrix), source.predict(matrix))
    np.testing.assert_allclose(booster.shap_values(frame), source.predict(matrix, pred_contribs=True), atol=1e-5)


@pytest.mark.parametrize("version", ["2.0", "2.1", "3.0", "3.1"])
def test_files_of_older_versions_keep_their_vector_leaves(version):
    folder = CHECKOUT / "tests/xgboost_models" / version
    expected = json.loads((folder / "expected.json").read_text())

    booster, emulated = (
        Booster.from_xgboost(folder / "vectors.ubj"),
        emulation.Booster(model_file=folder / "vectors.ubj"),
    )

    assert booster.n_trees == booster.n_rounds == len(emulated.get_dump())
    assert_close(emulated.inplace_predict(np.array(expected["X"])), expected["vectors.ubj"])


def test_a_model_with_both_kinds_of_tree_is_expanded(xgb):
    matrix = make_matrix(xgb)
    source = xgb.train(
        CLASSES | {"multi_strategy": "one_output_per_tree"}, matrix, 1, xgb_model=xgb.train(VECTORS, matrix, 2)
    )

    booster = Booster.from_xgboost(source)

    assert booster.n_trees == 12
    assert_close(booster.predict(make_frame()[0]), source.predict(matrix))


@pytest.mark.parametrize("n_parallel", [1, 2])
def test_the_emulation_shows_and_saves_a_loaded_model_as_xgboost_does(xgb, n_parallel):
    # A categorical split that sent missing values right would be shown with its sides swapped.
    theirs, ours = make_matrix(xgb, has_missing=False), make_matrix(emulation, has_missing=False)
    source = xgb.train(VECTORS | {"num_parallel_tree": n_parallel}, theirs, 2)

    loaded = emulation.Booster(model_file=source.save_raw())
    frames = loaded.trees_to_dataframe(), source.trees_to_dataframe()

    for style in ("text", "json", "dot"):
        assert loaded.get_dump(dump_format=style) == source.get_dump(dump_format=style)
    pytest.importorskip("pandas").testing.assert_frame_equal(*frames, rtol=1e-6)
    for kind in ("weight", "total_gain", "total_cover"):
        assert loaded.get_score(importance_type=kind) == pytest.approx(source.get_score(importance_type=kind))
    assert_close(loaded.predict(ours), source.predict(theirs))
    assert_close(loaded[1:].predict(ours), source[1:].predict(theirs))
    np.testing.assert_array_equal(loaded.predict(ours, pred_leaf=True), source.predict(theirs, pred_leaf=True))
    np.testing.assert_array_equal(xgb.Booster(model_file=loaded.save_raw()).predict(theirs), source.predict(theirs))


@pytest.mark.parametrize("params", [{}, {"num_parallel_tree": 2, "subsample": 0.8}])
def test_the_emulation_trains_vector_leaves_that_xgboost_reads(xgb, params):
    theirs, ours, scores = make_matrix(xgb), make_matrix(emulation), {}
    source = xgb.train(VECTORS | params, theirs, 20)

    booster = emulation.train(VECTORS | params, ours, 20, evals=[(ours, "train")], evals_result=scores, verbose_eval=0)
    exported = xgb.Booster(model_file=booster.save_raw())

    their_loss, our_loss = (float(model.eval(theirs).split(":")[-1]) for model in (source, exported))
    assert len(exported.get_dump()) == len(source.get_dump())
    assert_close(exported.predict(theirs), booster.predict(ours))
    assert scores["train"]["mlogloss"][-1] == pytest.approx(our_loss, rel=1e-4)
    assert our_loss < 1.5 * their_loss


def test_the_emulation_continues_and_takes_a_custom_objective():
    matrix = emulation.DMatrix(X, np.c_[SIGNAL, SIGNAL**2])
    params = {"multi_strategy": "multi_output_tree", "base_score": 0.5, "max_depth": 3}

    def squared_error(margins, matrix):
        return margins - matrix.get_label().reshape(margins.shape), np.ones(margins.shape)

    whole = emulation.train(params, matrix, 4)
    loaded = emulation.Booster(model_file=whole[:2].save_raw())
    continued = emulation.train(params, matrix, 2, xgb_model=loaded)
    mixed = emulation.train({}, matrix, 1, xgb_model=loaded)
    custom = emulation.train(params, matrix, 4, obj=squared_error)

    assert [len(booster.get_dump()) for booster in (continued, custom, mixed)] == [4, 4, 6]
    np.testing.assert_array_equal(continued.predict(matrix), whole.predict(matrix))
    np.testing.assert_array_equal(mixed[:2].predict(matrix), whole[:2].predict(matrix))
    assert np.mean((custom.predict(matrix) - np.c_[SIGNAL, SIGNAL**2]) ** 2) < 0.8 * np.var(SIGNAL**2)
