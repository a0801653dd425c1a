"""`train`, `cv`, callbacks and parameters, beside the real package."""

import importlib
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.model_selection import KFold

import gpuboost.xgboost as xgb
from gpuboost.data.dataset import Dataset
from gpuboost.formulas.sampling import GAP
from gpuboost.training.growing.jobs import draw_by_weight
from gpuboost.training.run import BoostingRun
from gpuboost.xgboost._settings.parameters import HARMLESS, KNOWN
from gpuboost.xgboost.core import XGBoostError
from tests.support.xgboost_emulation import (
    GRADE,
    IS_HIGH,
    QID,
    SHALLOW,
    SIGNAL,
    WEIGHT,
    X,
    fit,
    fit_watching,
    make_frame,
)

AMOUNT = np.exp(SIGNAL / 2)
BOUNDS = {"label_lower_bound": AMOUNT, "label_upper_bound": np.where(WEIGHT > 1, 2 * AMOUNT, np.inf)}
# Labels, the matrix's other fields, and parameters.
CASES = {
    "defaults": (SIGNAL, {}, {}),
    "aliases": (SIGNAL, {"weight": WEIGHT}, {"eta": "0.5", "lambda": 3, "alpha": 1, "min_split_loss": 9}),
    "both spellings": (SIGNAL, {}, {"learning_rate": 0.5, "eta": 0.1, "min_split_loss": 9, "gamma": 0}),
    "one leaf": (SIGNAL, {}, {"max_leaves": 1, "base_score": 2}),
    "updater": (SIGNAL, {}, {"updater": "grow_colmaker,prune"}),
    "refreshed": (SIGNAL, {}, {"updater": "grow_colmaker,prune,refresh"}),
    "limits": (SIGNAL, {}, {"max_delta_step": 0.4, "min_child_weight": 30, "base_score": 2}),
    "constraints": (SIGNAL, {}, {"monotone_constraints": "(0,0,1)", "interaction_constraints": "[[0, 1], [2, 4]]"}),
    "leaf-wise": (SIGNAL, {}, {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}),
    "exact": (SIGNAL, {}, {"tree_method": "exact", "eval_metric": ["mae", "mphe"], "huber_slope": 2}),
    "targets": (np.column_stack([SIGNAL, AMOUNT]), {}, {}),
    "margins": (SIGNAL, {"base_margin": WEIGHT}, {}),
    "foreign metrics": (IS_HIGH, {}, {"eval_metric": ["error@0.7", "auc"], "min_child_weight": 20}),
    "logistic": (IS_HIGH, {"weight": WEIGHT}, {"objective": "binary:logistic", "scale_pos_weight": 3}),
    "given start": (IS_HIGH, {}, {"objective": "binary:logistic", "scale_pos_weight": 3, "base_score": 0.4}),
    "shares": (WEIGHT / 2, {}, {"objective": "reg:logistic"}),
    "softprob": (GRADE, {"weight": WEIGHT}, {"objective": "multi:softprob", "num_class": 3}),
    "forest": (GRADE, {"weight": WEIGHT}, {"num_class": 3, "num_parallel_tree": 2}),
    "poisson": (AMOUNT, {}, {"objective": "count:poisson", "max_delta_step": 0.2}),
    "gamma": (AMOUNT, {}, {"objective": "reg:gamma"}),
    "tweedie": (AMOUNT, {}, {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
    "aft": (None, BOUNDS, {"objective": "survival:aft", "eval_metric": "interval-regression-accuracy"}),
    "ndcg": (GRADE, {"qid": QID, "weight": WEIGHT[:15]}, {"objective": "rank:ndcg", "ndcg_exp_gain": False}),
    "top 5": (GRADE, {"qid": QID}, {"objective": "rank:pairwise", "lambdarank_num_pair_per_sample": 5}),
    "map": (IS_HIGH, {"qid": QID}, {"objective": "rank:map", "eval_metric": ["map@32", "pre@5", "auc"]}),
    "undamped": (GRADE, {"qid": QID}, {"objective": "rank:ndcg", "lambdarank_normalization": False}),
    "any distance": (GRADE, {"qid": QID}, {"objective": "rank:pairwise", "lambdarank_score_normalization": False}),
    "query areas": (IS_HIGH * (QID > 0) | (QID == 1), {"qid": QID}, {"objective": "rank:map", "eval_metric": "aucpr"}),
    "significance": (IS_HIGH, {"weight": 9 * WEIGHT}, {"objective": "binary:logistic", "eval_metric": "ams@0"}),
    "scaled squares": (GRADE, {"weight": WEIGHT}, {"scale_pos_weight": 3}),
    "log odds": (IS_HIGH, {"weight": WEIGHT}, {"objective": "binary:logitraw", "eval_metric": "auc"}),
    "whole queries": (IS_HIGH, {"qid": QID}, {"objective": "rank:map", "eval_metric": ["map", "ndcg-", "pre"]}),
    "expectiles": (SIGNAL, {"weight": WEIGHT}, {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.8]}),
}
DRAWN = (
    IS_HIGH,
    {"qid": QID, "feature_weights": [3, 1, 4, 0, 2]},
    {"objective": "rank:map", "lambdarank_pair_method": "mean", "colsample_bynode": 0.5, "colsample_bytree": 0.8}
    | {"eval_metric": ["pre@5", "auc", "aucpr", "ams@0.2", "error"]},
)


@pytest.fixture
def real():
    return pytest.importorskip("xgboost")


@pytest.fixture
def matrix():
    return xgb.DMatrix(X, SIGNAL)


def squared_error(margins, matrix):
    return margins - matrix.get_label(), np.ones(len(margins))


def worst_error(predictions, matrix):
    return "worst", abs(predictions - matrix.get_label()).max()


@pytest.mark.filterwarnings("ignore:(?s).*updater")
@pytest.mark.filterwarnings("ignore:(?s).*scale_pos_weight.*not used")
@pytest.mark.parametrize("name", CASES)
def test_training_predictions_and_scores_are_xgboosts(real, name):
    y, fields, params = CASES[name]
    results = []
    for library in xgb, real:
        own = library.DMatrix(X, y, **fields)
        booster, history = fit_watching(own, [(own, "own")], library=library, **params)
        results.append((booster.predict(own), booster.predict(own, output_margin=True), history["own"]))
    (*ours, our_scores), (*theirs, their_scores) = results

    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
    assert list(our_scores) == list(their_scores)
    np.testing.assert_allclose(list(our_scores.values()), list(their_scores.values()), rtol=1e-4)


def residual_softmax(margins, y):
    residuals = softmax(margins, axis=1) - np.eye(3)[y.astype(int)]
    return residuals, abs(residuals)


def bounded_tweedie(power):
    def derivatives(margins, y):
        falling, rising = y * np.exp((1 - power) * margins), np.exp((2 - power) * margins)
        return rising - falling, (power * falling + (3 - power) * rising) / 3

    return derivatives


@pytest.mark.parametrize(
    ("name", "derivatives"),
    [
        ("softprob", residual_softmax),
        ("poisson", bounded_tweedie(1)),
        ("tweedie", bounded_tweedie(1.2)),
        ("gamma", bounded_tweedie(2)),
    ],
)
def test_any_xgboost_grows_our_trees_from_the_hessians_of_3_5(real, name, derivatives):
    y, _, params = CASES[name]
    params = params | {"base_score": 0.5, "max_delta_step": 0}
    options = {"obj": lambda margins, matrix: derivatives(margins, matrix.get_label())}

    ours, theirs = fit(xgb.DMatrix(X, y), **params), fit(real.DMatrix(X, y), 4, real, options, **params)

    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"objective": "binary:logistic"}])
