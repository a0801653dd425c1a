"""Draw partial dependence: how the model's output moves with one or two features."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from gpuboost.analysis.explain.dependence import PartialDependence
from gpuboost.data.input.categories import is_missing
from gpuboost.data.input.quantities import read_quantities
from gpuboost.data.input.times import NUMBER, as_time, time_text
from gpuboost.model.model import Model
from gpuboost.plot.arguments import output_names, read_booster, read_integer, read_output
from gpuboost.plot.canvas import COLOURS, DASHES, HEIGHT, prepare, prepare_rows
from gpuboost.plot.samples import sample_rows
from gpuboost.plot.text import label, legend, name_ticks, plain, shorten

MAX_CATEGORIES = 12
MAX_TICKS = 7
TIME_TICKS = 3
TIME_UNITS = (86_400 * 10**6, 3600 * 10**6, 60 * 10**6, 10**6, 1000)  # in microseconds
MARKERS = "osD^vP"
QUANTITY = "Mean prediction"


def partial_dependence(
    model: Any, X: Any, features: Any, output: Any = None, max_rows: int = 1000, ax: Axes | None = None
) -> Axes:
    """Draw the mean prediction against one or two features.

    A numeric feature gets a line, a categorical one a dot for each category, and two features a heat map. Of many
    categories, the lowest and highest are drawn.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to draw.
    X : table of shape (n_rows, n_features)
        The rows to average over, in any form that `predict` takes.
    features : int, str, or a list of two
        The features, by index or by name.
    output : class or int, optional
        Which of several outputs to draw. By default those that move most: six, or one in a heat map.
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
    >>> gpuboost.plot.partial_dependence(booster, X, 0, ax=Figure().add_subplot()).get_ylabel()
    'Mean prediction'
    """
    booster = read_booster(model)
    chosen = read_output(booster.model, output)
    rows = sample_rows(booster, X, read_integer(max_rows, "max_rows"))
    return draw_dependence(booster.model, booster.partial_dependence(rows, features), chosen, ax)


def draw_dependence(model: Model, dependence: PartialDependence, output: int | None, ax: Axes | None) -> Axes:
    """Draw a computed partial dependence, for one output or, with None, for those that move most."""
    grid = dependence.grid
    names = output_names(model)
    values = dependence.values.reshape(*map(len, grid), len(names))
    spans = np.ptp(values.reshape(-1, len(names)), axis=0)
    moving = np.argsort(-spans, kind="stable")[: len(COLOURS) if len(grid) == 1 else 1]
    outputs = np.sort(moving) if output is None else np.array([output])
    axes = [
        _Feature(name, points, model.categories[feature], model.schema.kind(feature))
        for name, points, feature in zip(dependence.names, grid, map(model.names.index, dependence.names), strict=True)
    ]
    if len(axes) == 2:
        ax = _draw_map(axes, values[:, :, outputs[0]], ax)
    else:
        ax, marks = (_draw_dots if axes[0].categories is not None else _draw_lines)(axes[0], values[:, outputs], ax)
        if len(outputs) > 1:
            legend(ax, marks, [names[index] for index in outputs])
    if len(outputs) == 1 or len(outputs) < len(names):
        title = shorten(names[outputs[0]]) if len(outputs) == 1 else f"{len(outputs)} of {len(names):,} outputs"
        label(ax, title=title)
    return ax


class _Feature(NamedTuple):
    """One feature's grid, and how to write it along an axis."""

    name: str
    points: np.ndarray
    categories: np.ndarray | None
    kind: str

    def shown(self, heights: np.ndarray) -> np.ndarray:
        """Return the indices of the points to draw. Categories go from the highest down, and many lose their middle."""
        if self.categories is None:
            return np.arange(len(self.points))
        order = np.argsort(-heights, kind="stable")
        half = MAX_CATEGORIES // 2
        return order if len(order) <= MAX_CATEGORIES else np.concatenate([order[:half], order[-half:]])

    def texts(self, shown: np.ndarray) -> list[str]:
        spell: Any = "{:.5g}".format if self.categories is None and self.kind == NUMBER else time_text
        return ["missing" if is_missing(point) else spell(point) for point in self.points[shown]]

    def title(self, shown: np.ndarray) -> str:
        n_categories = 0 if self.categories is None else len(self.categories)
        return shorten(self.name) + (f" ({len(shown)} of {n_categories:,})" if len(shown) < n_categories else "")


def _draw_lines(feature: _Feature, values: np.ndarray, ax: Axes | None) -> tuple[Axes, list[Any]]:
    """Draw a line for each output against a feature of numbers or times, and return the axes and the lines."""
    ax = prepare(ax, HEIGHT + 0.5 if values.shape[1] > 1 else HEIGHT)
    marks = []
    x = feature.points if feature.kind == NUMBER else read_quantities(feature.points.tolist(), feature.name)
    for index, line in enumerate(values.T):
        marks += ax.plot(x, line, color=COLOURS[index], linestyle=DASHES[index % 3], marker=".", markersize=3)
    if feature.kind != NUMBER and np.isfinite(x).all():
        _mark_times(ax.xaxis, x, feature.kind)
    ax.grid(axis="y", alpha=0.3)
    label(ax, shorten(feature.name, 50), QUANTITY)
    return ax, marks


def _mark_times(axis: Axis, x: np.ndarray, kind: str) -> None:
    """Put ticks at whole multiples of the longest unit of time that gives at least two."""
    unit = next((unit for unit in TIME_UNITS if 2 * unit <= np.ptp(x)), 1)
    first = math.ceil(x.min() / unit)
    last = math.floor(x.max() / unit)
    places = [count * unit for count in range(first, last + 1, (last - first) // TIME_TICKS + 1)]
    name_ticks(axis, [time_text(as_time(place, kind)) for place in places], np.array(places, float))


def _draw_dots(feature: _Feature, values: np.ndarray, ax: Axes | None) -> tuple[Axes, list[Any]]:
    """Draw a row for each category with a dot for each output, and return the axes and the marks."""
    shown = feature.shown(values[:, np.ptp(values, axis=0).argmax()])
    ax = prepare_rows(ax, feature.texts(shown), 0.6 if values.shape[1] > 1 else 0.0)
    marks = []
    for index, dots in enumerate(values[shown].T):
        marks += ax.plot(dots, range(len(shown)), MARKERS[index], color=COLOURS[index], markersize=5)
    ax.grid(axis="y", alpha=0.3)
    label(ax, QUANTITY, feature.title(shown))
    return ax, marks


def _draw_map(features: list[_Feature], values: np.ndarray, ax: Axes | None) -> Axes:
    """Draw a heat map with a cell for each pair of grid points, so crowded values get as much room as rare ones."""
    ax = prepare(ax, 4.6)
    across = features[0].shown(values.mean(axis=1))
    up = features[1].shown(values.mean(axis=0))
    image = ax.imshow(values[np.ix_(across, up)].T, "viridis", aspect="auto", origin="lower", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax).set_label(QUANTITY, **plain())
    _mark(ax.xaxis, features[0], across, rotation=40, ha="right", rotation_mode="anchor")
    _mark(ax.yaxis, features[1], up)
    label(ax, features[0].title(across), features[1].title(up))
    return ax


def _mark(axis: Axis, feature: _Feature, shown: np.ndarray, **style: Any) -> None:
    places = np.arange(0, len(shown), len(shown) // MAX_TICKS + 1 if feature.categories is None else 1)
    name_ticks(axis, feature.texts(shown[places]), places, **style)
