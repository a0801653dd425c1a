"""Users' own objectives and metrics, of arrays and of scalars."""

import math
import pickle

import numpy as np
import pytest
from scipy import special

from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective, scalar
from gpuboost.utils.arrays import namespace, on_gpu
from tests.support.losses import best_margins, every_function, margins_for, take_gradients
from tests.support.metric_cases import FLAGS, LOGISTIC, REAL, SQUARED, WEIGHTS, make_trace, measure

Y = np.random.default_rng(0).normal(1, 2, 60)
OPTIONS = {"slope": 3}


def spoiling_squares(y, margin):
    gradient = margin - y
    margin *= 0
    y *= 0
    return gradient, 1


def poisson(y, margin):
    mean = namespace(margin).exp(margin)
    return mean - y, mean


def huber(y, margin):
    stretch = (1 + (margin - y) ** 2) ** 0.5
    return (margin - y) / stretch, stretch**-3


def softmax(y, margin):
    shares = special.softmax(margin, axis=1)
    return shares - np.eye(margin.shape[1])[y.astype(int)], shares * (1 - shares)


def halves(x, share=0.5):
    return x * share, x - x * share


@scalar
def ordinary(y, margin, steep=2):
    """Python as users write it."""
    double = default = 0
    residual, size = margin - y, abs(y - margin)
    if -1 < residual <= 1 and not y > 3:
        weight = 1
    elif residual > 0 or y == 7:
        weight = OPTIONS["slope"] / 2
    else:
        weight: float = steep**size
    for power in range(1, 4):
        if power == 2:
            continue
        double += residual**power / power
    while size > 1:
        size /= 2
    double, default = default + (y > 0) * 2, double
    low, high = halves(size)
    return weight * default + double + y // 2 + y % 2, max(low, high * 2, 0.1) + size**-1.5 + math.pi


def test_an_array_objective_works_on_the_devices_own_copies(device):
    seen, margins, y = [], margins_for(2), np.column_stack([Y, np.where(Y > 0, Y, np.nan)])

    def objective(labels, margin):
        seen.append((on_gpu(labels), on_gpu(margin), labels.shape, margin.shape))
        return spoiling_squares(labels, margin)

    pairs = take_gradients({"objective": objective}, y, margins, device=device)

    assert seen == [(device == "cuda", device == "cuda", (60, 2), (60, 2))]
    np.testing.assert_array_equal(margins, margins_for(2))
    np.testing.assert_array_equal(pairs, take_gradients(SQUARED, y, margins))


@pytest.mark.parametrize(
    ("function", "params", "y"),
    [
        (spoiling_squares, SQUARED, np.column_stack([Y * 1e9, Y * 1e-9])),
        (poisson, {"objective": "count:poisson"}, np.exp(Y) * 1e6),
        (huber, {"objective": "reg:pseudohubererror"}, np.array([100, 300, 2000])),
        (lambda y, m: (np.sign(m - y), 1), {"objective": "reg:absoluteerror"}, Y[:11]),
        (lambda y, m: (1 - y / m, y / m**2), SQUARED, np.exp(Y)),
    ],
)
def test_a_custom_objective_starts_from_its_best_constant(function, params, y):
    np.testing.assert_allclose(best_margins({"objective": function}, y), best_margins(params, y), rtol=1e-4)


def test_num_class_gives_a_custom_objective_its_outputs():
    y = np.repeat([0, 1, 2], [5, 80, 15])

    best = best_margins({"objective": softmax, "num_class": 3}, y)

    np.testing.assert_allclose(special.softmax(best), [0.05, 0.8, 0.15], rtol=1e-4)


def test_a_loss_with_no_minimum_starts_from_0():
    assert best_margins({"objective": lambda y, m: (y * 0 + 1, 1)}, Y) == 0


@pytest.mark.parametrize("wrap", [scalar, lambda function: function], ids=["scalar", "arrays"])
def test_negative_hessians_count_as_0(wrap):
    def objective(y, margin):
        return margin - y, y

    hessians = take_gradients({"objective": wrap(objective)}, Y, margins_for(1))[1, 0]

    np.testing.assert_array_equal(hessians, np.maximum(Y, 0).astype("f4"))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda y, m: m - y, r"must return \(gradient, hessian\)"),
        (lambda y, m: (m[1:], m), r"gradient must have the margin's shape, \(60,\), not \(59,\)"),
        (lambda y, m: (m, m.astype(str)), "hessian must hold numbers"),
    ],
)
def test_what_an_array_objective_returns_is_checked(function, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        take_gradients({"objective": function}, Y, margins_for(1))


@pytest.mark.parametrize("function", [ordinary, every_function])
def test_a_compiled_scalar_objective_computes_what_python_does_on_both_devices(function, cuda):
    params, margins = {"objective": pickle.loads(pickle.dumps(function))}, margins_for(1)

    on_cpu, on_gpu = (take_gradients(params, Y, margins, device=device) for device in ("cpu", "cuda"))

    np.testing.assert_allclose(on_cpu[:, 0].T, list(map(function, Y, margins[0])), rtol=1e-7)
    assert on_cpu.tobytes() == on_gpu.tobytes()


def test_a_scalar_function_sees_its_constants_as_they_are_at_each_fit():
    slope = 1.0
    objective = scalar(lambda y, m: (slope * (m - y), slope))
    first = make_objective({"objective": objective})
    assert first == make_objective({"objective": objective})
    assert not first.is_builtin

    slope = 4.0

    assert (take_gradients({"objective": objective}, Y, margins_for(1))[1] == 4).all()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda y, m: m - y, "`m - y` where it needs 2 numbers"),
        (lambda y, m: (math.sin(m), 1), r"`math.sin\(m\)`"),
        (lambda y, m: (m.sum(), 1), r"`m.sum`"),
        (lambda y, m: (m * Y, 1), "`Y` as a number, for it holds a ndarray"),
        (lambda y: (y, 1), "is called with 2 numbers"),
        (eval("lambda y, m: (m, 1)"), "source of <lambda> cannot be found"),
        (np.subtract, "plain Python function"),
    ],
)
def test_a_scalar_function_that_cannot_be_compiled_says_why(function, cause):
    with pytest.raises(TypeError, match=cause):
        make_objective({"objective": scalar(function)})


def test_custom_metrics_see_margins_and_weights(device):
    @scalar
    def of_scalars(y, margin):
        return math.log1p(math.exp(margin)) - y * margin

    def of_arrays(y, margin, sample_weight):
        margin -= y
        return (abs(margin) * sample_weight).sum() / sample_weight.sum()

    trace = make_trace(1)

    for function, name, params, y in [(of_scalars, "logloss", LOGISTIC, FLAGS), (of_arrays, "mae", SQUARED, REAL)]:
        values = measure(function, params, y, trace, WEIGHTS, device)
        np.testing.assert_allclose(values, measure(name, params, y, trace, WEIGHTS), rtol=1e-12)


def test_a_custom_metric_has_a_name_a_direction_and_one_value():
    def residuals(y, margin):
        return margin - y

    assert not make_metric(residuals, make_objective({})).higher_is_better
    residuals.higher_is_better = True
    assert make_metric(residuals, make_objective({})).higher_is_better
    with pytest.raises(TypeError, match="residuals must return one number"):
        measure(residuals, SQUARED, REAL, make_trace(1))
