"""`diagnose`: why trees stopped growing, checked by brute force, and the verdict on a fit."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, train
from gpuboost.analysis.diagnosis import replay, search
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.callbacks import Callback
from tests.support.binned import missing_where_absent
from tests.support.helpers import fit, labels_for, make_table
from tests.support.reference import Node, Reference

REASONS = {"max_depth", "max_leaves", "gamma", "reg_lambda", "reg_alpha", "min_child_weight", "min_samples_leaf"}
REASONS |= {"constraint", "no_signal"}
LIFTED = {"reg_lambda": 0, "reg_alpha": 0, "min_child_weight": 0, "min_samples_leaf": 1, "max_delta_step": 0}
LIFTED |= {"monotone_constraints": {}, "interaction_constraints": None}
X, Y = make_table(3000, 6, missing=0.03)
HELD = make_table(1500, 6, seed=1, missing=0.03)


def best_gains(booster, X, y, weight, rules):
    """Each leaf's depth, tree size and best gain, by trying every split of its raw rows."""
    forest, found = booster.model.forest, []
    n_outputs, limit = forest.n_outputs, rules.max_delta_step or np.inf
    margins = np.tile(forest.intercept, (len(y), 1))
    for tree in range(forest.n_trees):
        output, nodes = tree % n_outputs, forest.nodes[forest.offsets[tree] : forest.offsets[tree + 1]]
        if output == 0:
            g, h = rules.derivatives(np.eye(n_outputs)[y] if n_outputs > 1 else y[:, None], margins)
        rules.g, rules.h = g[:, output] * weight, h[:, output] * weight
        queue = [Node(np.arange(len(y)), bounds=(-limit, limit))]
        for split, node in zip(nodes, queue, strict=True):
            if split["left"] < 0:
                rules.search(X, node)
                found.append((node.depth, (len(nodes) + 1) // 2, node.gain if node.gain > 1e-7 else 0))
                margins[node.rows, output] += split["value"]
                continue
            values = X[node.rows, split["feature"]]
            is_left = np.where(np.isnan(values), split["default_left"] == 1, values < split["threshold"])
            sides = node.rows[is_left], node.rows[~is_left]
            middle = sum(rules.step(side, node.bounds)[0] for side in sides) / 2
            direction = rules.monotone_constraints.get(split["feature"], 0) * int(split["threshold"] > -np.inf)
            halves = [(node.bounds[0], middle), (middle, node.bounds[1])]
            for side, bounds in zip(sides, halves[::direction] if direction else [node.bounds] * 2, strict=True):
                queue.append(Node(side, node.depth + 1, bounds, node.features | {split["feature"]}))
    return np.array(found).T


def brute_force(booster, X, y, weight, params):
    """The causes and the refused gains, by the order in docs/dev/analysis-methods.md."""
    rules = Reference(**params)

    def gains(*names):
        return best_gains(
            booster, X, y, weight, dataclasses.replace(rules, max_depth=0, **{n: LIFTED[n] for n in names})
        )

    names = [name for name in LIFTED if getattr(rules, name) != LIFTED[name]]
    singles = np.array([gains(name)[2] for name in names]).T
    chain = np.array([gains(*names[: at + 1])[2] for at in range(len(names))]).T
    causes, (depths, sizes, real) = collections.Counter(), gains()
    for depth, size, gain, alone, together in zip(depths, sizes, real, singles, chain, strict=True):
        if not (gain or together.any()):
            cause = "no_signal"
        elif depth == rules.max_depth:
            cause = "max_depth"
        elif size == rules.max_leaves or gain > rules.gamma:
            cause = "max_leaves"
        elif alone.max() > rules.gamma:
            cause = names[alone.argmax()]
        else:
            cause = names[(together > rules.gamma).argmax()] if not gain and together.max() > rules.gamma else "gamma"
        causes[cause] += 1
    return causes, real


RULES = [
    {},
    {"gamma": 0.6, "reg_lambda": 4},
    {"reg_alpha": 3, "min_child_weight": 6},
    {"min_samples_leaf": 14, "min_child_weight": 15, "gamma": 0.1},
    {"max_leaves": 6, "grow_policy": "lossguide"},
    {"max_leaves": 9, "gamma": 1.5, "pruning": "post"},
    {"monotone_constraints": {0: -1, 2: 1}, "max_delta_step": 0.9},
    {"interaction_constraints": [[0, 1]], "gamma": 0.2},
    {"objective": "binary:logistic"},
    {"objective": "multi:softprob", "min_samples_leaf": 9, "gamma": 0.3},
]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("params", RULES, ids=str)
@pytest.mark.slow
def test_every_leaf_gets_the_cause_and_gain_that_brute_force_finds(params, is_sparse):
    X, signal = make_table(600 if is_sparse else 150, 3, missing=0.01 if is_sparse else 0.1, levels=8)
    rng = np.random.default_rng(0)
    X[:, 1:][rng.random((len(X), 2)) < 0.96 * is_sparse] = 0
    y, weight = labels_for(params.get("objective", "reg:squarederror"), signal), rng.integers(1, 3, len(X))
    params = {"n_estimators": 2, "max_depth": 4, "learning_rate": 0.5, "grow_policy": "depthwise"} | params
    table = scipy.sparse.csr_array(X) if is_sparse else X
    assert not is_sparse or not Dataset(table, y).bins.is_dense[1:].any()
    booster = fit(table, y, weight, **params)

    found = booster.diagnose(table, y, sample_weight=weight)

    causes, gains = brute_force(booster, X, y, weight, params)
    np.testing.assert_allclose(found.refused_gains, gains, rtol=1e-4, atol=1e-4)
    assert found.causes == causes
    assert found.n_foreign_trees == 0


BINDING = [
    ({"max_depth": 1}, "max_depth"),
    ({"max_leaves": 2}, "max_leaves"),
    ({"gamma": 150}, "gamma"),
    ({"gamma": 1e9}, "gamma"),
    ({"reg_lambda": 1e5, "gamma": 0.01}, "reg_lambda"),
    ({"reg_lambda": 1e7, "gamma": 1}, "reg_lambda"),
    ({"reg_alpha": 700}, "reg_alpha"),
    ({"min_child_weight": 1100}, "min_child_weight"),
    ({"min_samples_leaf": 1100}, "min_samples_leaf"),
    ({"monotone_constraints": [-1, 0, 0, 0, 0, 0]}, None),
    ({"interaction_constraints": [[0], [3]]}, None),
    ({"max_delta_step": 0.01}, None),
    ({"n_estimators": 4}, None),
]


@pytest.mark.parametrize("eval_set", [None, [HELD]], ids=["alone", "eval_set"])
@pytest.mark.parametrize(("params", "reason"), BINDING, ids=str)
def test_a_control_that_binds_is_named(params, reason, eval_set):
    found = fit(X, Y, **{"n_estimators": 50} | params).diagnose(X, Y, eval_set)

    assert (found.is_underfitting, found.loosen_first) == (True, next(iter(params)))
    assert "under-fitting" in found.verdict
    assert found.loosen_first in found.verdict
    assert (" on validation_0." if eval_set else " on training rows that the trial left out.") in found.verdict
    assert set(found.stop_reasons) == REASONS
    assert sum(found.stop_reasons.values()) == found.leaves_per_tree.sum() == len(found.refused_gains)
    assert reason in (None, max(found.stop_reasons, key=found.stop_reasons.get))


def test_a_constraint_that_refuses_every_split_is_counted():
    X = np.linspace(0, 1, 200)[:, None]

    found = fit(X, X[:, 0], n_estimators=5, monotone_constraints=[-1]).diagnose(X, X[:, 0])

    assert (found.stop_reasons["constraint"], found.loosen_first) == (5, "monotone_constraints")


def test_a_leaf_that_did_not_draw_the_only_useful_column_is_stopped_by_a_constraint():
    y = 5.0 * (X[:, 0] > 0)

    found = fit(X[:, :2], y, n_estimators=10, gamma=50, max_depth=1, colsample_bytree=0.5).diagnose(X[:, :2], y)

    assert found.causes["colsample"] == found.stop_reasons["constraint"] == (found.depth_per_tree == 0).sum()


@pytest.mark.parametrize("refit", [False, True])
def test_two_controls_that_hide_each_other_are_both_named(refit):
    booster = fit(X, Y, n_estimators=30, gamma=1e5, min_samples_leaf=2000, reg_alpha=0.1)

    found = booster.diagnose(X, Y, refit=refit)

    assert found.loosen_first == "gamma"
    assert "min_samples_leaf" in found.verdict
    assert "reg_alpha" not in found.verdict


@pytest.mark.parametrize("with_eval_set", [False, True])
@pytest.mark.parametrize(
    ("noise", "params", "reason"),
    [
        (0, {}, "no_signal"),
        (0, {"gamma": 0.01}, "no_signal"),
        (1, {"gamma": 10}, "gamma"),
        (1, {"max_depth": 1}, "max_depth"),
    ],
)
def test_shallow_trees_that_have_finished_learning_are_fine(noise, params, reason, with_eval_set):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 20, (4000, 4))
    y, weight = 3.0 * (X[:, 0] > 9) + noise * rng.normal(size=len(X)), rng.uniform(0.5, 2, 3000)
    booster = fit(X[:3000], y[:3000], weight, n_estimators=40, learning_rate=0.3, **params)

    found = booster.diagnose(X[:3000], y[:3000], [(X[3000:], y[3000:])] * with_eval_set, sample_weight=weight)

    assert (found.is_underfitting, found.loosen_first) == (False, None)
    assert "fine" in found.verdict
    assert "under" not in found.verdict
    assert found.depth_per_tree.mean() < 2
    assert max(found.stop_reasons, key=found.stop_reasons.get) == reason


@pytest.mark.parametrize("params", [{"n_estimators": 3}, {"max_depth": 1}, {"gamma": 1e4}, {"learning_rate": 0.5}])
@pytest.mark.parametrize("n_rows", [60, 2000])
def test_noise_is_no_reason_to_loosen_anything(params, n_rows):
    noise = np.random.default_rng(2).standard_t(3, 3000)
    booster = fit(X[:n_rows], noise[:n_rows], **{"n_estimators": 30} | params)

    for eval_set in None, [(X[2000:], noise[2000:])], [(X[:n_rows], noise[:n_rows])]:
        assert not booster.diagnose(X[:n_rows], noise[:n_rows], eval_set, refit=n_rows < 100).is_underfitting


def test_an_over_fitted_model_is_told_to_stop_earlier():
    booster = fit(X, Y, n_estimators=80, learning_rate=0.6)

    assert not booster.diagnose(X, Y).is_underfitting
    assert "stop earlier" in booster.diagnose(X, Y, [HELD]).verdict


def test_curves_and_shapes_are_those_of_the_fit():
    booster = fit(X, Y, n_estimators=9, gamma=3, eval_metric=["mae", "rmse"], eval_set={"train": (X, Y), "held": HELD})
    frame = booster.model.forest.nodes

    found = pickle.loads(pickle.dumps(booster.diagnose(X, Y, {"held": HELD})))

    assert found.curves == booster.evals_result()
    np.testing.assert_array_equal(found.leaves_per_tree, [len(set(leaves)) for leaves in booster.apply(X).T])
    assert len(found.accepted_gains) == (frame["left"] >= 0).sum()
    assert found.accepted_gains.min() > found.gamma == 3
    assert (found.refused_gains > 3).sum() <= found.stop_reasons["max_depth"]
    assert found.depth_per_tree.max() == 6


def test_refits_report_the_losses_of_real_fits():
    params = {"n_estimators": 30, "gamma": 100, "max_depth": 4}

    found = fit(X, Y, **params).diagnose(X, Y, [HELD], refit=True)

    assert list(found.refits) == ["unchanged", "max_depth", "gamma", "reg_lambda", "min_child_weight", "n_estimators"]
    for name, (value, loss) in found.refits.items():
        again = fit(X, Y, eval_set=[HELD], **params | ({} if name == "unchanged" else {name: value}))
        assert loss == again.evals_result()["validation_0"]["rmse"][-1]
    assert found.loosen_first == "gamma"


def test_refits_without_an_eval_set_hold_rows_out():
    found = fit(X, Y, n_estimators=30, max_depth=8).diagnose(X, Y, refit=True)

    assert found.refits["unchanged"].loss > 1.5 * found.curves["train"]["rmse"][-1]
    assert not found.is_underfitting
    assert "Held-out rmse" in repr(found)


def categorical_table(n_rows):
    rng = np.random.default_rng(0)
    X, signal = make_table(n_rows, 10, missing=0.05)
    X[:, 1], X[:, 2] = rng.integers(0, 5, n_rows), rng.integers(0, n_rows // 8, n_rows)
    return X, signal + X[:, 1] % 2 + np.sin(X[:, 2])


SAMPLED = {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.7}
KINDS = {
    "sampled": (SAMPLED | {"sampling_method": "gradient_based", "max_bin": 600}, lambda y: y),
    "multiclass": (
        SAMPLED | {"objective": "multi:softprob", "class_weight": "balanced"},
        lambda y: np.digitize(y, [0, 1]),
    ),
    "class of weight 0": ({"objective": "multi:softprob", "class_weight": [1, 0, 2]}, lambda y: np.digitize(y, [0, 1])),
    "targets": ({"min_samples_leaf": 7}, lambda y: np.column_stack([100 * y, np.where(y > 2, np.nan, y)])),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.8]}, lambda y: y),
    "poisson": ({"objective": "count:poisson"}, lambda y: np.floor(np.exp(y / 3))),
    "cox": ({"objective": "survival:cox"}, lambda y: np.exp(y) * np.resize([1, 1, -1], len(y))),
    "aft": ({"objective": "survival:aft"}, lambda y: np.column_stack([np.exp(y), np.exp(y + 1)])),
    "ranking": ({"objective": "rank:ndcg", "subsample": 0.8}, lambda y: np.digitize(y, [0, 1, 2])),
    "deep": ({"max_depth": 30, "min_child_weight": 0}, lambda y: y),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_the_replay_of_any_kind_of_fit_accounts_for_every_tree(kind):
    (params, make_labels), (X, signal) = KINDS[kind], categorical_table(1500)
    y, weight = make_labels(signal), np.random.default_rng(0).uniform(0, 3, len(X)).round(1)
    rows = {"qid": np.arange(len(X)) % 100} if kind == "ranking" else {}
    weight = None if rows else weight
    data = Dataset(X, y, weight, categorical_features=[1, 2], max_bin=params.get("max_bin", 256), **rows)
    booster = train(data, n_estimators=6, **params)

    found = booster.diagnose(X, y, sample_weight=weight, **rows)

    assert found.n_foreign_trees == 0
    assert found.is_underfitting == (kind != "ranking")  # six rounds order those short queries almost perfectly


