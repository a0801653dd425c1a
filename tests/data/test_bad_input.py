"""Every refusal names its cause."""

import numpy as np
import pandas as pd
import pytest

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from tests.support.helpers import fit, make_table

X, Y = make_table(40, 3)


def spoiled(values, value):
    return np.where(np.arange(len(values)) == 7, value, values)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X[:, 0], Y), "2D"),
        ((X[None], Y[:1]), "2D"),
        ((X[:0], Y[:0]), "0 rows"),
        ((X[:, :0], Y), "0 feature"),
        ((X.astype(complex), Y), "Complex"),
        ((X.astype(str), Y), r"X must hold numbers, not text.*X\.astype\(object\)"),
        ((pd.DataFrame({"x": Y, "span": pd.Interval(0, 1)}), Y), "'span'"),
        ((pd.DataFrame(X, columns=["a", "b", "a"]), Y), "named 'a'"),
        ((pd.DataFrame(X, columns=pd.Index(["a", "None", None], object)), Y), "named 'None'"),
        ((X, None), "y is None"),
        ((X, Y[1:]), r"y must have shape \(40,\)"),
        ((X, X[1:]), r"y must have shape \(40,"),
        ((X, spoiled(Y, np.nan)), "y contains NaN"),
        ((X, pd.Series(spoiled(Y, np.nan), dtype="Float64")), "y contains NaN"),
        ((X, spoiled(Y, -np.inf)), "y contains infinity"),
        ((X, Y.astype(str)), "y must hold numbers"),
        ((X, Y * 1e40), "Rescale"),
        ((X, Y * 1e-40), "Rescale"),
        ((X, Y, np.ones(39)), "weight must have shape"),
        ((X, Y, spoiled(np.ones(40), np.nan)), "weight contains NaN"),
        ((X, Y, spoiled(np.ones(40), np.inf)), "weight contains infinity"),
        ((X, Y, spoiled(np.ones(40), -1)), "weights cannot be negative"),
        ((X, Y, np.zeros(40)), "weights are all zero"),
        ((X, Y, np.full(40, 1e300)), "weights must be rescaled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data(device, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        GPUBoostRegressor(device=device).fit(*arguments)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (np.ones(40), "one class"),
        (Y, "continuous"),
        (spoiled(Y > 0, np.nan), "NaN"),
        (spoiled(Y > 0, np.inf), "infinity"),
        (["a", "b", None, "a"] * 10, "missing"),
        (["a", "b", np.nan, "a"] * 10, "missing"),
        (pd.Series(["a", "b", None, "a"] * 10), "missing"),
        (np.array(["a", "b", pd.NA, "a"] * 10, object), "missing"),
        (np.array(["a", 1] * 20, object), "cannot be ordered"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_class_labels(y, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        GPUBoostClassifier().fit(X, y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_estimators", value) for value in (-1, 2.5, True, "9", 10**400)],
        *[("learning_rate", value) for value in (0, -0.1, np.nan, np.inf, 10**400)],
        *[("max_depth", value) for value in (-1, 2.5)],
        *[("max_bin", value) for value in (1, 2**16 + 1)],
        *[(name, -1) for name in ("reg_lambda", "reg_alpha", "gamma", "min_child_weight", "random_state")],
        *[("colsample_bytree", value) for value in (0, 1.1)],
        *[("base_score", value) for value in (np.nan, "0", [1, 2], [], [[1]])],
        *[("device", value) for value in ("gpu", "cuda:", 0)],
        *[("objective", value) for value in ("mse", 7, "binary:logistic")],
        ("n_jobs", 0),
        ("num_class", 3),
        ("scale_pos_weight", 2),
        ("quantile_alpha", [0.1, 0.9]),
        ("aft_loss_distribution", "logistic"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        GPUBoostRegressor(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    "call", [GPUBoostRegressor, GPUBoostClassifier().set_params, lambda **params: fit(X, Y, **params)]
)
def test_an_unknown_parameter_gets_the_nearest_name(call):
    with pytest.raises(ValueError, match=r"'max_dpeth'.*'max_depth'"):
        call(max_dpeth=3)


@pytest.mark.parametrize(
    ("y", "params", "cause"),
    [
        (Y, {"objective": "binary:logistic"}, "from 0 to 1"),
        (Y > 0, {"objective": "binary:logistic", "base_score": 1}, "base_score is a probability"),
        (abs(Y), {"objective": "multi:softprob"}, "whole numbers"),
        (np.arange(40) % 4, {"objective": "multi:softprob", "num_class": 3}, "num_class is 3"),
        (Y, {"max_bin": 16}, "binned with max_bin=256"),
    ],
)
def test_parameters_that_do_not_suit_the_dataset(y, params, cause):
    with pytest.raises(ValueError, match=cause):
        train(Dataset(X, y), **params)


def test_a_binary_objective_refuses_three_classes():
    with pytest.raises(ValueError, match="3 classes"):
        GPUBoostClassifier(objective="binary:logistic").fit(X, np.arange(40) % 3)


def test_a_fit_too_large_for_memory_says_what_to_lower(monkeypatch):
    def allocate(*_):
        raise MemoryError("Unable to allocate 99 GiB")

    monkeypatch.setattr("gpuboost.backends.cpu.grow.grower.allocate", allocate)

    with pytest.raises(MemoryError, match=r"99 GiB.*bytes are free.*Lower max_depth"):
        fit(X, Y)


def test_train_asks_for_a_dataset():
    with pytest.raises(TypeError, match=r"Dataset\(X, y\)"):
        train(X)


def test_a_refused_fit_or_prediction_leaves_the_model_as_it_was():
    model = GPUBoostRegressor(n_estimators=2).fit(X, Y)
    expected = model.predict(X)

    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :2], spoiled(Y, np.nan))
    with pytest.raises(ValueError, match=r"2 features.*expecting 3"):
        model.booster_.predict(X[:, :2])

    np.testing.assert_array_equal(model.predict(X), expected)
