"""Plot the error of TreeLassoRegressor against the number of rows, and write convergence_rate.png."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from gpuboost import TreeLassoRegressor

SIZES = 250 * 2 ** np.arange(8)


class Case(NamedTuple):
    """The truth is 3 times the product of `depth` uniform features, and the noise is standard normal."""

    title: str
    depth: int
    max_bin: int
    alpha: Callable[[int], float]


CASES = [Case("3 x, depth 1", 1, 256, lambda n: 2 * n ** (1 / 3)), Case("3 x1 x2, depth 2", 2, 64, lambda n: n**0.5)]


def measure_errors(case: Case, n_repeats: int) -> np.ndarray:
    """Return, for each number of rows, the mean squared distance from the truth on fresh points."""
    rng, errors = np.random.default_rng(0), np.empty((n_repeats, len(SIZES)))
    fresh = rng.random((10_000, case.depth))
    for repeat, place in np.ndindex(errors.shape):
        X = rng.random((SIZES[place], case.depth))
        model = TreeLassoRegressor(case.alpha(len(X)), case.depth, max_bin=case.max_bin)
        model.fit(X, 3 * X.prod(axis=1) + rng.normal(size=len(X)))
        errors[repeat, place] = np.mean((model.predict(fresh) - 3 * fresh.prod(axis=1)) ** 2)
    return errors.mean(axis=0)


def slope_of(errors: np.ndarray) -> float:
    """Return the slope of the log error on the log number of rows, which theory puts at -2/3."""
    return float(np.polyfit(np.log(SIZES), np.log(errors), 1)[0])


def main() -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for case in CASES:
        errors = measure_errors(case, n_repeats=30)
        print(label := f"{case.title}: slope {slope_of(errors):.3f}")
        axes.loglog(SIZES, errors, "o-", label=label)
        level = np.exp(np.mean(np.log(errors * SIZES ** (2 / 3))))
        (guide,) = axes.loglog(SIZES, level * SIZES ** (-2 / 3), "--", color="grey")
    guide.set_label("$n^{-2/3}$")
    axes.set(xlabel="Training rows, n", ylabel="Mean squared distance from the truth")
    axes.legend()
    figure.savefig("convergence_rate.png")


if __name__ == "__main__":
    main()
