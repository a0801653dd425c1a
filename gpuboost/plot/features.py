"""Draw which features matter, by the trees' splits and by SHAP values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.lines import Line2D
from scipy.stats import rankdata

from gpuboost.analysis.rules.boxes import count_earlier_equals
from gpuboost.model.model import Model
from gpuboost.plot.arguments import output_names, read_booster, read_integer, read_output
from gpuboost.plot.canvas import COLOURS, GREY, draw_bars, largest, prepare, prepare_rows
from gpuboost.plot.samples import ShapSample, explain_sample, sample_rows
from gpuboost.plot.text import label, legend, name_ticks, plain, say, shorten

SHADES = LinearSegmentedColormap.from_list("shades", ["#0b5cad", "#a473b0", "#f29100"])  # ever lighter, so grey will do
CATEGORY: dict[str, Any] = {"color": "#3f4a56", "marker": "s"}
MISSING: dict[str, Any] = {"color": GREY, "marker": "x"}
SWARM_BINS = 80


def importance(model: Any, kind: str = "gain", max_features: int = 20, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the most important features, with its fraction of the model's total.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to draw.
    kind : {"gain", "cover", "count"}, default "gain"
        What to add up over each feature's splits.
    max_features : int, default 20
        The most bars to draw.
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
    >>> booster = gpuboost.train(data, n_estimators=2, device="cpu")
    >>> gpuboost.plot.importance(booster, ax=Figure().add_subplot()).get_xlabel()
    'Share of gain'
    """
    booster = read_booster(model)
    fractions = booster.feature_importances(kind)
    names = booster.model.names
    shown = largest(fractions, read_integer(max_features, "max_features"))
    if len(shown) == 0:
        return say(prepare(ax, 1.0), "The model uses no feature.")
    ax = prepare_rows(ax, [names[feature] for feature in shown])
    draw_bars(ax, fractions[shown], [f"{fraction:.1%}" for fraction in fractions[shown]])
    n_hidden = np.count_nonzero(fractions) - len(shown)
    rest = f" ({n_hidden:,} more: {1 - fractions[shown].sum():.1%})" if n_hidden else ""
    label(ax, x=f"Share of {'splits' if kind == 'count' else kind}{rest}")
    return ax


def shap_summary(
    model: Any, X: Any, output: Any = None, max_features: int = 15, max_rows: int = 1000, ax: Axes | None = None
) -> Axes:
    """Draw a beeswarm plot: a dot for each row and feature at its SHAP value, coloured from low to high values.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to draw.
    X : table of shape (n_rows, n_features)
        The rows to explain, in any form that `predict` takes.
    output : class or int, optional
        Which of several outputs to draw. Without it, stacked bars show the mean absolute SHAP value of all.
    max_features : int, default 15
        The most features to draw.
    max_rows : int, default 1000
        A longer X is sampled, the same way each time.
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
    >>> booster = gpuboost.train(data, n_estimators=2, device="cpu")
    >>> gpuboost.plot.shap_summary(booster, X, ax=Figure().add_subplot()).get_xlabel()
    'SHAP value'
    """
    booster = read_booster(model)
    chosen = read_output(booster.model, output)
    max_features = read_integer(max_features, "max_features")
    sample = explain_sample(booster, sample_rows(booster, X, read_integer(max_rows, "max_rows")))
    return draw_shap(booster.model, sample, chosen, max_features, ax)


def draw_shap(model: Model, sample: ShapSample, output: int | None, max_features: int, ax: Axes | None) -> Axes:
    """Draw the SHAP values of one output as a beeswarm plot or, with None, those of all outputs as stacked bars."""
    sizes = sample.sizes
    shown = largest(sizes.sum(axis=0) if output is None else sizes[output], max_features)
    if len(shown) == 0:
        return say(prepare(ax, 1.0), "No feature moves these rows' margins.")
    names = model.names
    ax = prepare_rows(ax, [names[feature] for feature in sample.features[shown]], 0.3 if output is not None else 1.0)
    if output is None:
        _draw_stacks(ax, sizes[:, shown], output_names(model))
    else:
        _draw_swarms(ax, model, sample, output, shown)
        label(ax, x="SHAP value", title=shorten(output_names(model)[output]))
    return ax


def _draw_stacks(ax: Axes, sizes: np.ndarray, names: list[str]) -> None:
    """Draw `sizes`, of shape (n_outputs, n_shown), as stacked bars. Outputs for which no colour is left share one."""
    shown = np.sort(largest(sizes.sum(axis=1), len(COLOURS)))
    parts = [(names[output], sizes[output], colour) for output, colour in zip(shown, COLOURS, strict=False)]
    if len(shown) < len(names):
        parts.append((f"{len(names) - len(shown):,} more", np.delete(sizes, shown, axis=0).sum(axis=0), "#cbd2d9"))
    marks = []
    starts = np.zeros(sizes.shape[1])
    for _, lengths, colour in parts:
        marks.append(ax.barh(range(len(starts)), lengths, 0.7, starts, color=colour, edgecolor="white", lw=0.5)[0])
        starts = starts + lengths
    ax.set_xlim(0, 1.05 * starts.max())
    label(ax, x="Mean |SHAP value|")
    legend(ax, marks, [name for name, _, _ in parts])


def _draw_swarms(ax: Axes, model: Model, sample: ShapSample, output: int, shown: np.ndarray) -> None:
    """Draw a swarm for each shown feature. Numbers are shaded by their order among the rows."""
    features = sample.features[shown]
    x = sample.values[:, output, shown]
    values = sample.rows[:, shown]
    y = np.arange(len(shown)) + np.column_stack([_swarm_offsets(column, x.min(), x.max()) for column in x.T])
    is_missing = np.isnan(values)
    is_category = np.array([model.categories[feature] is not None for feature in features]) & ~is_missing
    is_number = ~is_missing & ~is_category
    shades = np.nan_to_num(rankdata(values, "dense", axis=0, nan_policy="omit") - 1)
    shades = shades / np.maximum(shades.max(axis=0), 1)

    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    dots: dict[str, Any] = {"s": 7, "alpha": 0.75, "rasterized": True}
    if is_number.any():
        ax.scatter(x[is_number], y[is_number], c=SHADES(shades[is_number]), linewidths=0, **dots)
        _draw_scale(ax)
    marks: dict[str, Line2D] = {}
    for name, chosen, style in [("category", is_category, CATEGORY), ("missing", is_missing, MISSING)]:
        if chosen.any():
            ax.scatter(x[chosen], y[chosen], linewidths=0.6 if style is MISSING else 0.0, **style, **dots)
            marks[name] = Line2D([], [], linestyle="", markersize=4, **style)
    if marks:
        legend(ax, list(marks.values()), list(marks))


def _swarm_offsets(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return heights that fan out the dots that would cover one another."""
    bins = ((x - low) / (high - low or 1) * SWARM_BINS).astype(int)
    turns = count_earlier_equals(bins)
    heights = (turns + 1) // 2 * np.where(turns % 2, 1, -1)
    return 0.38 * heights / max(heights.max(), 4)


def _draw_scale(ax: Axes) -> None:
    bar = ax.figure.colorbar(ScalarMappable(Normalize(0, 1), SHADES), ax=ax, aspect=40, pad=0.02)
    bar.ax.spines[:].set_visible(False)
    bar.set_label("Feature value", labelpad=-16, fontsize="small", **plain())
    name_ticks(bar.ax.yaxis, ["low", "high"], fontsize="small")
