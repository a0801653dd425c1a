"""Draw one tree from left to right, so that its text stays level and its leaves form a list."""

import heapq
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from gpuboost.analysis.rules.conditions import threshold_text
from gpuboost.data.input.times import time_text
from gpuboost.model.model import Model
from gpuboost.plot.arguments import output_names, read_booster, read_integer
from gpuboost.plot.canvas import BLUE, GREY, INK, ORANGE, prepare
from gpuboost.plot.text import label, number, plain, say, shorten

MAX_SPLITS = 63  # beyond a full tree of depth 6, only the splits with the most cover are drawn
COLUMN_WIDTH, ROW_HEIGHT = 2.6, 0.6  # inches
FONT_SIZE = 9.0  # points
BOX_WIDTH, BOX_HEIGHT = 0.76, 0.84  # as fractions of a column and a row
LINE_WIDTH = 26  # of a box, in narrow characters
MAX_CATEGORIES = 12  # in a box


def tree(model: Any, index: int = 0, max_depth: int | None = 3, ax: Axes | None = None) -> Axes:
    """Draw one tree, with its root on the left.

    A dashed box stands for a branch, and gives its leaves' range. Cover is a node's fraction of the root's Hessian sum.
    A vector leaf shows the two outputs that it moves most.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to draw.
    index : int, default 0
        Which tree. A negative index counts from the end.
    max_depth : int or None, default 3
        How many levels of splits to draw; None is all. At most the 63 splits with the most cover are drawn.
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
    >>> gpuboost.plot.tree(booster, 1, ax=Figure().add_subplot()).get_title(loc="left")
    'Tree 1'
    """
    model = read_booster(model).model
    forest = model.forest
    if forest.n_trees == 0:
        return say(prepare(ax, 1.0), "The model has no trees.")
    index = read_integer(index, "index", -forest.n_trees, forest.n_trees - 1) % forest.n_trees
    nodes = forest.nodes[forest.offsets[index] : forest.offsets[index + 1]]
    values, outputs = _leaf_values(model, index)
    splits = _choose_splits(nodes, MAX_SPLITS if max_depth is None else read_integer(max_depth, "max_depth", 0))
    places = _lay_out(nodes, splits)
    width, height = max(x for x, _ in places.values()) + BOX_WIDTH + 0.02, len(splits) + 1

    ax = prepare(ax, height * ROW_HEIGHT + 0.4, width * COLUMN_WIDTH + 0.1)
    ax.set(xlim=(-0.01, width), ylim=(height - 0.5, -0.5))
    ax.set_axis_off()
    size = FONT_SIZE * _scale(ax, width * COLUMN_WIDTH, height * ROW_HEIGHT)
    for node, place in places.items():
        if node in splits:
            lines, yes_side = _describe_split(model, nodes, node)
        else:
            lines = _describe_end(nodes, node, values, outputs)
        _draw_box(ax, place, lines, size, _box_style(nodes, node, node in splits, values))
        for side in (0, 1) if node in splits else ():
            words = ["yes" if side == yes_side else "no", "missing" if nodes["default_left"][node] != side else ""]
            _draw_edge(ax, place, places[nodes["left"][node] + side], words, size)
    output = outputs[0] if len(outputs) == 1 else "all outputs"
    label(ax, title=f"Tree {index}" + (f", {shorten(output)}" if output else ""))
    return ax


def _leaf_values(model: Model, index: int) -> tuple[np.ndarray, list[str]]:
    """Return what each node of a tree adds to the tree's outputs, with 0 for a split, and the outputs' names."""
    forest = model.forest
    names = output_names(model)
    tree = forest.trees(index, index + 1, forest.intercept)
    is_leaf = tree.nodes["left"] < 0
    if tree.leaf_vectors is None:
        return np.where(is_leaf, tree.nodes["value"], 0)[:, None], [names[index % forest.n_outputs]]
    values = np.zeros((len(is_leaf), forest.n_outputs))
    values[is_leaf] = tree.leaf_vectors
    return values, names


def _choose_splits(nodes: np.ndarray, max_depth: int) -> set[int]:
    """Return the splits to draw, taken best-first by cover."""
    chosen = set[int]()
    waiting = [(0.0, 0, 0)]
    while waiting and len(chosen) < MAX_SPLITS:
        _, node, depth = heapq.heappop(waiting)
        if (left := int(nodes["left"][node])) >= 0 and depth < max_depth:
            chosen.add(node)
            for child in (left, left + 1):
                heapq.heappush(waiting, (-nodes["cover"][child], child, depth + 1))
    return chosen


def _lay_out(nodes: np.ndarray, splits: set[int]) -> dict[int, tuple[int, float]]:
    """Return each node's column and row. Ends take the rows in turn, and a split lies midway between its children."""
    places = {}
    rows = iter(range(len(splits) + 1))

    def place(node: int, depth: int) -> float:
        left = int(nodes["left"][node])
        row = (place(left, depth + 1) + place(left + 1, depth + 1)) / 2 if node in splits else next(rows)
        places[node] = depth, row
        return row

    place(0, 0)
    return places


