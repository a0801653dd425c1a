"""Copies of a row, and the rows of a group, stay on one side of every hidden fold and hold-out."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost import Dataset, GPUBoostRegressor, cv, train
from gpuboost.training.holdout.folds import split_off
from gpuboost.training.holdout.units import find_units
from gpuboost.training.plan import make_plan
from gpuboost.utils.arrays import to_host
from tests.support.helpers import assert_same_model, assert_same_trees
from tests.support.partitioned_fits import assert_shared_fit_is_the_same

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(400, 4)), RNG.normal(size=400)
Y, ROWS = X[:, 0] + NOISE, np.r_[:400, RNG.integers(0, 400, 800)]
STOPPING = {"n_estimators": 30, "early_stopping_rounds": 3, "max_depth": 3, "n_jobs": 1}


def held_labels(data, **params):
    return to_host(split_off(data, make_plan(params, data))[1].targets.labels)


def customers(n, visits, first=0):
    """A customer's rows share their features and most of their noise."""
    rng, who = np.random.default_rng(first), np.arange(n).repeat(visits)
    frame = pd.DataFrame(rng.normal(size=(n, 3))[who]).add_prefix("x").assign(id=(who + first).astype(str))
    return frame, 2 * frame["x0"].to_numpy() + rng.normal(size=n)[who]


def error(model, frame, y):
    return np.mean((model.predict(frame) - y) ** 2) ** 0.5


@pytest.mark.parametrize("y", [Y, Y > 0], ids=["numbers", "classes"])
def test_copies_are_found(device, y):
    assert to_host(find_units(Dataset(X[ROWS], y[ROWS], device=device)).numbers).tolist() == ROWS.tolist()


def test_sparse_and_dense_tables_have_the_same_copies(device):
    rows = (RNG.integers(1, 3, (400, 30)) * (RNG.random((400, 30)) < 0.06))[ROWS]
    y = rows.sum(axis=1)

    dense = find_units(Dataset(rows, y)).numbers
    sparse = find_units(Dataset(scipy.sparse.csr_array(rows), y, device=device)).numbers

    np.testing.assert_array_equal(to_host(sparse), dense)
    assert 400 < dense.max() < 1000  # rows with hardly an entry are equal by chance


def test_rows_that_are_equal_by_chance_are_no_copies():
    coarse = RNG.integers(0, 4, (1200, 3))

    assert find_units(Dataset(coarse, coarse.sum(axis=1))).numbers is None
    assert find_units(Dataset(X[ROWS], RNG.random(1200) < 0.5)).numbers is None


def test_copies_are_told_from_rows_that_share_only_their_features():
    rows = np.r_[:400, :400, :400]

    numbers = find_units(Dataset(X[rows], np.r_[Y, Y + 1, Y])).numbers

    assert numbers.tolist() == [*range(800), *range(400)]


def test_copies_are_held_out_as_a_row_of_their_weight_would_be():
    copied, weighed = Dataset(X[ROWS], Y[ROWS]), Dataset(X, Y, np.bincount(ROWS))

    assert set(held_labels(copied)) == set(held_labels(weighed))
    assert len(held_labels(copied)) == np.isin(Y[ROWS], held_labels(weighed)).sum()


def test_cv_does_not_score_a_row_by_its_copy():
    result = cv(Dataset(X[ROWS], NOISE[ROWS]), 3, n_estimators=10, learning_rate=1, max_depth=8, n_jobs=1)

    assert result.mean["rmse"][-1] > NOISE.std()


@pytest.mark.parametrize("name", [lambda group: group, lambda group: group / 2, "g{}".format])
def test_groups_are_held_out_whole(name):
    group = RNG.integers(0, 20, 400)

    held = held_labels(Dataset(X, group, groups=[name(one) for one in group.tolist()]))

    assert len(set(held)) == 4
    assert len(held) == np.isin(group, held).sum()


@pytest.mark.parametrize(("groups", "cause"), [([1, 2], "groups must have shape"), (["a", None] * 200, "missing")])
def test_bad_groups_are_refused(groups, cause):
    with pytest.raises(ValueError, match=cause):
        GPUBoostRegressor().fit(X, Y, groups=groups)


