"""A metric after each round."""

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
    """Draw a metric after each round, by default the last one, which decides early stopping.

    `source` is a model that was fitted with an `eval_set`, a `Diagnosis`, or a `CVResult`, whose folds show as their
    mean and standard deviation.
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
    """The fit's scores, with NaN for the rounds of a model that it continued. They may run on past the best round."""
    sets = booster.evals_result()
    deciding = [[], *(curve for metrics in sets.values() for curve in metrics.values())][-1]
    n_earlier = booster.n_rounds - len(deciding)
    if booster.best_iteration is not None and booster.best_score in deciding:
        n_earlier = booster.best_iteration - deciding.index(booster.best_score)
    return {name: {key: [np.nan] * n_earlier + curve for key, curve in of.items()} for name, of in sets.items()}


def draw_curves(curves: Curves, metric: str | None, best_iteration: int | None, ax: Axes | None) -> Axes:
    metrics = [name for of_set in curves.values() for name, scores in of_set.items() if np.size(scores)]
    if not metrics:
        return say(prepare(ax, 1.0), "No round was scored.")
    if metric is not None and metric not in metrics:
        raise ValueError(f"metric must be one of {list(dict.fromkeys(metrics))}, not {metric!r}.")
    metric = metric or metrics[-1]
    ax, marks, names = prepare(ax, HEIGHT + 0.1 * len(curves)), [], []
    for at, (name, of_set) in enumerate(curves.items()):
        if metric not in of_set:
            continue
        folds = np.atleast_2d(np.where(np.isfinite(of_set[metric]), of_set[metric], np.nan))
        rounds, mean, colour = 1 + np.arange(folds.shape[1]), folds.mean(axis=0), COLOURS[at % len(COLOURS)]
        marker = "." if len(rounds) <= MAX_MARKED_ROUNDS else ""
        marks += ax.plot(
            rounds, mean, color=colour, linestyle=DASHES[(at + at // len(COLOURS)) % len(DASHES)], marker=marker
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