def test_estimators_replay_their_default_fits_with_text_labels_and_class_weights():
    pandas = pytest.importorskip("pandas")
    values, signal = categorical_table(1200)
    frame = pandas.DataFrame({"<b>": values[:, 0], "town": [f"t{code:g}" for code in values[:, 2]]})
    y = np.where(signal > 1, "yes", "no")
    model = GPUBoostClassifier(class_weight={"yes": 2.5}, interaction_constraints=[["<b>", "town"]]).fit(frame, y)

    found = model.diagnose(frame, y, {"<i>": (frame[:300], y[:300])})

    assert any(chosen.is_out_of_fold for chosen in model.booster_.model.forest.sets)
    assert found.n_foreign_trees == 0
    assert "&lt;i&gt;" in found._repr_html_()
    assert not model.diagnose(frame, y).is_underfitting


def test_a_ranker_is_judged_by_whole_queries():
    y, qid = np.digitize(Y, [-1, 0, 1, 2]), np.arange(len(Y)) // 15

    found = GPUBoostRanker(n_estimators=20, gamma=1e4).fit(X, y, qid=qid).diagnose(X, y, qid=qid)

    assert found.loosen_first == "gamma"


def test_a_scheduled_continued_and_reloaded_fit_is_replayed(tmp_path):
    class Decay(Callback):
        def learning_rate(self, iteration):
            return 0.5 / (1 + iteration)

    start = np.nan_to_num(X[:, 0]).astype(float)
    data = Dataset(X, Y, base_margin=start)
    first = train(data, n_estimators=4, callbacks=[Decay()], monotone_constraints={5: 1}, **SAMPLED)
    train(data, init_model=first, n_estimators=3).save_model(tmp_path / "model.json")
    booster = Booster.load(tmp_path / "model.json")

    assert booster.diagnose(X, Y, base_margin=start).n_foreign_trees == 0
    with pytest.raises(ValueError, match="base_margin"):
        booster.diagnose(X, Y)


