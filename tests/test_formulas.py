import math

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from gpuboost.formulas import losses
from gpuboost.formulas.elementary import exp32, exp64, log
from gpuboost.formulas.fixed_point import choose_scale, exponent_field


def test_exp_is_right_to_two_units_in_the_last_place():
    points = np.random.default_rng(0).uniform(-1, 1, 3000)

    np.testing.assert_allclose([exp64(x) for x in points * 700], np.exp(points * 700), rtol=2 * 2.0**-52)
    narrow = (points * 87).astype("f4")
    np.testing.assert_allclose([exp32(x) for x in narrow], np.exp(narrow.astype(float)), rtol=2 * 2.0**-23)


def test_log_is_right():
    assert [log(x) for x in (1e-300, 0.3, 1, 7e9)] == pytest.approx([math.log(x) for x in (1e-300, 0.3, 1, 7e9)], 1e-15)


@pytest.mark.parametrize("margin", [-20, -1.5, 0, 0.3, 20])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(
    ("derivatives", "loss", "hessian_factor"),
    [
        (losses.squared_error, lambda y, m: (y - m) ** 2 / 2, 1),
        (losses.logistic, lambda y, m: np.logaddexp(0, m) - y * m, 1),
        (lambda y, m, _: losses.softmax(y, softmax([m, 1])[0], _), lambda y, m: -log_softmax([m, 1])[1 - y], 2),
    ],
)
def test_derivatives_are_those_of_the_loss(derivatives, loss, hessian_factor, label, margin):
    step = 1e-3
    below, at, above = (loss(label, margin + k * step) for k in (-1, 0, 1))

    expected = (above - below) / (2 * step), hessian_factor * (above - 2 * at + below) / step**2
    np.testing.assert_allclose(derivatives(label, margin, None), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_scaled_values_add_up_to_less_than_2_to_the_53(seed):
    rng = np.random.default_rng(seed)
    values = np.exp(np.clip(rng.uniform(-50, 50) + rng.normal(size=40) * rng.uniform(0, 15), -80, 80)).astype("f4")
    repeats = rng.integers(1, 2 ** rng.integers(1, 31), 40)
    counts = np.bincount([exponent_field(value) for value in values], repeats, 256).astype(np.int64)

    scale = float(choose_scale(counts, 1, 254, 21, 64))

    assert math.frexp(scale)[0] == 0.5
    assert 2**28 < np.ceil(values.astype(float) * scale) @ repeats < 2**53
