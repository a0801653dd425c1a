"""A converted model gives the same answers on the same input."""

import json

import numpy as np
import pytest
import scipy.sparse

import gpuboost.xgboost as emulation
from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from tests.support.helpers import fit, make_table
from tests.support.paths import CHECKOUT
from tests.support.xgboost_cases import assert_close, make_frame

pd = pytest.importorskip("pandas")

SMALL = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}
OLD_FILES = CHECKOUT / "tests/version_1"


def sparse_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 4, (300, 3)) * (rng.random((300, 3)) < 0.8) * 1.0
    return scipy.sparse.csr_matrix(X), X[:, 0] + 3 * (X == 0).sum(axis=1) + X[:, 2] % 2


def test_decimals_on_midpoints_reach_the_same_leaves(xgb):
    X, later = np.arange(-100, 100)[:, None] / 5, np.arange(-200, 200)[:, None] / 10
    booster = fit(X, np.sin(99 * X[:, 0]), n_estimators=1, max_depth=0, reg_lambda=0, n_jobs=1)
    exported = booster.to_xgboost()

    np.testing.assert_array_equal(exported.predict(xgb.DMatrix(later), pred_leaf=True), booster.apply(later)[:, 0])
    np.testing.assert_array_equal(Booster.from_xgboost(exported).apply(later), booster.apply(later))


def test_one_split_between_values_with_one_rounding_is_refused(tmp_path):
    booster = fit(np.array([[0.3], [0.1 + 0.2]]), [0, 1], **SMALL)

    with pytest.raises(ValueError, match="too coarse for the feature 'f0'"):
        booster.save_xgboost(tmp_path / "model.json")


def test_a_model_of_version_1_says_that_its_export_is_not_exact(tmp_path):
    with pytest.warns(UserWarning, match="may change sides"):
        Booster.load(OLD_FILES / "multiclass.json").save_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize("marked", [None, [1, 2]])
def test_the_export_of_a_sparse_fit_reads_absent_entries_as_zero(xgb, marked, tmp_path):
    X, y = sparse_rows()
    X = abs(X) if marked else X
    train(Dataset(X, y, categorical_features=marked), **SMALL).save_model(tmp_path / "model.json")
    booster = Booster.load(tmp_path / "model.json")
    exported = booster.to_xgboost()

    for rows in (X, X.toarray(), 3 * X):
        assert_close(exported.inplace_predict(rows), booster.predict(rows))
        assert_close(Booster.from_xgboost(exported).predict(rows), booster.predict(rows))


def test_a_sparse_fit_that_parts_zero_from_nan_needs_a_choice(xgb):
    X = np.tile([np.nan, 0, 1], 10)[:, None]
    booster = fit(scipy.sparse.csr_matrix(X), np.isnan(X[:, 0]), **SMALL)

    with pytest.raises(ValueError, match="parts 0 from NaN in the feature 'f0'"):
        booster.to_xgboost()
    assert_close(booster.to_xgboost(missing_as_zero=False).inplace_predict(X), booster.predict(X))


def test_an_import_reads_absent_entries_as_missing(xgb, device, tmp_path):
    X, y = sparse_rows()
    theirs = xgb.XGBRegressor(**SMALL).fit(X, y)
    GPUBoostRegressor.from_xgboost(theirs).save_model(tmp_path / "model.json")
    model = GPUBoostRegressor().load_model(tmp_path / "model.json").set_params(device=device, n_jobs=1)
    gaps = np.where(X.toarray() == 0, np.nan, X.toarray())

    for rows in (X, X.toarray()):
        assert_close(model.predict(rows), theirs.predict(rows))
    np.testing.assert_array_equal(model.shap_values(X), model.shap_values(gaps))
    longer = [GPUBoostRegressor(device=device, **SMALL).fit(rows, y, init_model=model) for rows in (X, gaps)]
    np.testing.assert_array_equal(longer[0].predict(X), longer[1].predict(gaps))
    with pytest.raises(ValueError, match="missing to the model to continue, but zero"):
        train(Dataset(X, y), init_model=model)