def test_early_stopping_is_replayed_without_the_rows_that_it_held_out():
    booster = fit(X, Y, early_stopping_rounds=5, learning_rate=0.3, validation_fraction=0.3)

    found = booster.diagnose(X, Y)

    assert (found.n_foreign_trees, found.is_underfitting) == (0, False)
    assert found.curves["held_out"]["rmse"] == booster.evals_result()["held_out"]["rmse"][: booster.n_rounds]


def test_trees_from_other_rows_or_parameters_are_said_to_be():
    first = fit(X, Y, n_estimators=4, max_depth=2)
    continued = fit(X, Y, n_estimators=3, max_depth=5, init_model=first).diagnose(X, Y)

    assert (continued.n_foreign_trees, continued.causes["unexplained"]) == (4, 16)
    assert sum(continued.stop_reasons.values()) == continued.leaves_per_tree.sum()
    for rows in HELD, (X, Y[::-1]), (X[:1], Y[:1]):
        assert "4 of the 4 trees were not grown on these rows" in first.diagnose(*rows).verdict


def test_a_compressed_model_is_said_not_to_have_been_grown():
    smaller = fit(X[:500], Y[:500], n_estimators=8, max_depth=2).compress(X[:500], Y[:500])

    found = smaller.diagnose(X[:500], Y[:500])

    assert found.n_foreign_trees == smaller.n_trees
    assert "compressed" in found.verdict