def test_a_custom_objective_and_metric_are_xgboosts(real, params):
    results = []
    for library in xgb, real:
        own, options = library.DMatrix(X, IS_HIGH, weight=WEIGHT), {"obj": squared_error, "custom_metric": worst_error}
        booster, history = fit_watching(own, [(own, "own")], 4, library, options, min_child_weight=20, **params)
        results.append((booster.predict(own), history["own"]["worst"]))

    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_one_hot_splits_are_xgboosts(real):
    frame, y = make_frame()
    ours, theirs = (
        fit(it.DMatrix(frame, y, enable_categorical=True), 4, it, max_cat_to_onehot=9) for it in (xgb, real)
    )

    np.testing.assert_allclose(ours.inplace_predict(frame), theirs.inplace_predict(frame), atol=1e-5)


@pytest.mark.parametrize("objective", ["rank:pairwise", "rank:ndcg", "rank:map"])
def test_many_drawn_pairs_pull_as_xgboosts_do(real, objective):
    params = {"objective": objective, "lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 400}
    results = []
    for library in xgb, real:
        own = library.DMatrix(X[:200], (IS_HIGH if "map" in objective else GRADE)[:200], group=[25] * 8)
        own.set_base_margin(WEIGHT[:200])  # no ties, which the two order differently
        booster, history = fit_watching(own, [(own, "own")], 1, library, max_depth=1, min_child_weight=0, **params)
        results.append((booster.trees_to_dataframe()[["Gain", "Cover"]][:1].astype(float), list(history["own"])))

    np.testing.assert_allclose(results[0][0], results[1][0], rtol=0.03)
    assert results[0][1] == results[1][1]


@pytest.mark.parametrize("metric", [{}, {"eval_metric": "ndcg"}])
def test_ndcg_with_no_cutoff_reads_whole_queries(real, metric):
    params, histories = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean", "eta": 0}, []
    for library, named in (xgb, metric), (real, {}):  # before 3.5, only its default metric did
        own = library.DMatrix(X, GRADE, qid=QID, base_margin=WEIGHT)
        histories.append(fit_watching(own, [(own, "own")], 1, library, **params | named)[1]["own"]["ndcg"])

    np.testing.assert_allclose(*histories, rtol=1e-6)


def test_queries_of_one_label_draw_no_pairs():
    booster = fit(xgb.DMatrix(X, QID % 2, qid=QID), objective="rank:ndcg", lambdarank_pair_method="mean")

    assert booster.get_score() == {}


@pytest.mark.parametrize("stage", ["tree", "level", "node"])
def test_columns_are_drawn_in_proportion_to_their_weights(stage):
    rng, weights = np.random.default_rng(0), np.array([0, 1, 2, 3, 4])
    own = xgb.DMatrix(rng.normal(size=(200, 5)), rng.normal(size=200), feature_weights=weights)

    counts = fit(own, 1000, max_depth=1, eta=0, **{f"colsample_by{stage}": 0.2}).get_score()

    assert list(counts) == ["f1", "f2", "f3", "f4"]
    assert sum(counts.values()) == 1000
    np.testing.assert_allclose(list(counts.values()), 100 * weights[1:], atol=45)


@pytest.mark.parametrize("weights", [[0, 0, 0, 0, 1, 5], [1e9, 1, 1, 2, 1e-9, 3], np.arange(500) ** 3])
def test_a_weighted_draw_has_exactly_its_number_of_features(weights):
    for seed in range(50):
        marks = draw_by_weight(np.array(weights, float), 4, 3, seed)
        lengths = marks[marks >= 0] % (2 * GAP)

        assert (len(lengths), lengths.sum()) == (4, 3 * GAP)
        assert lengths.max() <= GAP


def listed_sets(booster):
    return [listed for listed in booster.trees_to_dataframe()["Category"] if isinstance(listed, list)]


@pytest.mark.parametrize("threshold", [2, 4])
def test_max_cat_threshold_bounds_what_a_split_sets_apart(real, threshold):
    codes = np.arange(len(X))[:, None] % 20
    y, errors = np.sin(codes[:, 0] * 7), []
    for library in (real, xgb):
        own = library.DMatrix(codes, y, feature_types=["c"], enable_categorical=True)
        booster = fit(own, 30, library, max_cat_threshold=threshold)
        errors.append(np.std(booster.predict(own) - y))
    assert max(min(len(listed), 20 - len(listed)) for listed in listed_sets(booster)) == threshold - 1
    assert errors[1] < errors[0] + 0.05 * y.std()
    assert not listed_sets(fit(own, max_cat_threshold=1))


def test_a_one_hot_split_lists_its_category_even_if_that_is_the_commonest():
    codes = np.digitize(WEIGHT, [1.5, 1.8])[:, None]
    booster = fit(xgb.DMatrix(codes, SIGNAL + codes[:, 0] % 2, feature_types=["c"]))
    assert {len(listed) for listed in listed_sets(booster)} == {1}
    assert len(set(booster.inplace_predict(np.array([[np.nan], [7]])))) == 1


def test_a_matrix_with_no_rows_gives_a_warning_and_trees_that_add_nothing():
    empty = xgb.DMatrix(X[:0], SIGNAL[:0])
    with pytest.warns(UserWarning, match="no rows"):
        booster, history = fit_watching(empty, [(empty, "none"), (xgb.DMatrix(X, SIGNAL), "all")], 2, base_score=3)
    assert xgb.Booster(model_file=booster.save_raw()).get_dump() == ["0:leaf=0\n"] * 2
    assert history["none"]["rmse"] == [0, 0]
    assert history["all"]["rmse"] == pytest.approx([np.sqrt(np.mean((SIGNAL - 3) ** 2))] * 2)
    with pytest.raises(ValueError, match="no rows"):
        xgb.XGBRegressor().fit(X[:0], SIGNAL[:0])


@pytest.mark.filterwarnings("ignore:.*Empty dataset")
def test_a_set_with_no_rows_scores_as_in_xgboost(real):
    def scores(library):
        evals = [(library.DMatrix(X[:0], IS_HIGH[:0]), "none")]
        return fit_watching(library.DMatrix(X, IS_HIGH), evals, 1, library, eval_metric=["mae", "auc", "ndcg"])[1]

    np.testing.assert_equal(dict(scores(xgb)["none"]), dict(scores(real)["none"]))


def test_what_xgboost_refuses_is_refused(real):
    for library in (real, xgb):
        binned, other = (library.QuantileDMatrix(rows, SIGNAL) for rows in (X, X + 1))
        with pytest.raises(ValueError, match=r"Only.*hist"):
            fit(binned, library=library, tree_method="approx")
        with pytest.raises(ValueError, match="as a reference"):
            fit_watching(binned, [(other, "other")], library=library)
        with pytest.raises(ValueError, match="number of query groups"):
            fit(library.DMatrix(X, GRADE, weight=WEIGHT, qid=QID), library=library, objective="rank:ndcg")


def test_the_hinge_predicts_classes_as_well_as_xgboosts(real):
    ours, theirs = (fit(it.DMatrix(X, IS_HIGH), 8, it, objective="binary:hinge") for it in (xgb, real))
    loaded = real.Booster(model_file=ours.save_raw())

    np.testing.assert_array_equal(ours.inplace_predict(X), loaded.inplace_predict(X))
    assert (ours.inplace_predict(X) != IS_HIGH).mean() < (theirs.inplace_predict(X) != IS_HIGH).mean() + 0.01


@pytest.mark.parametrize("name", ["forest", "expectiles", "scaled squares", "drawn"])
def test_both_devices_give_the_same_model_and_scores(cuda, name):
    y, fields, params = (CASES | {"drawn": DRAWN})[name]
    own = xgb.DMatrix(X, y, **fields)

    (on_cpu, cpu_scores), (on_gpu, gpu_scores) = (
        fit_watching(own, [(own, "own")], 2, device=device, **params) for device in ("cpu", "cuda")
    )

    assert (on_cpu.save_raw(), cpu_scores) == (on_gpu.save_raw(), gpu_scores)


def test_early_stopping_keeps_all_rounds_and_prints_what_xgboost_does(real, capsys):
    results = []
    for library in xgb, real:
        own, held = (library.DMatrix(np.nan_to_num(X[rows]), SIGNAL[rows]) for rows in (slice(300), slice(300, None)))
        options = {"early_stopping_rounds": 3, "verbose_eval": 4}
        booster, history = fit_watching(own, [(own, "own"), (held, "held")], 60, library, options, eta=0.8)
        lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
        results.append((booster.best_iteration, booster.num_boosted_rounds(), [line[:2] for line in lines]))
        assert booster.best_score == history["held"]["rmse"][booster.best_iteration]

    assert results[0] == results[1]
    assert results[0][1] == results[0][0] + 4


def test_save_best_cuts_the_model_and_checkpoints_hold_the_rounds_so_far(matrix, tmp_path):
    callbacks = [
        xgb.callback.TrainingCheckPoint(tmp_path, interval=2),
        xgb.callback.TrainingCheckPoint(tmp_path, as_pickle=True, interval=3),
        xgb.callback.EarlyStopping(rounds=2, min_delta=0.1, save_best=True, data_name="own", metric_name="rmse"),
    ]

    booster, history = fit_watching(matrix, [(matrix, "own")], 50, options={"callbacks": callbacks})

    assert booster.num_boosted_rounds() == booster.best_iteration + 1 == len(history["own"]["rmse"]) - 2
    assert xgb.Booster(model_file=tmp_path / "model_2.ubj").get_dump() == fit(matrix, 3).get_dump()
    assert pickle.loads((tmp_path / "model_3.pkl").read_bytes()).get_dump() == fit(matrix, 4).get_dump()


def test_a_callback_sees_the_model_so_far_and_may_change_its_parameters(real):
    def run(library):
        own, seen = library.DMatrix(X, SIGNAL), []

        class Meddler(library.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                seen.append(model.predict(own))
                model.set_param({"max_depth": 1 + epoch % 2})
                return epoch == 3

        schedule = library.callback.LearningRateScheduler([0.1, 0, 0.7, 0.2, 0.4])
        booster = fit(own, 9, library, {"callbacks": [schedule, Meddler()]}, eta=0.9)
        return [booster.predict(own), *seen]

    np.testing.assert_allclose(run(xgb), run(real), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"obj": squared_error}])
