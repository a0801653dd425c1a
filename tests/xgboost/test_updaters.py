"""`process_type="update"`, beside the real package."""

import pickle

import numpy as np
import pytest

import gpuboost.xgboost as xgb
from gpuboost.xgboost.core import XGBoostError
from tests.support.xgboost_emulation import GRADE, IS_HIGH, QID, SIGNAL, WEIGHT, X, fit, fit_watching, make_frame

UPDATE = {"process_type": "update", "updater": "refresh"}
OLD, NEW = slice(400), slice(200, None)
# Labels, the matrices' other fields, the parameters of both fits, and those of the second.
CASES = {
    "leaves": (SIGNAL, {}, {}, {}),
    "statistics": (SIGNAL, {}, {}, {"refresh_leaf": False}),
    "penalties": (SIGNAL, {}, {}, {"eta": 0.7, "lambda": 9, "alpha": 2}),
    "bounded": (SIGNAL, {}, {}, {"max_delta_step": 0.8}),
    "weights": (IS_HIGH, {"weight": 300 * WEIGHT * (QID != 12)}, {"objective": "binary:logistic"}, {}),
    "forest": (GRADE, {"base_margin": X[:, :3] > 0}, {"num_class": 3, "objective": "multi:softprob"}, {}),
    "parallel": (SIGNAL, {}, {"num_parallel_tree": 2}, {"updater": "refresh,prune", "max_depth": 2}),
    "queries": (GRADE, {"qid": QID}, {"objective": "rank:ndcg"}, {"refresh_leaf": 0}),
    "depth": (SIGNAL, {}, {}, {"updater": "prune", "max_depth": 1, "eta": 0.5}),
    "gamma": (SIGNAL, {}, {}, {"updater": "prune", "gamma": 25}),
    "both": (SIGNAL, {}, {}, {"updater": "refresh,prune", "gamma": 12}),
}


def revise(library, model, matrix, n_rounds=4, obj=None, **params):
    options = {"xgb_model": bytearray(model), "obj": obj}
    params = UPDATE | {"min_child_weight": 0} | params  # XGBoost 3.2 gives lighter nodes no weight
    return fit_watching(matrix, [(matrix, "new")], n_rounds, library, options, **params)


def squared_error(margins, matrix):
    return margins - matrix.get_label(), np.ones(len(margins))


@pytest.mark.parametrize("case", CASES)
def test_an_update_gives_the_trees_that_xgboost_does(case):
    real, (y, fields, shared, params) = pytest.importorskip("xgboost"), CASES[case]

    def rows(library, part):
        return library.DMatrix(X[part], y[part], **{name: values[part] for name, values in fields.items()})

    model = fit(rows(real, OLD), library=real, **shared).save_raw()
    (ours, curve), (theirs, wanted) = (revise(it, model, rows(it, NEW), **shared | params) for it in (xgb, real))
    assert ours.save_raw() != xgb.Booster(model_file=model).save_raw()
    np.testing.assert_allclose(*(list(it["new"].values()) for it in (curve, wanted)), rtol=1e-4)
    reloaded = xgb.Booster(model_file=ours.save_raw())
    for booster in (ours, reloaded, real.Booster(model_file=ours.save_raw())):
        np.testing.assert_allclose(booster.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)
        for kind in ("weight", "total_gain", "total_cover"):
            expected = theirs.get_score(importance_type=kind)
            assert booster.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_a_refresh_on_the_same_rows_changes_nothing(device):
    matrix = xgb.DMatrix(*make_frame(), weight=WEIGHT * (QID > 0))
    booster = fit(matrix)
    refreshed, _ = revise(xgb, booster.save_raw(), matrix, 3, device=device)
    np.testing.assert_allclose(refreshed.predict(matrix), booster[:3].predict(matrix), atol=1e-5)


def test_a_refresh_takes_a_custom_objective():
    model, matrix = fit(xgb.DMatrix(X[OLD], SIGNAL[OLD])).save_raw(), xgb.DMatrix(X[NEW], SIGNAL[NEW])
    custom, plain = (revise(xgb, model, matrix, obj=obj)[0].predict(matrix) for obj in (squared_error, None))
    np.testing.assert_allclose(custom, plain, atol=1e-6)


def test_an_updated_booster_grows_again_and_its_source_stays():
    matrix = xgb.DMatrix(*make_frame())
    source = fit(matrix)
    before = source.save_raw()
    pruned = fit(matrix, options={"xgb_model": source}, **UPDATE | {"updater": "prune", "max_depth": 1})
    assert source.save_raw() == before
    assert [dump.count("leaf") for dump in pruned.get_dump()] == [2] * 4
    for start in (pruned, pickle.loads(pickle.dumps(pruned))):
        assert fit(matrix, 2, options={"xgb_model": start}).num_boosted_rounds() == 6


def test_an_update_needs_trees_and_its_own_updaters():
    matrix = xgb.DMatrix(X, SIGNAL)
    start = {"xgb_model": fit(matrix, 2)}
    with pytest.raises(XGBoostError, match="No more tree left"):
        fit(matrix, 3, options=start, **UPDATE)
    with pytest.raises(XGBoostError, match="needs trees"):
        fit(matrix, **UPDATE)
    for name, value in UPDATE.items():
        with pytest.raises(XGBoostError, match="only with each other"):
            fit(matrix, 1, options=start, **{name: value})