def test_a_custom_objective_is_judged_by_its_own_loss():
    def logistic(y, margin):
        return expit(margin) - y, expit(margin) * expit(-margin)

    y, eval_set = 1.0 * (Y > 0), [(HELD[0], 1.0 * (HELD[1] > 0))]
    booster = fit(X, y, objective=logistic, n_estimators=30, gamma=60)
    builtin = fit(X, y, objective="binary:logistic", n_estimators=30, gamma=60).diagnose(X, y, eval_set, refit=True)

    found = booster.diagnose(X, y, eval_set, refit=True, objective=logistic)

    falls = [of.refits["unchanged"].loss - of.refits["gamma"].loss for of in (found, builtin)]
    assert falls[0] == pytest.approx(falls[1], rel=1e-3)
    assert (found.loosen_first, found.n_foreign_trees) == ("gamma", 0)
    with pytest.raises(ValueError, match="objective="):
        booster.diagnose(X, y)


def test_a_model_without_trees_needs_rounds():
    found = fit(X, Y, n_estimators=0).diagnose(X, Y)

    assert (found.loosen_first, sum(found.stop_reasons.values())) == ("n_estimators", 0)
    assert "no trees" in repr(found)


def test_bad_input_is_named():
    model = GPUBoostRegressor(n_estimators=2).fit(X, Y)
    with pytest.raises(ValueError, match="features"):
        model.diagnose(X[:, :2], Y)
    with pytest.raises(ValueError, match="outputs"):
        model.diagnose(X, np.column_stack([Y, Y]))
    with pytest.raises(ValueError, match="too few rows"):
        model.diagnose(X[:1], Y[:1], refit=True)
    with pytest.raises(TypeError, match="refit"):
        model.diagnose(X, Y, refit="no")