def test_continuing_from_memory_or_a_file_equals_one_fit(matrix, options):
    params = {"subsample": 0.7, "colsample_bynode": 0.6, "seed": -3}
    first = fit(matrix, 3, options=options, **params)

    for start in first, first.save_raw("json"):
        continued = fit(matrix, 4, options=options | {"xgb_model": start}, **params)
        assert continued.get_dump() == fit(matrix, 7, options=options, **params).get_dump()
    assert first.num_boosted_rounds() == 3


def test_rounds_are_batched_and_a_loop_of_updates_bins_and_starts_once(matrix, monkeypatch):
    def counted(method):
        return lambda *arguments, **options: calls.append(method.__qualname__) or method(*arguments, **options)

    calls = []
    for owner, name in (Dataset, "__init__"), (BoostingRun, "__init__"), (BoostingRun, "start_growing"):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    expected, history = fit_watching(matrix, [(matrix, "own")], 6)
    assert calls == ["Dataset.__init__", "BoostingRun.__init__", "BoostingRun.start_growing"]

    booster = xgb.Booster(SHALLOW, [matrix])
    for iteration in range(6):
        booster.update(matrix, iteration)
        assert (
            booster.eval(matrix, "own", iteration)
            == f"[{iteration}]\town-rmse:{history['own']['rmse'][iteration]:.17f}"
        )
        np.testing.assert_array_equal(booster.predict(matrix), expected[: iteration + 1].predict(matrix))
    assert calls[3:] == ["BoostingRun.__init__", *["BoostingRun.start_growing"] * 6]


