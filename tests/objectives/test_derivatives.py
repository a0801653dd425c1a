"""Each objective's derivatives, best constant and link, apart from any tree."""

import numpy as np
import pytest
from scipy import optimize

from gpuboost.objectives import OBJECTIVES, make_objective
from gpuboost.objectives.queries import Queries
from gpuboost.utils.arrays import to_host
from tests.support.losses import (
    CASES,
    N_ROWS,
    NOISES,
    aft_losses,
    best_margins,
    cox_loss,
    lambda_loss,
    margins_for,
    prepare,
    take_gradients,
)

WEIGHTS = np.random.default_rng(2).lognormal(size=N_ROWS).astype("f4").astype(float)
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


def differentiate(loss, margins, step=1e-4):
    """Central differences along each margin."""
    moves = step * np.eye(margins.size).reshape(-1, *margins.shape)
    below, above = (
        np.array([loss(margins + sign * move) for move in moves]).reshape(margins.shape) for sign in (-1, 1)
    )
    return (above - below) / (2 * step), (above - 2 * loss(margins) + below) / step**2


def test_every_objective_has_a_case():
    assert {case.params["objective"] for case in CASES} == set(OBJECTIVES)


@every_case
def test_derivatives_are_those_of_the_loss(case):
    margins = margins_for(prepare(case.params, case.y, qid=case.qid)[2])

    gradients, hessians = take_gradients(case.params, case.y, margins, qid=case.qid)

    slopes, bends = differentiate(lambda moved: case.loss(moved, np.ones(N_ROWS)), margins)
    if case.params["objective"] == "reg:quantileerror":  # so that the median's is the absolute error's
        slopes *= 2
    np.testing.assert_allclose(gradients, slopes, rtol=1e-5, atol=1e-6)
    if case.params["objective"] in ("reg:absoluteerror", "reg:quantileerror"):  # their leaves are not Newton steps
        np.testing.assert_array_equal(hessians, ~np.isnan(margins - case.y.T))
    elif case.hessian is None:
        # A row's own step must lead towards its label, and not far past it.
        is_known = ~np.isnan(margins - case.y.T)
        reach = gradients[is_known] / hessians[is_known] / (margins - case.y.T)[is_known]
        assert reach.min() > 0
        assert np.median(reach) < 2
    else:
        expected = np.maximum(case.hessian * bends, case.floor * abs(slopes))
        np.testing.assert_allclose(hessians, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("weights", [np.ones(N_ROWS), WEIGHTS], ids=["plain", "weighted"])
@every_case
def test_no_constant_beats_the_best_constant(case, weights):
    def loss(constants):
        return case.loss(np.repeat(constants[:, None], N_ROWS, axis=1), weights)

    best = best_margins(case.params, case.y, weights, case.qid)

    rival = optimize.minimize(loss, best + 0.1, method="Powell", options={"xtol": 1e-9, "ftol": 1e-13})
    assert loss(best) <= rival.fun + 1e-9


@every_case
@pytest.mark.sanitized
def test_both_devices_give_the_same_bits(case, cuda):
    def results(device):
        objective, _, n_outputs, backend = prepare(case.params, case.y, qid=case.qid, device=device)
        margins = margins_for(n_outputs)
        predictions = backend.put(margins.T.copy())
        objective.transform(predictions, backend)
        pairs = take_gradients(case.params, case.y, margins, WEIGHTS, case.qid, device)
        return pairs, best_margins(case.params, case.y, WEIGHTS, case.qid, device), to_host(predictions)

    assert [array.tobytes() for array in results("cuda")] == [array.tobytes() for array in results("cpu")]


@pytest.mark.parametrize("case", [case for case in CASES if case.qid is None], ids=lambda case: case.id)
def test_a_row_of_weight_3_is_three_rows(case):
    counts = np.random.default_rng(3).integers(1, 4, N_ROWS)
    rows = np.repeat(np.arange(N_ROWS), counts)
    best = best_margins(case.params, case.y, counts)
    margins = margins_for(len(best))

    weighted = take_gradients(case.params, case.y, margins, counts)

    np.testing.assert_array_equal(best, best_margins(case.params, case.y[rows]))
    np.testing.assert_array_equal(
        weighted[..., rows], take_gradients(case.params, case.y[rows], margins[:, rows].copy())
    )


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_pseudo_huber_starts_near_the_median_of_distant_labels(scale):
    params = {"objective": "reg:pseudohubererror", "huber_slope": scale}

    assert best_margins(params, np.array([100, 300, 2000]) * scale) == pytest.approx(300 * scale, rel=1e-5)


def test_quantiles_in_any_order_never_cross():
    objective, _, _, backend = prepare({"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.1, 0.5]}, WEIGHTS)
    margins = margins_for(N_ROWS, 3)
    expected = np.sort(margins)[:, [2, 0, 1]]

    objective.transform(margins, backend)

    np.testing.assert_array_equal(margins, expected)


@pytest.mark.parametrize("noise", NOISES)
def test_failure_times_keep_their_gradients_far_into_both_tails(noise):
    y = np.tile([[1, 1], [1, np.inf], [0, 1], [1, 2], [1, 1 + 1e-7]], (6, 1))
    margins = np.repeat([-12.0, -6, -1, 6, 30, 300], 5)
    params = {"objective": "survival:aft", "aft_loss_distribution": noise}

    gradients, hessians = take_gradients(params, y, margins[None])[:, 0]

    y[4::5] = 1 + 5e-8  # an interval this narrow is a point
    below, at, above = (aft_losses(y, margins + step, noise, 1) for step in (-1e-2, 0, 1e-2))
    np.testing.assert_allclose(gradients, (above - below) / 2e-2, rtol=1e-3, atol=1e-30)
    np.testing.assert_allclose(hessians, (above - 2 * at + below) / 1e-4, rtol=1e-3, atol=1e-6)
    assert np.isfinite(take_gradients(params, y, margins[None] * 1e4)).all()


def test_failure_times_that_are_all_censored_start_later_than_any():
    y = np.column_stack([WEIGHTS, np.full(N_ROWS, np.inf)])

    assert np.log(WEIGHTS.max()) < best_margins({"objective": "survival:aft"}, y)[0] < 30


def test_cox_weighs_its_risk_sets():
    y, margins = np.arange(N_ROWS) // 3 * np.resize([1, 1, -1, 1], N_ROWS), margins_for(1)

    gradients = take_gradients({"objective": "survival:cox"}, y, margins, WEIGHTS * 1024)[0]

    slopes = differentiate(lambda moved: cox_loss(y, moved[0], WEIGHTS), margins)[0]
    np.testing.assert_allclose(gradients * WEIGHTS, slopes, rtol=1e-5, atol=1e-7)


def test_groups_of_any_size_sort_stably(device):
    qid = np.repeat(np.arange(6), [1, 256, 257, 3, 1300, 512])
    margins = np.random.default_rng(0).integers(0, 200, (2, len(qid))) / 8
    _, targets, _, backend = prepare({"objective": "rank:pairwise"}, qid * 0, qid=qid, device=device)

    order = Queries(targets, backend).sort(backend.put(margins))[1]

    np.testing.assert_array_equal(to_host(order), [np.lexsort((-line, qid)) for line in margins])


def test_a_huge_group_is_shared_among_tasks():
    qid = np.repeat([0, 1], [5, 1100])
    y, margins = np.random.default_rng(0).integers(0, 2, len(qid)), margins_for(1, len(qid))
    loss, move = lambda_loss("rank:pairwise", y, qid, margins[0]), np.random.default_rng(1).normal(size=len(qid)) * 1e-5

    gradients = take_gradients({"objective": "rank:pairwise"}, y, margins, qid=qid)[0, 0]

    assert 2 * gradients @ move == pytest.approx(loss(margins + move, None) - loss(margins - move, None), rel=1e-5)


@pytest.mark.parametrize(
    ("params", "y", "cause"),
    [
        ({"objective": "count:poisson"}, [1, -1], "0 or more"),
        ({"objective": "reg:tweedie"}, [1, -1], "0 or more"),
        ({"objective": "reg:gamma"}, [1, 0], "above 0"),
        ({"objective": "reg:squaredlogerror"}, [1, -1], "above -1"),
        ({"objective": "reg:logistic"}, [0, 1.5], "from 0 to 1"),
        ({"objective": "binary:logistic"}, [[0, 1], [2, np.nan]], "from 0 to 1"),
        ({"objective": "multi:softprob"}, [[0, 1], [1, 0]], "one column"),
        ({"objective": "reg:squarederror"}, [[0, np.nan], [1, np.nan]], "Column 1 .* no known label"),
        ({"objective": "reg:squarederror"}, [[0, np.inf], [1, 2]], "infinity"),
        ({"objective": "reg:squarederror", "num_class": 3}, [0, 1], "num_class"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, [[0, 1], [1, 0]], "one column"),
        ({"objective": "survival:cox"}, [-1, -2], "at least one event"),
        ({"objective": "survival:aft"}, [0, 1], "times above 0"),
        ({"objective": "survival:aft"}, [[2, 1], [1, 1]], "exceeds its upper bound"),
        ({"objective": "survival:aft"}, [[2, np.nan], [1, 1]], "NaN"),
        ({"objective": "survival:aft"}, [[np.inf, np.inf], [1, 1]], "infinity"),
        ({"objective": "survival:aft"}, [[1, 2, 3], [1, 2, 3]], "two columns"),
        ({"objective": "rank:ndcg"}, [0, 1], "needs qid"),
        ({"objective": "rank:ndcg", "qid": [0, 0]}, [0, 32], "from 0 to 31"),
        ({"objective": "rank:map", "qid": [0, 0]}, [0, 2], "0 or 1"),
        ({"objective": "custom"}, [0, 2], "Pass the function"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels(params, y, cause, device):
    with pytest.raises(ValueError, match=cause):
        prepare(params, y, qid=params.get("qid"), device=device)


def test_a_base_score_must_lie_in_the_links_range():
    with pytest.raises(ValueError, match="above 0 for count:poisson"):
        make_objective({"objective": "count:poisson"}).intercept(0.0, 1)