def as_plain(found):
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(found).items()}


def test_the_result_does_not_depend_on_threads_shards_or_batches(monkeypatch):
    booster = fit(X, Y, n_estimators=12, gamma=1, min_samples_leaf=5, monotone_constraints={0: 1}, n_jobs=1, **SAMPLED)
    whole = as_plain(booster.diagnose(X, Y))
    monkeypatch.setattr(replay, "BATCH_BYTES", 1 << 20)
    monkeypatch.setattr(replay, "CELLS_PER_BYTE", 1 << 40)
    monkeypatch.setattr(replay, "SHARD_ROWS", 1)
    monkeypatch.setattr(search, "PIECE_ROWS", 50)
    booster.n_jobs = 3

    assert as_plain(booster.diagnose(X, Y)) == whole


def test_a_large_share_of_a_small_loss_is_worth_learning():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3))
    y = 30 * (X[:, 0] > 0.5) + np.sign((X[:, 1] - 0.5) * (X[:, 0] - 0.5)) / 2 + rng.normal(size=4000) / 10

    assert fit(X, y, n_estimators=50, learning_rate=0.5, max_depth=1).diagnose(X, y).loosen_first == "max_depth"


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.slow
def test_the_gpu_gives_the_same_bits(cuda, is_sparse, monkeypatch):
    monkeypatch.setattr(search, "PIECE_ROWS", 64)
    X, signal = categorical_table(400)
    X[:, 3:][np.random.default_rng(0).random((400, 7)) < 0.97 * is_sparse] = 0
    table = scipy.sparse.csr_array(X) if is_sparse else X
    params = SAMPLED | {"gamma": 2, "min_samples_leaf": 4, "monotone_constraints": {0: 1}, "max_depth": 3}
    booster = train(Dataset(table, signal, categorical_features=[1, 2]), n_estimators=3, device="cpu", **params)
    eval_set = [(table[:200], signal[:200])]
    expected = as_plain(booster.diagnose(table, signal, eval_set))
    booster.device = "cuda"

    assert as_plain(booster.diagnose(table if is_sparse else cuda.asarray(X), signal, eval_set)) == expected


