"""Make the Axes, colours and bars that the pictures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpuboost.plot.text import name_ticks, plain

# Okabe and Ito's colours, which stay apart with each kind of colour blindness.
COLOURS = BLUE, ORANGE, GREEN, PINK, SKY, AMBER = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"
DASHES = "-", "--", ":"
GREY = "#9aa3ad"
INK = "#1f2933"
WIDTH, SHEET_WIDTH, HEIGHT, ROW_HEIGHT = 6.4, 4.9, 3.1, 0.29  # inches


class Sheet(Figure):
    """A figure that pyplot does not know, and that takes the size of what is drawn on it."""


def new_figure(width: float, height: float) -> Figure:
    from matplotlib import pyplot  # importing it is what a report avoids

    return pyplot.figure(figsize=(width, height), layout="constrained")


def prepare(ax: Axes | None, height: float = HEIGHT, width: float | None = None) -> Axes:
    """Return the given Axes, or those of a new figure of this size in inches, without the top and right frame."""
    if ax is None:
        ax = new_figure(width or WIDTH, height).add_subplot()
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    elif isinstance(ax.figure, Sheet):
        ax.figure.set_size_inches(width or SHEET_WIDTH, height)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def prepare_rows(ax: Axes | None, names: Sequence[str], spare: float = 0.0) -> Axes:
    """Return Axes with a row for each name, from the top down, and `spare` inches for a legend."""
    ax = prepare(ax, 0.6 + ROW_HEIGHT * max(len(names), 3) + spare)
    name_ticks(ax.yaxis, names)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    return ax


def draw_bars(ax: Axes, lengths: np.ndarray, notes: Sequence[str], colour: Any = BLUE) -> None:
    """Draw horizontal bars, each with its note beside it in place of a scale."""
    bars = ax.barh(range(len(lengths)), lengths, 0.7, color=colour)
    ax.bar_label(bars, notes, padding=3, fontsize="small", **plain())
    ax.set_xlim(0, 1.25 * (lengths.max(initial=0) or 1))
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)


def mark_counts(axis: Axis) -> None:
    """Put an axis's ticks at whole numbers."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of at most `count` positive values, largest first."""
    order = np.argsort(-values, kind="stable")[:count]
    return order[values[order] > 0]
