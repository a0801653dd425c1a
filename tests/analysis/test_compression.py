"""`compress`: few rules, about the same loss on new rows, and an ordinary model."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

import gpuboost
from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor
from gpuboost.analysis.compression import distillation
from gpuboost.data.eval_set import EvalSet

pytestmark = pytest.mark.filterwarnings("error:compress could not")
BINARY = "binary:logistic"


def signal(X):
    return np.sin(3 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] - X[:, 3] - 0.6


def table(n_rows, seed=0, objective="reg:squarederror"):
    random = np.random.default_rng(seed)
    X = random.random((n_rows, 5))
    noisy = signal(X) + random.normal(size=n_rows) / 3
    labels = {
        BINARY: noisy > 0,
        "multi:softprob": np.digitize(noisy, [-0.3, 0.3]),
        "count:poisson": random.poisson(np.exp(signal(X))),
    }
    is_positive = objective in ("reg:gamma", "reg:tweedie", "reg:squaredlogerror")
    return X, np.exp(noisy) if is_positive else labels.get(objective, noisy)


def fit(X, y, weight=None, base_margin=None, **params):
    params = {"n_estimators": 60, "max_depth": 5, "device": "cpu", "n_jobs": 1} | params
    return gpuboost.train(Dataset(X, y, weight, base_margin=base_margin), **params)


def ratio(smaller, original, X, y, loss=mean_squared_error, **options):
    return loss(y, smaller.predict(X), **options) / loss(y, original.predict(X), **options)


@pytest.fixture(scope="module")
def pair():
    X, y = table(2000)
    original = fit(X, y, early_stopping_rounds=50, eval_set=[table(500, 5)])
    return original, original.compress(X, y)


@pytest.mark.parametrize(
    ("objective", "loss"),
    [
        ("reg:squarederror", mean_squared_error),
        (BINARY, log_loss),
        ("multi:softprob", log_loss),
        ("count:poisson", mean_poisson_deviance),
    ],
)
@pytest.mark.slow
def test_a_tenth_of_the_rules_match_the_loss_on_new_rows(objective, loss):
    X, y = table(3000, 0, objective)
    original = fit(X, y, objective=objective, max_depth=6)
    smaller = original.compress(X, y)
    report = smaller.compression
    assert (report.is_matched, report.validation) == (True, "refits")
    assert report.original_leaves == (original.model.forest.nodes["left"] < 0).sum()
    assert len(smaller.rules()) == report.n_rules <= report.original_leaves / 10
    new_X, new_y = table(20_000, 1, objective)
    assert ratio(smaller, original, new_X, new_y, loss) <= 1.01
    assert report.original_loss == pytest.approx(loss(new_y, original.predict(new_X)), rel=0.12)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:pseudohubererror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "reg:gamma"},
        {"objective": "reg:tweedie"},
        {"objective": "reg:squaredlogerror"},
    ],
    ids=lambda params: params["objective"],
)
@pytest.mark.slow
def test_other_objectives_keep_their_own_loss(params):
    X, y = table(1500, 0, params["objective"])
    original = fit(X, y, **params)
    smaller = original.compress(X, y, table(2000, 1, params["objective"]))
    assert smaller.compression.n_rules < smaller.compression.original_leaves / 5
    new = table(5000, 2, params["objective"])
    scores = [
        gpuboost.train(Dataset(X, y), init_model=model, n_estimators=1, learning_rate=1e-9, eval_set=[new])
        for model in (smaller, original)
    ]
    after, before = (next(iter(score.evals_result()["validation_0"].values()))[-1] for score in scores)
    assert after <= 1.02 * before


def test_the_reported_losses_are_those_of_the_eval_set():
    (X, y), (held_X, held_y) = table(1500), table(1000, 1)
    original, weights = fit(X, y), np.random.default_rng(0).random(1000) * 1e-3
    smaller = original.compress(X, y, [(X, y), (held_X, held_y, weights)])
    report = smaller.compression
    losses = [mean_squared_error(held_y, model.predict(held_X), sample_weight=weights) for model in (smaller, original)]
    assert [report.loss, report.original_loss] == pytest.approx(losses)
    assert report.validation == "eval_set"
    assert (report.alpha, report.n_rules, report.loss, report.standard_error) in report.path
    assert f"{report.n_rules} rules" in repr(report)
    assert "<table>" in report._repr_html_()


@pytest.mark.parametrize("n_rows", [1000, 4000])
def test_rows_that_the_model_never_saw_judge_it_directly(n_rows):
    original = fit(*table(4000), max_depth=7)
    smaller = original.compress(*table(n_rows, 1))
    assert smaller.compression.validation == "held_out"
    assert ratio(smaller, original, *table(20_000, 2)) <= 1.01


def test_refits_do_not_stand_in_for_a_model_that_its_parameters_do_not_describe():
    X, y = table(1500)
    original = gpuboost.train(Dataset(X, y), init_model=fit(X, y), n_estimators=5, learning_rate=0.001)
    smaller = original.compress(X, y, tolerance=0.3)
    assert smaller.compression.validation == "held_out"
    assert ratio(smaller, original, *table(5000, 1)) <= 1.3


def test_more_tolerance_needs_fewer_rules(pair):
    original, smaller = pair
    smallest = original.compress(*table(2000), tolerance=0.3)
    assert smallest.compression.n_rules < smaller.compression.n_rules
    assert 1.01 < ratio(smallest, original, *table(5000, 1)) <= 1.3


@pytest.mark.parametrize("max_rules", [0, 12])
def test_it_says_when_too_few_rules_are_allowed(pair, max_rules):
    with pytest.warns(UserWarning, match="could not match.*raise max_rules"):
        smaller = pair[0].compress(*table(2000), max_rules=max_rules)
    report = smaller.compression
    assert not report.is_matched
    assert len(smaller.rules()) <= max_rules
    assert report.loss == min(step.loss for step in report.path) > 1.01 * report.original_loss


def test_it_says_when_the_validation_rows_were_learnt_by_heart():
    X, y = table(400)
    with pytest.warns(UserWarning, match="could not match.*fitted on the validation rows"):
        smaller = fit(X, y, learning_rate=0.5).compress(X[:200], y[:200], (X[200:], y[200:]))
    assert not smaller.compression.is_matched


def test_the_result_saves_loads_and_trains_on(pair, tmp_path):
    (original, smaller), (X, y) = pair, table(2000)
    smaller.save_model(tmp_path / "model.json")
    for copy in Booster.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(smaller)):
        np.testing.assert_array_equal(copy.predict(X), smaller.predict(X))
    assert (smaller.best_iteration, smaller.evals_result()) == (None, {})
    assert original.best_iteration is not None
    longer = gpuboost.train(Dataset(X, y), init_model=smaller, n_estimators=5)
    np.testing.assert_array_equal(longer.predict(X, iteration_range=(0, smaller.n_rounds)), smaller.predict(X))
    assert ratio(longer, smaller, X, y) < 1


def test_the_result_explains_itself(pair):
    smaller, X = pair[1], table(2000)[0]
    values = smaller.shap_values(X)
    np.testing.assert_allclose(values.sum(axis=1), smaller.predict(X), atol=1e-6)
    assert values[0, -1] == pytest.approx(smaller.predict(X).mean())
    importances = smaller.feature_importances("gain")
    assert importances[:4].min() > 3 * importances[4]


def test_a_compressed_model_can_be_compressed_further(pair):
    smallest = pair[1].compress(*table(2000), tolerance=0.2)
    assert smallest.compression.n_rules < pair[1].compression.n_rules
    assert ratio(smallest, pair[1], *table(5000, 1)) <= 1.2


def frame(n_rows, seed):
    pd = pytest.importorskip("pandas")
    (X, y), random = table(n_rows, seed), np.random.default_rng(seed + 10)
    kinds, is_missing = random.integers(0, 12, n_rows), random.random(n_rows) < 0.2
    X = pd.DataFrame(X, columns=list("abcde")).assign(kind=[f"<k{kind}>" for kind in kinds])
    return X.assign(e=X.e.mask(is_missing)), np.where(y + kinds % 3 - 1 + is_missing > 0, "yes", "no")


def test_a_classifier_keeps_its_labels_categories_and_missing_values():
    (X, y), (new_X, new_y) = frame(3000, 0), frame(10_000, 1)
    original = GPUBoostClassifier(n_estimators=80, device="cpu", n_jobs=1).fit(X, y)
    smaller = original.compress(X[X.columns[::-1]], y)
    assert smaller.compression.validation == "refits"
    assert set(smaller.predict(new_X)) == {"yes", "no"}
    for rows in new_X.e.isna(), new_X.e.notna():
        after, before = (log_loss(new_y[rows], model.predict_proba(new_X[rows])) for model in (smaller, original))
        assert after <= 1.02 * before


def test_missing_values_that_no_row_had_cost_about_what_they_cost_the_original(pair):
    X, y = table(5000, 1)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    assert ratio(pair[1], pair[0], X, y) < 1.15


@pytest.mark.parametrize("params", [{"class_weight": "balanced"}, {"class_weight": [1, 6]}, {"scale_pos_weight": 6}])
def test_class_weights_carry_over(params):
    (X, y), (new_X, new_y) = table(2500), table(10_000, 1)
    original = fit(X, y > 0.7, objective=BINARY, **params)
    smaller = original.compress(X, y > 0.7)
    assert smaller.compression.validation == "refits"
    weights = np.where(new_y > 0.7, 6, 1)
    assert ratio(smaller, original, new_X, new_y > 0.7, log_loss, sample_weight=weights) <= 1.01


def test_weights_count_as_repeats_and_zero_as_absence(pair):
    (X, y), held = table(600), table(500, 1)
    counts = np.arange(600) % 4
    weighted = pair[0].compress(X, np.where(counts, y, 1e6), held, sample_weight=counts, tolerance=0.2)
    repeated = pair[0].compress(X.repeat(counts, axis=0), y.repeat(counts), held, tolerance=0.2)
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-5)


def test_rules_add_to_the_base_margin():
    (X, y), (new_X, new_y) = table(1500), table(5000, 1)
    original = fit(X, y + 5, base_margin=3 * X[:, 4])
    smaller = original.compress(X, y + 5, base_margin=3 * X[:, 4])
    after, before = (
        mean_squared_error(new_y + 5, model.predict(new_X, base_margin=3 * new_X[:, 4]))
        for model in (smaller, original)
    )
    assert after <= 1.01 * before
    with pytest.raises(ValueError, match=r"eval_set.*base_margin"):
        original.compress(X, y, EvalSet(new_X, new_y), base_margin=X[:, 4])


def test_sparse_rows_give_the_same_model_as_dense_ones():
    X, y = table(800)
    X[X < 0.5] = 0
    original = fit(X, y, n_estimators=30)
    dense, sparse = (original.compress(form(X), y) for form in (np.asarray, scipy.sparse.csr_array))
    np.testing.assert_array_equal(sparse.predict(X), dense.predict(X))


def test_several_targets_may_have_unknown_labels():
    (X, y), (new_X, new_y) = table(1500), table(5000, 1)
    labels = np.column_stack([y, np.where(np.arange(1500) % 3, 1 - y, np.nan)])
    original = GPUBoostRegressor(n_estimators=50, device="cpu", n_jobs=1).fit(X, labels)
    assert ratio(original.compress(X, labels), original, new_X, np.column_stack([new_y, 1 - new_y])) <= 1.01


def test_constraints_hold():
    X, y = table(2000)
    groups = [[0], [1, 2], [3], [4]]
    original = fit(X, y, monotone_constraints={0: 1, 1: 1, 3: -1}, interaction_constraints=groups)
    smaller = original.compress(X, y)
    for feature, direction in (0, 1), (1, 1), (3, -1):
        lines = np.repeat(X[:100], 200, axis=0)
        lines[:, feature] = np.tile(np.linspace(0, 1, 200), 100)
        assert (direction * np.diff(smaller.predict(lines).reshape(100, 200))).min() >= 0
    for _, nodes in smaller.trees_to_dataframe().groupby("Tree"):
        features = {int(name[1:]) for name in nodes.Feature if name != "Leaf"}
        assert any(features <= set(group) for group in groups)


def test_a_large_table_is_sampled(monkeypatch):
    monkeypatch.setattr(distillation, "MAX_ROWS", 2000)
    X, y = table(10_000)
    original = fit(X, y, max_depth=6)
    smaller = original.compress(X, y)
    assert smaller.model.forest.nodes["cover"][0] == pytest.approx(10_000)
    assert ratio(smaller, original, *table(20_000, 1)) <= 1.01


@pytest.mark.parametrize("params", [{"n_estimators": 0}, {"gamma": 1e9}])
def test_a_constant_model_stays_constant(params):
    X, y = table(100)
    original = fit(X, y, **params)
    smaller = original.compress(X, y, tolerance=0.1)
    assert smaller.compression.n_rules == 0
    np.testing.assert_allclose(smaller.predict(X), original.predict(X), atol=1e-6)


@pytest.mark.slow
def test_every_device_and_thread_count_gives_the_same_bits(cuda):
    X, y = table(300, 0, BINARY)
    original, results = fit(X, y, objective=BINARY, n_estimators=6, max_depth=2, class_weight=[1, 2]), []
    for original.device, original.n_jobs, put in ("cpu", 1, np.array), ("cpu", 3, np.array), ("cpu", 1, cuda.asarray):
        smaller = original.compress(put(X), put(y), sample_weight=put(0.5 + X[:, 4]), tolerance=0.1)
        results.append((smaller.model.forest.nodes.tobytes(), smaller.compression))
    assert results[0][1].n_rules > 0
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("objective", ["survival:cox", "rank:ndcg", "custom"])
def test_objectives_without_a_loss_for_each_row_are_refused(objective):
    X, y = table(60)[0], 1 + np.arange(60) % 3
    chosen = (lambda labels, margins: (margins - labels, np.ones(60))) if objective == "custom" else objective
    data = Dataset(X, y, qid=np.arange(60) // 10 if objective == "rank:ndcg" else None)
    with pytest.raises(ValueError, match=f"does not take the objective {objective}"):
        gpuboost.train(data, objective=chosen, n_estimators=2, device="cpu").compress(X, y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tolerance": -1}, "tolerance must be"),
        ({"max_rules": 2.5}, "max_rules must be"),
        ({"X": np.zeros((50, 4))}, "4 features"),
        ({"y": np.zeros((50, 2))}, "1 outputs, but this y makes 2"),
        ({"y": np.full(50, np.nan)}, "NaN"),
        ({"X": np.zeros((3, 5)), "y": np.arange(3), "eval_set": (np.zeros((3, 5)), [1])}, "eval_set"),
        ({"X": np.zeros((1, 5)), "y": [1]}, "too few"),
    ],
)
def test_bad_input_is_named(pair, changes, message):
    X, y = table(50)
    with pytest.raises(ValueError, match=message):
        pair[0].compress(**{"X": X, "y": y} | changes)