def test_the_kernels_compile_with_nvrtc(cuda, monkeypatch):
    from gpuboost.backends.cuda.compiler import compile_unit
    from gpuboost.backends.cuda.each import describe

    units, run_on_cpu = set(), CpuBackend.each

    def move(value):
        if isinstance(value, tuple):
            return type(value)(*map(move, value))
        return cuda.asarray(value) if isinstance(value, np.ndarray) and not value.dtype.names else value

    def record(backend, kernel, count, *arguments):
        if ".leaf_" in kernel.__module__:
            units.add(describe(kernel, count, list(map(move, arguments)))[0])
        run_on_cpu(backend, kernel, count, *arguments)

    monkeypatch.setattr(CpuBackend, "each", record)
    table = scipy.sparse.csr_array(np.column_stack([X[:, 0], Y > 3]))
    fit(table, Y, n_estimators=1).diagnose(table, Y)

    assert len(units) == 8
    assert all(b".text.each\0" in compile_unit(unit, "sm_90") for unit in units)


def test_absent_entries_that_are_missing_are_diagnosed_as_nan():
    X, signal = make_table(2000, 4, levels=8)
    is_absent = np.random.default_rng(0).random(X.shape) < [0, 0.9, 0.9, 0.9]
    table, dense = missing_where_absent(np.where(is_absent, 0, X + 3))
    booster = fit(table, signal, n_estimators=3, max_depth=3)

    found, expected = booster.diagnose(table, signal), booster.diagnose(dense, signal)

    np.testing.assert_array_equal(found.refused_gains, expected.refused_gains)