def _scale(ax: Axes, width: float, height: float) -> float:
    """Return the factor by which the text must shrink to fit in Axes that are smaller than the tree wants."""
    box = ax.figure.bbox if len(ax.figure.axes) == 1 and ax.figure.get_constrained_layout() else ax.bbox
    return min(1.0, box.width / ax.figure.dpi / width, box.height / ax.figure.dpi / height)


def _describe_split(model: Model, nodes: np.ndarray, node: int) -> tuple[list[str], int]:
    """Return the lines of a split's box, and the child that answers yes: 0 for the left one."""
    split = nodes[node]
    name = shorten(model.names[split["feature"]], LINE_WIDTH)
    categories = model.categories[split["feature"]]
    note = f"gain {number(split['gain'])}, {_cover(nodes, node)}"
    if categories is None:
        bound = threshold_text(float(split["threshold"]), model.schema.kind(split["feature"]))
        return [*_wrap([name, f"< {bound}"]), note], 0
    goes_right = model.forest.sets[split["set"]].members(len(categories))
    yes_side = int(goes_right.all() or 0 < goes_right.sum() < len(categories) / 2)  # the shorter list that is not empty
    return [
        *_list_categories(name, model.schema.show(split["feature"], categories[goes_right == yes_side])),
        note,
    ], yes_side


def _list_categories(name: str, categories: list[Any]) -> list[str]:
    """List as many categories as fit on two lines, and at least part of one."""
    texts = list(map(time_text, categories[:MAX_CATEGORIES]))
    for count, width in [*((count, LINE_WIDTH - 5) for count in range(len(texts), 0, -1)), (1, LINE_WIDTH // 2)]:
        items = [shorten(text, width) for text in texts[:count]]
        if count < len(categories):
            items.append(f"+{len(categories) - count}")
        lines = _wrap([name, *("in {" + ",\n".join(items) + "}").split("\n")])
        if len(lines) <= 2:
            break
    return lines


def _wrap(phrases: list[str]) -> list[str]:
    """Join phrases into lines that fit in a box."""
    lines = phrases[:1]
    for phrase in phrases[1:]:
        joined = f"{lines[-1]} {phrase}"
        lines[-1:] = [joined] if shorten(joined, LINE_WIDTH) == joined else [lines[-1], phrase]
    return lines


def _describe_end(nodes: np.ndarray, node: int, values: np.ndarray, outputs: list[str]) -> list[str]:
    """Return the lines for a leaf, or for a branch that is not opened. The last two are from `_leaf_values`."""
    if nodes["left"][node] < 0:
        lines = [
            shorten(number(values[node, output], "+") + (f" {outputs[output]}" if len(outputs) > 1 else ""), LINE_WIDTH)
            for output in np.argsort(-np.abs(values[node]), kind="stable")[:2]
        ]
        return [*lines, f"leaf, {_cover(nodes, node)}"]
    leaves = list[int]()
    level = np.array([node])
    while len(level):
        lefts = nodes["left"][level]
        leaves += level[lefts < 0].tolist()
        level = np.concatenate([lefts[lefts >= 0], lefts[lefts >= 0] + 1])
    return [
        f"{number(values[leaves].min(), '+')} to {number(values[leaves].max(), '+')}",
        f"{len(leaves):,} leaves, {_cover(nodes, node)}",
    ]


def _cover(nodes: np.ndarray, node: int) -> str:
    return f"cover {100 * nodes['cover'][node] / (nodes['cover'][0] or 1):.3g}%"


def _box_style(nodes: np.ndarray, node: int, is_open: bool, values: np.ndarray) -> dict[str, Any]:
    if nodes["left"][node] >= 0:
        return {"facecolor": "#f3f5f7" if is_open else "white", "edgecolor": GREY, "ls": "-" if is_open else "--"}
    strength = values[node, np.abs(values[node]).argmax()] / (np.abs(values).max() or 1)
    colour = ORANGE if strength > 0 else BLUE
    return {"facecolor": 1 - (1 - np.array(to_rgba(colour))) * (0.06 + 0.4 * abs(strength)), "edgecolor": colour}


def _draw_box(ax: Axes, place: tuple[int, float], lines: list[str], size: float, style: dict[str, Any]) -> None:
    x, y = place
    ax.barh(y, BOX_WIDTH, BOX_HEIGHT, x, linewidth=0.8, **style)
    for index, line in enumerate(lines):
        is_note = index == len(lines) - 1
        middle = y + (index - (len(lines) - 1) / 2) * BOX_HEIGHT / 3.3
        points, colour = (0.85 * size, "#4b5563") if is_note else (size, INK)
        ax.text(x + BOX_WIDTH / 2, middle, line, ha="center", va="center", fontsize=points, color=colour, **plain(line))


def _draw_edge(ax: Axes, parent: tuple[int, float], child: tuple[int, float], words: list[str], size: float) -> None:
    x, y = parent
    end, row = child
    bend = x + BOX_WIDTH + 0.04
    ax.plot([x + BOX_WIDTH, bend, bend, end], [y, y, row, row], color=GREY, linewidth=0.9)
    for word, shift in zip(words, (-0.15, 0.17), strict=True):
        ax.text((bend + end) / 2, row + shift, word, ha="center", va="center", fontsize=0.85 * size, **plain())