def test_the_last_rows_or_groups_can_be_held_out():
    time = np.arange(400)

    assert held_labels(Dataset(X, time), validation_rows="last").tolist() == list(range(320, 400))
    assert held_labels(Dataset(X, time, groups=-(time // 70)), validation_rows="last").min() == 350


def test_an_untuned_fit_does_not_memorise_groups():
    (frame, y), later = customers(300, 5), customers(2000, 1, 300)
    frame, y = frame.assign(id=np.arange(1500) % 5), y + np.random.default_rng(1).normal(size=1500) / 4

    told, untold = (GPUBoostRegressor(n_jobs=1).fit(frame, y, groups=of) for of in (np.arange(1500) // 5, None))

    assert error(told, later[0].assign(id=0), later[1]) < 0.97 * error(untold, later[0].assign(id=0), later[1])


@pytest.mark.parametrize("jitter", [0, 0.3], ids=["copies", "visits"])
def test_an_id_costs_new_customers_nothing(jitter):
    (frame, y), (later, truth) = customers(400, 5), customers(2000, 1, 400)
    y, model = y + jitter * RNG.normal(size=2000), GPUBoostRegressor(n_estimators=50, n_jobs=1)

    with_id, without = (error(model.fit(frame[use], y), later[use], truth) for use in (list(frame), list(frame)[:3]))

    assert with_id < 1.04 * without


@pytest.mark.parametrize("groups", [None, (ROWS // 3).astype(str)], ids=["copies", "groups"])
@pytest.mark.parametrize("validation_rows", ["random", "last"])
def test_workers_keep_the_same_rows_together(groups, validation_rows):
    estimator = GPUBoostRegressor(categorical_features=[4], validation_rows=validation_rows, **STOPPING)
    rows = np.c_[X, np.arange(400) % 50][ROWS]

    assert_shared_fit_is_the_same(estimator, (rows, Y[ROWS] + rows[:, 4] % 3, None, None, None, groups))


def test_both_devices_keep_the_same_rows_together(cuda):
    rows, y = np.c_[X, np.arange(400) % 50, np.arange(400) // 10][ROWS], Y[ROWS] + ROWS % 5 + ROWS // 10 % 3
    params = STOPPING | {"n_estimators": 2}

    boosters = [
        train(Dataset(rows, y, categorical_features=[4, 5], device=on), device=on, **params) for on in ("cpu", "cuda")
    ]

    assert_same_model(*boosters)


@pytest.mark.parametrize("n_rows", [300, 1200])
def test_an_untuned_continuation_adds_rounds_only_while_they_help(n_rows):
    rows, more = RNG.normal(size=(6000, 3)), RNG.normal(size=(n_rows, 3))
    first = train(Dataset(rows, rows[:, 0] + RNG.normal(size=6000)), n_estimators=60, max_depth=2, n_jobs=1)
    y = more[:, 0] + RNG.normal(size=n_rows)

    alike, drifted = (train(Dataset(more, z), init_model=first, n_jobs=1) for z in (y, y + 3 * more[:, 1]))

    assert 60 <= alike.n_rounds < 70 < drifted.n_rounds
    assert np.std(drifted.predict(rows) - rows[:, 0] - 3 * rows[:, 1]) < 0.7
    assert_same_trees(
        drifted, train(Dataset(more, y + 3 * more[:, 1]), init_model=first, n_estimators=drifted.n_rounds - 60)
    )


def test_diagnosis_replays_the_hold_out_of_groups():
    model = GPUBoostRegressor(**STOPPING).fit(X, Y, groups=np.arange(400) // 4)

    assert model.diagnose(X, Y, groups=np.arange(400) // 4).n_foreign_trees == 0


@pytest.mark.filterwarnings("ignore:compress could not match")
def test_compression_does_not_judge_a_row_by_its_copy():
    model = GPUBoostRegressor(n_estimators=8, learning_rate=1, n_jobs=1).fit(X[ROWS], NOISE[ROWS])

    assert model.compress(X[ROWS], NOISE[ROWS]).compression.original_loss > NOISE.var()


def test_one_of_a_few_groups_is_held_out_whatever_their_classes():
    data = Dataset(X, np.arange(400) % 2, groups=np.arange(400) // 67)

    assert len(held_labels(data, objective="binary:logistic")) in (65, 67)
