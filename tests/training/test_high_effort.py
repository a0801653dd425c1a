"""Fits with effort="high": the features that they derive, the fits that they average, and what must not leak."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss, root_mean_squared_error

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, cv, train
from gpuboost.backends import select_backend
from gpuboost.callbacks import Checkpoint
from gpuboost.training.plan import make_plan
from gpuboost.training.run import BoostingRun
from gpuboost.training.search import averaging, candidates, projections
from gpuboost.training.search.sample import take_sample
from tests.support.helpers import Recorder, assert_same_model, assert_same_trees, make_table
from tests.support.partitioned_fits import assert_shared_fit_is_the_same

QUICK = {"effort": "high", "learning_rate": 0.5, "n_jobs": 1}


def make_flats(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    flats = pd.DataFrame({"price": rng.uniform(100, 900, n_rows), "area": rng.uniform(30, 150, n_rows)})
    flats["floor"], flats["town"] = rng.normal(size=n_rows), rng.choice(list("abc"), n_rows)
    return flats, (flats["price"] / flats["area"] + flats["floor"] + rng.normal(size=n_rows) / 5).to_numpy()


FLATS, DAYS = make_flats(1200)
NEW_FLATS, NEW_DAYS = make_flats(2000, seed=1)


@pytest.fixture(autouse=True)
def few_splits(monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 200)


@pytest.fixture(scope="module")
def fitted():
    recorder = Recorder()
    model = GPUBoostRegressor(effort="high", n_jobs=1, callbacks=[recorder])
    return model.fit(FLATS, DAYS, eval_set=[(NEW_FLATS, NEW_DAYS)]), recorder


def test_a_ratio_is_found_and_lowers_the_error(fitted):
    model, _ = fitted
    normal = GPUBoostRegressor(n_jobs=1).fit(FLATS, DAYS)

    high_error, normal_error = (root_mean_squared_error(NEW_DAYS, one.predict(NEW_FLATS)) for one in (model, normal))

    assert "price / area" in model.derived_features
    assert high_error < 0.85 * normal_error
    assert not normal.derived_features
    assert normal.booster_.search is None


def test_curves_and_callbacks_follow_the_averaged_model(fitted):
    model, recorder = fitted
    curve = model.evals_result()["validation_0"]["rmse"]

    assert len(model.booster_.search["averaged"]) > 1
    assert len(curve) == len(recorder.seen) == model.booster_.n_rounds
    for n_rounds in (60, len(curve)):
        predictions = model.predict(NEW_FLATS, iteration_range=(0, n_rounds))
        assert curve[n_rounds - 1] == pytest.approx(root_mean_squared_error(NEW_DAYS, predictions))


def test_the_record_is_saved_with_a_model_that_takes_the_original_columns(fitted, tmp_path):
    model, _ = fitted
    model.save_model(tmp_path / "model.json")

    loaded = Booster.load(tmp_path / "model.json")

    record = loaded.search
    assert record == model.booster_.search == json.loads(json.dumps(record))
    assert record["features"] == list(loaded.derived_features)
    assert sum(member["rounds"] for member in record["averaged"]) == loaded.n_rounds
    assert {trial["kept"] for trial in record["trials"]} == {None, True, False}
    assert record["score"] <= min(trial["score"] for trial in record["trials"] if trial["kept"] is None)
    assert loaded.predict(NEW_FLATS.iloc[0].to_dict()) == model.predict(NEW_FLATS[:1])
    np.testing.assert_allclose(loaded.shap_values(NEW_FLATS[:5]).sum(axis=1), loaded.predict(NEW_FLATS[:5]))


def test_a_finished_model_can_be_continued(fitted):
    model, _ = fitted

    longer = GPUBoostRegressor(effort="high", n_estimators=3).fit(NEW_FLATS, NEW_DAYS, init_model=model)

    assert longer.booster_.n_rounds == model.booster_.n_rounds + 3
    assert longer.derived_features == model.derived_features
    assert longer.score(NEW_FLATS, NEW_DAYS) > model.score(NEW_FLATS, NEW_DAYS)


@pytest.mark.parametrize(
    "constraint", [{"monotone_constraints": {"price": -1}}, {"interaction_constraints": [["price", "floor"]]}]
)
def test_it_is_not_continued_under_constraints_that_its_features_could_break(fitted, constraint):
    with pytest.raises(ValueError, match=f"derived feature .* could break {next(iter(constraint))}"):
        GPUBoostRegressor(n_estimators=1, **constraint).fit(FLATS, DAYS, init_model=fitted[0])


def test_a_diagnosis_says_that_the_model_is_an_average():
    model = GPUBoostRegressor(random_state=2**63 - 1, **QUICK).fit(FLATS, DAYS)

    verdict = model.diagnose(FLATS, DAYS).verdict

    assert verdict.startswith(f"The model is the average of {len(model.booster_.search['averaged'])} fits")
    assert "stopped by" not in verdict
    with pytest.raises(ValueError, match="cannot repeat this model"):
        model.diagnose(FLATS, DAYS, refit=True)


def test_categories_that_matter_in_pairs_are_paired():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 25, (8000, 2)), rng.normal(size=(25, 25))
    y = 3 * effects[codes[:, 0], codes[:, 1]] + rng.logistic(size=8000) > 0
    frame = pd.DataFrame(codes, columns=["shop", "item"]).astype("category")

    high, normal = (
        GPUBoostClassifier(**QUICK | {"effort": one}).fit(frame[:4000], y[:4000]) for one in ("high", "normal")
    )

    assert list(high.derived_features) == ["shop & item"]
    assert log_loss(y[4000:], high.predict_proba(frame[4000:])) < log_loss(y[4000:], normal.predict_proba(frame[4000:]))


def test_a_constant_or_missing_category_is_in_no_pair():
    frame = FLATS.assign(country="x", note=pd.Categorical([None] * len(FLATS), ["y"]), side=list("lr") * 600)
    data = Dataset(frame, DAYS, device="cpu")

    proposer = candidates.Proposer.of(data, np.ones(7), make_plan({}, data), select_backend("cpu", 1))

    assert list(proposer.propose(candidates.CATEGORIES)) == [(3, 6)]


def test_dates_are_only_subtracted(short_trials):
    listed = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(1200) * 7 % 900, "D")
    frame = pd.DataFrame({"listed": listed, "sold": listed + pd.to_timedelta(DAYS.round(), "D"), "area": FLATS["area"]})

    names = GPUBoostRegressor(**short_trials).fit(frame, DAYS).derived_features

    assert [name for name in names if " of " not in name] == ["listed - sold"]


def test_pure_noise_is_not_learnt():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 6))).add_prefix("x")
    X["a"], X["b"] = (pd.Categorical(rng.integers(0, 60, 1500)) for _ in range(2))
    y = rng.normal(size=1500)

    high, normal = (GPUBoostRegressor(effort=one, n_jobs=1).fit(X, y).predict(X) for one in ("high", "normal"))

    assert high.std() < 0.1
    assert np.mean(high**2) < np.mean(normal**2) + 0.003  # the loss on new labels, less their variance of 1


def test_no_trial_takes_statistics_from_its_held_out_rows(monkeypatch):
    seen = []

    def record(data, *others):
        seen.append(data.targets.labels)
        return take_sample(data, *others)

    monkeypatch.setattr(candidates, "take_sample", record)
    group = np.arange(1200) // 30
    y = DAYS + 1000 * group  # the label tells the group

    GPUBoostRegressor(validation_rows="last", **QUICK).fit(FLATS, y, groups=group)

    assert np.unique(np.rint(seen[0] / 1000)).tolist() == list(range(32))
    assert len(seen[0]) == 32 * 30


def test_a_monotone_constraint_holds():
    model = GPUBoostRegressor(monotone_constraints=[1, 0, 0, 0], **QUICK).fit(FLATS, DAYS * np.sin(FLATS["floor"]))

    curves = np.array([model.predict(NEW_FLATS[:200].assign(price=price)) for price in range(100, 900, 20)])

    assert (np.diff(curves, axis=0) >= 0).all()
    assert model.derived_features
    assert not any("price" in formula for formula in model.derived_features.values())
    assert model.booster_.params["monotone_constraints"] == [1, 0, 0, 0]


def test_interaction_constraints_hold():
    model = GPUBoostRegressor(interaction_constraints=[["price", "floor"]], **QUICK).fit(FLATS, DAYS)

    effect_of_area = model.predict(NEW_FLATS.assign(area=40.0)) - model.predict(NEW_FLATS.assign(area=140.0))

    assert np.ptp(effect_of_area) < 1e-9 < effect_of_area[0]


@pytest.fixture
def short_trials(monkeypatch):
    monkeypatch.setattr("gpuboost.training.defaults.MAX_ROUNDS", 5)
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 1)
    monkeypatch.setattr("gpuboost.training.search.selection.FIRST_FIT", {"max_depth": 2, "n_estimators": 2})
    monkeypatch.setattr("gpuboost.training.search.selection.SECOND_FIT", {"max_depth": 2, "n_estimators": 2})
    monkeypatch.setattr("gpuboost.training.search.high_effort.MIN_FALL", -1.0)  # every family is kept
    monkeypatch.setattr(averaging, "TURN_ROUNDS", 2)
    return QUICK | {"max_depth": 2}


def mixed_table():
    X, signal = make_table(1100, 4, missing=0.05)
    codes = np.random.default_rng(0).integers(0, [40, 3], (1100, 2))
    return np.c_[X, codes], signal + codes[:, 0] % 3 * (codes[:, 1] - 1)


@pytest.mark.parametrize("verbose", [True, False])
def test_a_bar_counts_the_steps_of_the_search(short_trials, capsys, verbose):
    model = GPUBoostRegressor(verbose=verbose, **short_trials).fit(FLATS, DAYS)

    shown = capsys.readouterr().err
    n_steps, n_rounds = len(candidates.FAMILIES) + 2, model.booster_.n_rounds
    assert bool(re.search(rf"Searching: 100%.* {n_steps}/{n_steps} .*rmse=", shown)) == verbose
    assert bool(re.search(rf"Boosting: 100%.* {n_rounds}/{n_rounds} ", shown)) == verbose


def test_trials_that_share_their_encodings_give_the_same_model(short_trials, monkeypatch):
    X, y = mixed_table()
    data = Dataset(X, y, categorical_features=[4, 5])
    shared = train(data, **short_trials)
    monkeypatch.setattr("gpuboost.training.search.trials.BoostingRun", lambda *given: BoostingRun(*given[:-1]))

    separate = train(data, **short_trials)

    assert_same_model(shared, separate)
    assert shared.search == separate.search


def test_held_out_labels_do_not_choose_a_trial_s_sources(short_trials, monkeypatch):
    X, y = make_table(1100, 12)
    seen = []

    def record(data, sources, *others):
        seen.append((data.targets.labels, sources))
        return take_sample(data, sources, *others)

    monkeypatch.setattr(candidates, "take_sample", record)
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 200)  # two splits
    monkeypatch.setattr("gpuboost.training.defaults.MAX_ROUNDS", 1)
    monkeypatch.setattr("gpuboost.training.search.high_effort.FAMILIES", ())
    monkeypatch.setattr("gpuboost.training.search.normal_effort.Search.best_so_far", lambda search: search.tried[0])

    train(Dataset(X, y), base_score=0, **short_trials)
    is_held = ~np.isin(y, seen[0][0])
    train(Dataset(X, y + is_held * 100 * X[:, 6:].sum(axis=1)), base_score=0, **short_trials)

    first, _, first_again, _ = seen
    np.testing.assert_array_equal(first[0], first_again[0])
    assert first[1] == first_again[1]


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_a_gpu_gives_the_same_bits(cuda, short_trials, home):
    X, y = mixed_table()

    def fit_on(home, device):
        data = Dataset(X, y, categorical_features=[4, 5], keep_values=True, device=home)
        return train(data, device=device, **short_trials)

    found, expected = fit_on(home, "cuda"), fit_on("cpu", "cpu")

    assert_same_model(found, expected)
    assert found.search == expected.search
    assert found.derived_features == expected.derived_features != {}


def test_workers_give_the_same_bits(short_trials):
    X, y = mixed_table()

    assert_shared_fit_is_the_same(GPUBoostRegressor(categorical_features=[4, 5], **short_trials), (X, y))


def test_sparse_rows_give_the_dense_model(short_trials):
    X, y = make_table(1100, 6)
    X[np.abs(X) < 1] = 0

    sparse, dense = (GPUBoostRegressor(**short_trials).fit(rows, y) for rows in (scipy.sparse.csr_array(X), X))

    assert_same_trees(sparse.booster_, dense.booster_)
    assert sparse.derived_features == dense.derived_features != {}


@pytest.mark.parametrize("kind", ["classes", "many classes", "quantiles", "queries", "offsets", "tiny"])
def test_every_kind_of_fit_takes_a_high_effort(short_trials, kind):
    X, y = make_table(1100, 4)
    classes = np.digitize(y, np.quantile(y, np.linspace(0, 1, 7 if kind == "many classes" else 4)[1:-1]))
    estimator, rows = {
        "quantiles": (GPUBoostRegressor(objective="reg:quantileerror"), {"y": y}),
        "queries": (GPUBoostRanker(), {"y": classes, "qid": np.arange(1100) // 10}),
        "offsets": (GPUBoostRegressor(), {"y": y, "base_margin": X[:, 0], "sample_weight": np.arange(1100) % 3}),
        "tiny": (GPUBoostRegressor(), {"X": X[:30], "y": y[:30]}),
    }.get(kind, (GPUBoostClassifier(), {"y": classes}))
    rows = {"X": X} | rows

    model = estimator.set_params(**short_trials).fit(**rows)

    rows.pop("sample_weight", None)
    assert model.score(**rows) > (-0.4 if kind == "quantiles" else 0.35)
    assert bool(model.booster_.search["trials"]) == (kind != "tiny")


def test_projections_agree_with_linear_algebra():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 4)) @ rng.normal(size=(4, 4)) * [1, 10, 100, 1000]
    level = rng.integers(0, 3, 5000)
    y = X @ [1, 0.2, 0, -0.001] + np.array([0, 5, -2])[level]
    data = Dataset(np.c_[X, level], y, categorical_features=[4], keep_values=True, device="cpu")
    sample = take_sample(data, range(5), make_plan({}, data), select_backend("cpu", 1))

    linear = projections.linear_fits(sample, data.categories)[0].compute(sample.columns, data.categories)
    component = projections.principal_components(sample)[0].compute(sample.columns, data.categories)

    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    assert np.std(linear - y) < 0.05 * y.std()
    assert abs(np.corrcoef(component, standard @ np.linalg.eigh(standard.T @ standard)[1][:, -1])[0, 1]) > 0.999


@pytest.mark.parametrize("name", ["n_estimators", "early_stopping_rounds"])
def test_a_set_length_is_refused(name):
    with pytest.raises(ValueError, match=f"leave {name} unset"):
        GPUBoostRegressor(effort="high", **{name: 5}).fit(FLATS, DAYS)


def test_cv_and_a_checkpoint_say_why_they_cannot_go_on(short_trials, tmp_path):
    data, path = Dataset(FLATS, DAYS), tmp_path / "model.json"
    train(data, callbacks=[Checkpoint(path, interval=2), Recorder(stop_at=1)], **short_trials)

    with pytest.raises(ValueError, match="cannot be resumed"):
        train(data, init_model=path)
    with pytest.raises(ValueError, match="cross_validate"):
        cv(data, effort="high")
