"""Draw a diagnosis in four panels."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuboost.analysis.diagnosis.result import Diagnosis
from gpuboost.analysis.display import printable
from gpuboost.plot.canvas import BLUE, HEIGHT, INK, ORANGE, draw_bars, mark_counts, new_figure, prepare, prepare_rows
from gpuboost.plot.curves import learning_curves
from gpuboost.plot.text import label, legend, plain, say

GAIN_BINS = 40
GAIN_DECADES = 9
MAX_STEPS = 60


def diagnosis(diagnosis: Diagnosis, panel: str | None = None, ax: Axes | None = None) -> Any:
    """Draw why a model's trees stopped growing.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of a model's `diagnose`.
    panel : {"reasons", "gains", "sizes", "curves"}, optional
        The leaves by what stopped them, the accepted and refused gains, the trees' sizes, or the learning curves.
        By default all four, or "reasons" if `ax` is given.
    ax : matplotlib.axes.Axes, optional
        Where to draw one panel. By default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes or matplotlib.figure.Figure
        The panel's Axes, or without `panel` and `ax`, a new Figure with all four and the verdict.

    Examples
    --------
    >>> import gpuboost.plot
    >>> from matplotlib.figure import Figure
    >>> X, y = [[0], [0], [1], [1]], [0, 0, 2, 2]
    >>> data = gpuboost.Dataset(X, y)
    >>> booster = gpuboost.train(data, n_estimators=2, device="cpu")
    >>> gpuboost.plot.diagnosis(booster.diagnose(X, y), "gains", Figure().add_subplot()).get_ylabel()
    'Splits'
    """
    if not isinstance(diagnosis, Diagnosis):
        raise TypeError(f"diagnosis must be the result of model.diagnose(X, y), not {type(diagnosis).__name__}.")
    if panel is not None and panel not in PANELS:
        raise ValueError(f"panel must be one of {list(PANELS)}, not {panel!r}.")
    if panel is not None or ax is not None:
        return PANELS[panel or "reasons"](diagnosis, ax)
    figure = new_figure(11, 7.5)
    verdict = textwrap.fill(printable(diagnosis.verdict), 140)
    figure.suptitle(verdict, x=0.01, ha="left", fontsize=10, **plain(verdict))
    for place, draw in enumerate(PANELS.values(), 1):
        draw(diagnosis, figure.add_subplot(2, 2, place))
    return figure


def _draw_reasons(found: Diagnosis, ax: Axes | None) -> Axes:
    reasons = list(found.stop_reasons)
    counts = np.array(list(found.stop_reasons.values()))
    ax = prepare_rows(ax, reasons, 0.1)
    first = found.loosen_first
    notes = [f"{count:,} ({count / counts.sum():.0%})" if count else "0" for count in counts]
    draw_bars(ax, counts, notes, [ORANGE if reason == first else BLUE for reason in reasons])
    label(ax, x="Leaves, by what refused their best split", title=f"Loosen {first} first" if first in reasons else "")
    return ax


def _draw_gains(found: Diagnosis, ax: Axes | None) -> Axes:
    """Draw histograms of the accepted and the refused gains, on a log scale."""
    accepted, refused = (gains[gains > 0] for gains in (found.accepted_gains, found.refused_gains))
    seen = np.concatenate([accepted, refused])
    if len(seen) == 0:
        return say(prepare(ax, 1.0), "No split had any gain.")
    ax = prepare(ax, HEIGHT + 0.2)
    gamma = found.gamma
    low, high = max(seen.min(), seen.max() / 10**GAIN_DECADES), max(seen.max(), gamma)
    low, high = min(low, gamma or low) / 1.5, high * 1.5
    edges = np.geomspace(low, high, GAIN_BINS + 1)
    if gamma:  # on an edge, so that no bar straddles it
        edges = np.append(edges, high * edges[1] / low) * gamma / edges[edges.searchsorted(gamma)]
    counts = [np.histogram(gains.clip(edges[0]), edges)[0] for gains in (accepted, refused)]
    marks: list[Any] = [
        ax.stairs(counts[0], edges, fill=True, color=BLUE, alpha=0.55, linewidth=0),
        ax.stairs(counts[1], edges, color=ORANGE, linewidth=1.6),
    ]
    n_without = len(found.refused_gains) - len(refused)
    names = ["accepted", "refused"]
    if gamma:
        marks.append(ax.axvline(gamma, color=INK, linestyle="--", linewidth=1))
        names.append("gamma")
    ax.set_xscale("log")
    mark_counts(ax.yaxis)
    label(ax, "Gain" + (f" (none for {n_without:,} leaves)" if n_without else ""), "Splits")
    legend(ax, marks, names)
    return ax


def _draw_sizes(found: Diagnosis, ax: Axes | None) -> Axes:
    """Draw each tree's leaves and depth. Many trees are drawn in runs: their mean, and a band for the leaves' range."""
    leaves = found.leaves_per_tree
    depths = found.depth_per_tree
    if len(leaves) == 0:
        return say(prepare(ax, 1.0), "The model has no trees.")
    ax = prepare(ax, HEIGHT + 0.2)
    step = (len(leaves) - 1) // MAX_STEPS + 1
    starts = np.arange(0, len(leaves), step)
    edges = np.append(starts, len(leaves))
    mean_leaves, mean_depths = (np.add.reduceat(sizes, starts) / np.diff(edges) for sizes in (leaves, depths))
    fewest = np.minimum.reduceat(leaves, starts)
    most = np.maximum.reduceat(leaves, starts)
    ax.stairs(most, edges, baseline=fewest, fill=True, color=BLUE, alpha=0.15, linewidth=0)
    twin: Any = ax.twinx()
    marks = [
        ax.stairs(mean_leaves, edges, baseline=None, color=BLUE, linewidth=1.4),
        twin.stairs(mean_depths, edges, baseline=None, color=ORANGE, linewidth=1.4, linestyle="--"),
    ]
    ax.set_ylim(0, 1.25 * leaves.max())  # unequal, so that full trees do not give one line
    twin.set_ylim(0, 1.06 * max(depths.max(), 1))
    twin.spines[["top", "left", "bottom"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis, twin.yaxis):
        mark_counts(axis)
    label(ax, "Trees" + (f" (means of {step:,})" if step > 1 else ""), "Leaves")
    label(twin, y="Depth")
    legend(ax, marks, ["leaves", "depth"])
    return ax


PANELS: dict[str, Callable[[Diagnosis, Axes | None], Axes]] = {
    "reasons": _draw_reasons,
    "gains": _draw_gains,
    "sizes": _draw_sizes,
    "curves": lambda found, ax: learning_curves(found, ax=ax),
}