def test_boost_takes_gradients_and_update_an_objective_object(matrix):
    class Squared(xgb.objective.Objective):
        def __call__(self, iteration, y_pred, dtrain):
            return squared_error(y_pred, dtrain)

    booster = xgb.Booster(SHALLOW | {"base_score": 0.5}, [matrix])
    booster.boost(matrix, 0, *squared_error(booster.predict(matrix, output_margin=True), matrix))
    booster.update(matrix, 1)
    booster.update(matrix, 2, Squared())

    np.testing.assert_allclose(booster.predict(matrix), fit(matrix, 3, base_score=0.5).predict(matrix), atol=1e-5)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("defaults", {"nfold": 4, "seed": 3, "metrics": "mae", "custom_metric": worst_error}),
        ("defaults", {"folds": KFold(2), "fpreproc": lambda kept, held, params: (kept, held, params | {"eta": 1})}),
        ("softprob", {"stratified": True}),
        ("top 5", {"shuffle": False}),
    ],
)
def test_cv_has_xgboosts_folds_and_columns(real, case, options):
    y, fields, params = CASES[case]
    params = params | {"max_depth": 2, "nthread": 1}

    ours, theirs = (it.cv(params, it.DMatrix(np.nan_to_num(X), y, **fields), 2, **options) for it in (xgb, real))

    assert list(ours) == list(theirs)
    np.testing.assert_allclose(ours.filter(like="train"), theirs.filter(like="train"), atol=1e-5)
    np.testing.assert_allclose(ours, theirs, atol=0.01)  # a held-out value may lie between the two thresholds


