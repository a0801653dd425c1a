"""A model with vector leaves is explained as its expansion into a tree for each output is."""

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Booster, Dataset, train
from gpuboost.trees.forest import NODE, Forest, join_forests
from tests.support.vector_leaves import SIGNAL, X, expanded, vector_booster, with_forest

EXPLANATIONS = {
    "values": lambda booster, rows, **options: booster.shap_values(rows, **options),
    "path": lambda booster, rows, **options: booster.shap_values(rows, approximate=True, **options),
    "interactions": lambda booster, rows, **options: booster.shap_interaction_values(rows, **options),
}


def assert_close(found, expected):
    """The expansion's SHAP kernels round each term to fixed point."""
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-8, strict=True)


@pytest.mark.parametrize("kind", EXPLANATIONS)
@pytest.mark.parametrize("max_depth", [1, 4, 12])
def test_shap_values_are_those_of_the_expansion_and_add_up(kind, max_depth, monkeypatch):
    monkeypatch.setattr("gpuboost.analysis.explain.vector_shap.GROUP_TERMS", 100)
    monkeypatch.setattr("gpuboost.backends.cpu.backend.CpuBackend.chunk_values", 2 * 64 * 110)
    booster = vector_booster(max_depth=max_depth)

    values = EXPLANATIONS[kind](booster, X)

    assert_close(values, EXPLANATIONS[kind](expanded(booster), X))
    assert_close(values.reshape(len(X), 3, -1).sum(axis=2), booster.predict(X))


@pytest.mark.parametrize("kind", EXPLANATIONS)
def test_shap_takes_lone_leaves_empty_nodes_sparse_rows_and_ranges(kind):
    booster = vector_booster()
    forest, rows = booster.model.forest, scipy.sparse.csr_array(X[:9])
    forest.nodes["cover"][1::4] = 0
    lone = Forest(np.array([(-1, -1, 0, -1, 0, 0, 0, 1)], NODE), np.arange(2), np.ones(3), leaf_vectors=np.eye(1, 3))
    booster = with_forest(booster, join_forests([lone, forest, lone]))

    for rounds in [(0, 1), (0, 7), (2, 4)]:
        options = {"iteration_range": rounds, "base_margin": np.ones((9, 3))}
        assert_close(*(EXPLANATIONS[kind](model, rows, **options) for model in (booster, expanded(booster))))


@pytest.mark.parametrize("kind", EXPLANATIONS)
def test_a_gpu_gives_the_same_shap_bits(cuda, kind):
    booster = vector_booster(2, n_trees=2)

    on_gpu = EXPLANATIONS[kind](booster, cuda.asarray(X[:37]))

    np.testing.assert_array_equal(on_gpu.get(), EXPLANATIONS[kind](booster, X[:37]))


@pytest.mark.parametrize("kind", ["gain", "cover", "count"])
def test_importances(kind):
    booster = vector_booster()

    assert_close(booster.feature_importances(kind), expanded(booster).feature_importances(kind))


@pytest.mark.parametrize("features", [0, 1, [1, 4]])
def test_partial_dependence(features):
    booster = vector_booster(n_trees=35, max_depth=2)

    assert_close(*(model.partial_dependence(X, features).values for model in (booster, expanded(booster))))


def test_rules_and_complexity():
    booster = vector_booster(max_depth=2)

    assert list(booster.rules()) == list(expanded(booster).rules())
    assert str(booster.complexity()) == str(expanded(booster).complexity())


@pytest.mark.filterwarnings("ignore:compress could not match")
def test_compression_chooses_the_rules_that_it_would_from_the_expansion():
    booster = vector_booster(2, max_depth=2)
    y = booster.predict(X) + np.random.default_rng(0).normal(size=(len(X), 2))

    found, expected = (
        model.compress(X[:200], y[:200], eval_set=[(X[200:], y[200:])]) for model in (booster, expanded(booster))
    )

    assert len(found.rules()) > 2
    assert_close(found.predict(X), expected.predict(X))


def test_the_frame_has_a_row_for_each_split_and_for_each_output_of_a_leaf():
    pytest.importorskip("pandas")
    booster = vector_booster()
    forest, frame = booster.model.forest, booster.trees_to_dataframe()

    splits, leaves = frame[frame["Feature"] != "Leaf"], frame[frame["Feature"] == "Leaf"]

    assert splits["Target"].isna().all()
    assert splits["Gain"].tolist() == forest.nodes["gain"][forest.nodes["left"] >= 0].tolist()
    assert_close(leaves.pivot(index=["Tree", "Node"], columns="Target", values="Gain").to_numpy(), forest.leaf_vectors)


def test_a_drawn_leaf_shows_the_outputs_that_it_moves_most():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    booster = vector_booster(max_depth=1)
    booster.model.forest.leaf_vectors[2:4] = [[0.5, -2, 1], [3, 0, -0.25]]

    ax = pytest.importorskip("gpuboost.plot").tree(booster, 1, ax=figure.add_subplot())

    shown = [text.get_text().replace("\N{MINUS SIGN}", "-") for text in ax.texts if "output" in text.get_text()]
    assert shown == ["-2 output 1", "+1 output 2", "+3 output 0", "-0.25 output 2"]
    assert ax.get_title(loc="left") == "Tree 1, all outputs"


GROWN = {"multi_strategy": "multi_output_tree", "n_estimators": 4, "max_depth": 4, "device": "cpu"}
CLASSES = np.digitize(SIGNAL, [-0.7, 0.7])
TARGETS = np.c_[SIGNAL, 100 * SIGNAL**2]
WITH_GAPS = np.where(np.random.default_rng(0).random(TARGETS.shape) < 0.2, np.nan, TARGETS)


@pytest.mark.parametrize(
    ("y", "params"),
    [
        (CLASSES, {"objective": "multi:softprob", "categorical_features": [1], "max_delta_step": 0.1}),
        (TARGETS, {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.5}),
        (WITH_GAPS, {"min_samples_leaf": 20}),
        (SIGNAL, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
    ],
    ids=["classes", "sampling", "unknown labels", "quantiles"],
)
def test_the_diagnosis_replays_every_tree(y, params):
    booster = train(Dataset(X, y, categorical_features=params.get("categorical_features")), **GROWN | params)

    diagnosis = booster.diagnose(X, y)

    assert booster.n_trees == 4
    assert diagnosis.n_foreign_trees == 0
    assert sum(diagnosis.causes.values()) == len(booster.model.forest.leaf_vectors)


def test_the_diagnosis_blames_the_control_that_stopped_the_trees(device, monkeypatch):
    # The verdict's trial fits are slow under the emulator, and play no part in the blame.
    monkeypatch.setattr("gpuboost.analysis.diagnosis.examination.Examination.judge", lambda *_: (None, "", None))
    params = GROWN | {"objective": "multi:softprob", "min_child_weight": 25, "max_depth": 8, "n_estimators": 2}
    booster = Booster(train(Dataset(X, CLASSES), **params).model, device, 1)

    diagnosis = booster.diagnose(X, CLASSES)

    assert (diagnosis.n_foreign_trees, list(diagnosis.causes)) == (0, ["min_child_weight"])


def test_the_report_has_every_part():
    pytest.importorskip("matplotlib")
    booster = train(Dataset(X[:, :1], TARGETS), **GROWN | {"n_estimators": 2})

    report = booster.report(X[:, :1], TARGETS)

    assert (report.diagnosis.n_foreign_trees, report.omitted) == (0, {})
    assert_close(report.importances["shap"], np.abs(booster.shap_values(X[:, :1])).mean(axis=0).sum(axis=0)[:-1])
