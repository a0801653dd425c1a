"""Draw learning curves: a metric after each round."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuboost.analysis.diagnosis.result import Diagnosis
from gpuboost.api import CVResult
from gpuboost.booster import Booster
from gpuboost.plot.arguments import read_booster
from gpuboost.plot.canvas import COLOURS, DASHES, GREY, HEIGHT, mark_counts, prepare
from gpuboost.plot.text import label, legend, say, shorten

Curves = Mapping[str, Mapping[str, Any]]  # by set and then by metric: a score for each round, or a row of them a fold
MAX_MARKED_ROUNDS = 20


def learning_curves(source: Any, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a metric after each round, with a line for each set of rows.

    Parameters
    ----------
    source : Booster, fitted estimator, Diagnosis or CVResult
        A model must have been fitted with an `eval_set`. Folds show as their mean and standard deviation.
    metric : str, optional
        By default the last one, which decides early stopping.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes that were drawn on.

    Examples
    --------
    >>> import gpuboost.plot
    >>> from matplotlib.figure import Figure
    >>> X, y = [[0], [0], [1], [1]], [0, 0, 2, 2]
    >>> data = gpuboost.Dataset(X, y)
    >>> booster = gpuboost.train(data, eval_set=[(X, y)], n_estimators=3, device="cpu")
    >>> gpuboost.plot.learning_curves(booster, ax=Figure().add_subplot()).get_xlabel()
    'Rounds'
    """
    if isinstance(source, Diagnosis):
        return draw_curves(source.curves, metric, None, ax)
    if isinstance(source, CVResult):
        name = f"mean ± sd of {len(source.boosters)} folds"
        return draw_curves({name: source.curves}, metric, source.best_iteration, ax)
    booster = read_booster(source)
    if not booster.evals_result() and booster.n_trees:
        raise ValueError("The model has no scores: fit it with an eval_set, or pass model.diagnose(X, y) instead.")
    return draw_curves(recorded_curves(booster), metric, booster.best_iteration, ax)


def recorded_curves(booster: Booster) -> Curves:
    """Return the fit's scores, with NaN for the rounds of a model that it continued.

    They may run on past the best round.
    """
    sets = booster.evals_result()
    curves = [curve for metrics in sets.values() for curve in metrics.values()]
    deciding = curves[-1] if curves else []
    n_earlier = booster.n_rounds - len(deciding)
    if booster.best_iteration is not None and booster.best_score in deciding:
        n_earlier = booster.best_iteration - deciding.index(booster.best_score)
    return {
        name: {key: [np.nan] * n_earlier + curve for key, curve in metrics.items()} for name, metrics in sets.items()
    }


def draw_curves(curves: Curves, metric: str | None, best_iteration: int | None, ax: Axes | None) -> Axes:
    """Draw one metric of each set, and a vertical line at the best round if there is one."""
    metrics = [name for by_metric in curves.values() for name, scores in by_metric.items() if np.size(scores)]
    if not metrics:
        return say(prepare(ax, 1.0), "No round was scored.")
    if metric is not None and metric not in metrics:
        raise ValueError(f"metric must be one of {list(dict.fromkeys(metrics))}, not {metric!r}.")
    metric = metric or metrics[-1]
    ax = prepare(ax, HEIGHT + 0.1 * len(curves))
    marks = []
    names = []
    for index, (name, by_metric) in enumerate(curves.items()):
        if metric not in by_metric:
            continue
        folds = np.atleast_2d(np.where(np.isfinite(by_metric[metric]), by_metric[metric], np.nan))
        rounds = 1 + np.arange(folds.shape[1])
        mean = folds.mean(axis=0)
        colour = COLOURS[index % len(COLOURS)]
        marker = "." if len(rounds) <= MAX_MARKED_ROUNDS else ""
        marks += ax.plot(
            rounds, mean, color=colour, linestyle=DASHES[(index + index // len(COLOURS)) % len(DASHES)], marker=marker
        )
        names.append(name)
        if len(folds) > 1:
            ax.fill_between(rounds, mean - folds.std(axis=0), mean + folds.std(axis=0), color=colour, alpha=0.2, lw=0)
    if best_iteration is not None:
        marks.append(ax.axvline(best_iteration + 1, color=GREY, linewidth=1))
        names.append(f"best: {best_iteration + 1:,} rounds")
    mark_counts(ax.xaxis)
    ax.grid(axis="y", alpha=0.3)
    label(ax, "Rounds", shorten(metric))
    legend(ax, marks, names)
    return ax