def test_cv_ends_at_the_best_round_and_shows_its_folds_to_callbacks(matrix):
    class Keeper(xgb.callback.TrainingCallback):
        def after_training(self, model):
            self.rounds = [fold.bst.num_boosted_rounds() for fold in model.cvfolds]
            return model

    result = xgb.cv(
        SHALLOW | {"eta": 1}, matrix, 99, early_stopping_rounds=2, callbacks=[keeper := Keeper()], as_pandas=False
    )

    assert np.argmin(result["test-rmse-mean"]) == len(result["test-rmse-std"]) - 1
    assert keeper.rounds == [len(result["test-rmse-mean"]) + 2] * 3


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "gblinear"},
        {"booster": "dart"},
        {"rate_drop": 0.1},
        {"updater": "sync"},
        {"updater": "grow_colmaker,prune,refresh", "subsample": 0.5},
        {"multi_strategy": "multi_output_tree", "monotone_constraints": "(1)"},
        {"objective": "rank:pairwise", "lambdarank_unbiased": True},
        {"default_direction": "left"},
    ],
    ids=str,
)
def test_what_is_not_supported_says_so(matrix, params):
    with pytest.raises(XGBoostError, match="not supported by gpuboost"):
        fit(matrix, **params)


@pytest.mark.parametrize("name", ["spark", "dask"])
def test_distributed_training_says_that_it_is_not_supported(name):
    for reach in lambda: getattr(xgb, name), lambda: importlib.import_module(f"gpuboost.xgboost.{name}"):
        with pytest.raises(ImportError, match="not supported"):
            reach()


