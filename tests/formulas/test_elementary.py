"""The elementary functions, sums and fixed-point scales that both backends compile."""

import math

import numpy as np
import pytest
from scipy import special

from gpuboost.backends import select_backend
from gpuboost.data.reductions import accumulate_lines, sum_lines
from gpuboost.formulas.elementary import exp32, exp64, expm1_64, log, log1p_64, log64, mills_ratio
from gpuboost.formulas.fixed_point import choose_scale, exponent_field
from gpuboost.metrics.formulas.scores import log_factorial
from gpuboost.utils.arrays import to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula


def test_exp_is_right_to_two_units_in_the_last_place():
    points = np.random.default_rng(0).uniform(-1, 1, 3000)

    np.testing.assert_allclose([exp64(x) for x in points * 700], np.exp(points * 700), rtol=2 * 2.0**-52)
    narrow = (points * 87).astype("f4")
    np.testing.assert_allclose([exp32(x) for x in narrow], np.exp(narrow.astype(float)), rtol=2 * 2.0**-23)


def test_log_is_right():
    assert [log(x) for x in (1e-300, 0.3, 1, 7e9)] == pytest.approx([math.log(x) for x in (1e-300, 0.3, 1, 7e9)], 1e-15)


@pytest.mark.parametrize(
    ("ours", "theirs", "tolerance"),
    [
        (lambda x: log64(abs(x)), lambda x: np.log(abs(x)), 3 * 2.0**-52),
        (lambda x: log64(1 + x / (2 + 2 * abs(x))), lambda x: np.log(1 + x / (2 + 2 * abs(x))), 3 * 2.0**-52),
        (lambda x: log1p_64(abs(x)), lambda x: np.log1p(abs(x)), 4 * 2.0**-52),
        (lambda x: expm1_64(min(x, 700)), lambda x: np.expm1(np.minimum(x, 700)), 8 * 2.0**-52),
        (lambda x: mills_ratio(abs(x)), lambda x: special.erfcx(abs(x) / 2**0.5) * (np.pi / 2) ** 0.5, 1e-13),
        (lambda x: log_factorial(abs(x) + 2, 0, 0), lambda x: special.gammaln(abs(x) + 3), 1e-13),
    ],
)
def test_the_other_functions_are_right_at_every_size(ours, theirs, tolerance):
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(size=1000) * 3, rng.normal(size=1000) * 10 ** rng.uniform(-200, 200, 1000)])

    np.testing.assert_allclose([ours(x) for x in points], theirs(points), rtol=tolerance)


@pytest.mark.parametrize("width", [1, 16, 17, 64, 65, 4200])
def test_sums_of_lines_of_any_length(width, device):
    backend, values = select_backend(device, 1), np.random.default_rng(0).integers(-99, 99, (3, width)).astype(float)
    running = backend.put(values.copy())

    accumulate_lines(running, backend)

    np.testing.assert_array_equal(to_host(running), values.cumsum(axis=1))
    np.testing.assert_array_equal(to_host(sum_lines(backend.put(values), backend)), values.sum(axis=1))


@formula
def count_visit(line: int, place: int, visits: np.ndarray, width: int) -> None:
    visits[line * width + place] += 1


def test_threads_visit_each_place_of_a_grid_once(device):
    backend = select_backend(device, 3)
    visits = backend.xp.zeros((7, 101), np.int64)

    backend.each(count_visit, Grid(7, 101, cost=10**4), visits, 101)

    assert (to_host(visits) == 1).all()
    with pytest.raises(ValueError, match="C-ordered"):
        backend.each(count_visit, Grid(101, 7), visits.T, 7)


@pytest.mark.parametrize("seed", range(30))
def test_scaled_values_add_up_to_less_than_2_to_the_53(seed):
    rng = np.random.default_rng(seed)
    values = np.exp(np.clip(rng.uniform(-50, 50) + rng.normal(size=40) * rng.uniform(0, 15), -80, 80)).astype("f4")
    repeats = rng.integers(1, 2 ** rng.integers(1, 31), 40)
    counts = np.bincount([exponent_field(value) for value in values], repeats, 256).astype(np.int64)

    scale = float(choose_scale(counts, 1, 254, 21, 64, 1.0))

    assert math.frexp(scale)[0] == 0.5
    assert 2**28 < np.ceil(values.astype(float) * scale) @ repeats < 2**53