@pytest.mark.parametrize("classes", [[1, 2], [False, True], ["no", "sí"], [-1.0, 3.0, 7.0], [b"a", b"b"]])
def test_classes_come_back(xgb, classes, tmp_path):
    X, signal = make_table(100, 2)
    model = GPUBoostClassifier(**SMALL).fit(X, np.array(classes)[np.digitize(signal, [0, 1][: len(classes) - 1])])
    model.to_xgboost().save_model(tmp_path / "model.json")

    predicted = GPUBoostClassifier.from_xgboost(tmp_path / "model.json").predict(X)

    np.testing.assert_array_equal(predicted, model.predict(X), strict=True)


def test_names_times_and_wide_ids_come_back(xgb):
    ids = pd.Categorical([2**60, 2**60 + 1] * 20)
    X = pd.DataFrame({2019: ids, 2020: np.arange(40.0), 2021: pd.date_range("2021", periods=40)})
    booster = fit(X, ids.codes + X[2020] // 10, **SMALL)
    exported, numbers = booster.to_xgboost(categories=X), X.copy()
    numbers[2021] = X[2021].dt.as_unit("us").astype("int64")

    imported = Booster.from_xgboost(exported)

    assert_close(exported.inplace_predict(numbers), booster.predict(X))
    assert_close(imported.predict(X.iloc[:, ::-1]), booster.predict(X))
    with pytest.raises(ValueError, match="2021 holds numbers"):
        imported.predict(numbers)


def test_what_needs_xgboost_3_1_is_marked_for_older_ones_to_refuse(xgb, tmp_path):
    """They parse num_deleted strictly. This was tried with 2.1.4 and 3.0.5."""

    def export(booster, **options):
        booster.save_xgboost(tmp_path / "model.json", **options)
        learner = json.loads((tmp_path / "model.json").read_text())["learner"]
        return learner["gradient_booster"]["model"]["trees"][0]["tree_param"]["num_deleted"], learner

    X, y = make_frame()
    booster = fit(X, np.digitize(y, [1, 4]), objective="multi:softprob", **SMALL)
    for options in ({}, {"store_labels": False}, {"store_intercepts": False}):
        assert "needs XGBoost 3.1" in export(booster, **options)[0]

    mark, learner = export(booster, categories=X, store_labels=False, store_intercepts=False)

    assert (mark, float(learner["learner_model_param"]["base_score"])) == ("0", 0)
    assert_close(xgb.Booster(model_file=tmp_path / "model.json").inplace_predict(X), booster.predict(X))


def test_the_emulation_refuses_numbers_for_numeric_categories_and_the_reverse():
    plain, y = pd.DataFrame({"store": [101, 270, 600] * 9}), [1, 2, 3] * 9
    typed = plain.astype("category")

    for fitted, given in ((typed, plain), (plain, typed)):
        model = emulation.XGBRegressor(enable_categorical=True, **SMALL).fit(fitted, y)
        matrix = emulation.DMatrix(given, y, enable_categorical=True)
        for call, rows in (
            (model.predict, given),
            (model.get_booster().predict, matrix),
            (model.get_booster().eval, matrix),
        ):
            with pytest.raises(ValueError, match="column 'store'"):
                call(rows)


def test_the_emulation_takes_a_tweedie_power_of_1_as_poisson():
    X, signal = make_table(200, 2)
    rows, scores = emulation.DMatrix(X, np.exp(signal).round()), {}
    params = {"objective": "reg:tweedie", "tweedie_variance_power": 1}

    booster = emulation.train(params, rows, 5, evals=[(rows, "train")], evals_result=scores, verbose_eval=False)

    means = emulation.train({"objective": "count:poisson"}, rows, 5).predict(rows)
    np.testing.assert_array_equal(emulation.Booster(model_file=booster.save_raw()).predict(rows), means)
    ((*_, last),) = scores["train"].values()
    assert last == pytest.approx(np.mean(means - rows.get_label() * np.log(means)), rel=1e-5)