def test_every_parameter_in_xgboosts_configuration_is_accounted_for(real):
    def names(section):
        return {key for name, it in section.items() for key in (names(it) if isinstance(it, dict) else [name])}

    found = set()
    for y, fields, params in (case for name, case in CASES.items() if name != "expectiles"):
        found |= names(json.loads(fit(real.DMatrix(X, y, **fields), 1, real, **params).save_config())["learner"])

    assert found - KNOWN - HARMLESS <= {"name", "metrics", "num_trees", "rng_state", "specified_updater", "updater_seq"}


@pytest.mark.parametrize(
    ("params", "message"),
    [({"max_dept": 2}, "max_dept.*not used"), ({"huber_slope": 2}, "huber_slope"), ({"device": "cuda:7"}, "to CPU")],
)
def test_a_parameter_with_no_effect_gets_a_warning_unless_silenced(matrix, params, message, recwarn):
    with xgb.config_context(verbosity=0):
        fit(matrix, **params)
    assert (len(recwarn), xgb.get_config()["verbosity"]) == (0, 1)
    with pytest.warns(UserWarning, match=message):
        fit(matrix, **params)


def test_it_needs_no_xgboost():
    program = "import sys; sys.modules['xgboost'] = None; import gpuboost.xgboost as xgb; xgb.DMatrix([[1]]).num_row()"
    subprocess.run([sys.executable, "-c", program], check=True)
