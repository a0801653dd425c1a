"""XGBoost's plots: feature importances, and single trees."""

import io
import json
from typing import Any

from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._booster.dumps import FeatureMap
from gpuboost.xgboost._sklearn.base import XGBModel, as_booster


def plot_importance(
    booster: Booster | XGBModel | dict[str, float],
    ax: Any = None,
    *,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: FeatureMap = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw a bar for each feature's importance. It needs matplotlib.

    Parameters
    ----------
    booster : Booster, estimator or dict
        A fitted model, or the result of its `get_score`.
    ax : matplotlib axes, optional
        Where to draw. The default is a new figure.
    height : float, default 0.2
        The thickness of a bar.
    xlim, ylim : (float, float), optional
        The ranges of the axes.
    title, xlabel, ylabel : str or None
        The texts. None leaves one out.
    fmap : str or path, optional
        A feature map: a text file with a line of index, name and type for each feature.
    importance_type : str, default "weight"
        As in `Booster.get_score`.
    max_num_features : int, optional
        Show only this many of the most important features.
    grid : bool, default True
        Draw grid lines.
    show_values : bool, default True
        Write each value beside its bar.
    values_format : str, default "{v}"
        A format string for those values, which it knows as `v`.
    **kwargs
        Passed on to matplotlib's `barh`.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> booster = xgb.train({}, xgb.DMatrix(X, y), 3)
    >>> from matplotlib.figure import Figure
    >>> xgb.plot_importance(booster, Figure().subplots()).get_title()
    'Feature importance'
    """
    from matplotlib import pyplot

    scores = booster if isinstance(booster, dict) else as_booster(booster).get_score(fmap, importance_type)
    if not scores:
        raise ValueError("Booster.get_score() is empty: no tree has a split.")
    names = sorted(scores, key=scores.__getitem__)[-(max_num_features or 0) :]
    values = [scores[name] for name in names]
    ax = pyplot.subplots()[1] if ax is None else ax
    bars = ax.barh(range(len(names)), values, height=height, **kwargs)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    if show_values:
        ax.bar_label(bars, [values_format.format(v=value) for value in values], padding=2)
    texts = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(**{name: text for name, text in texts.items() if text is not None})
    ax.set(xlim=xlim or (0, 1.1 * values[-1]), ylim=ylim or (-1, len(names)))
    ax.grid(grid)
    return ax


def to_graphviz(
    booster: Booster | XGBModel,
    *,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, Any] | None = None,
    leaf_node_params: dict[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Return one tree as a Graphviz graph. It needs the package graphviz.

    Parameters
    ----------
    booster : Booster or estimator
        A fitted model.
    fmap : str or path, optional
        A feature map: a text file with a line of index, name and type for each feature.
    tree_idx : int, default 0
        Which tree to draw.
    num_trees : int, optional
        The older name of `tree_idx`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
        The direction from the root to the leaves.
    with_stats : bool, default False
        Also show gains and covers.
    yes_color, no_color : str, optional
        The colours of the edge that missing values take, and of the other.
    condition_node_params, leaf_node_params : dict, optional
        Graphviz attributes of the splits and of the leaves.
    **kwargs
        Graphviz attributes of the graph.

    Returns
    -------
    graphviz.Source

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> booster = xgb.train({}, xgb.DMatrix(X, y), 3)
    >>> xgb.to_graphviz(booster, tree_idx=1).source.startswith("digraph")
    True
    """
    import graphviz

    def given(**options: Any) -> dict[str, Any]:
        return {name: value for name, value in options.items() if value is not None}

    options = given(condition_node_params=condition_node_params, leaf_node_params=leaf_node_params)
    options |= {"edge": given(yes_color=yes_color, no_color=no_color), "graph_attrs": given(rankdir=rankdir, **kwargs)}
    trees = as_booster(booster).get_dump(fmap, with_stats, f"dot:{json.dumps(options)}")
    return graphviz.Source(trees[_tree_index(num_trees, tree_idx)])


def _tree_index(num_trees: int | None, tree_idx: int) -> int:
    if num_trees is not None and tree_idx not in (0, num_trees):
        raise ValueError("Both `num_trees` and `tree_idx` are used. Use `tree_idx` alone.")
    return tree_idx if num_trees is None else num_trees


def plot_tree(
    booster: Booster | XGBModel,
    *,
    fmap: FeatureMap = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Draw one tree on matplotlib axes. It needs the package graphviz, and Graphviz's program `dot`.

    Parameters
    ----------
    booster : Booster or estimator
        A fitted model.
    fmap : str or path, optional
        A feature map: a text file with a line of index, name and type for each feature.
    tree_idx : int, default 0
        Which tree to draw.
    num_trees : int, optional
        The older name of `tree_idx`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
        The direction from the root to the leaves.
    with_stats : bool, default False
        Also show gains and covers.
    ax : matplotlib axes, optional
        Where to draw. The default is a new figure.
    **kwargs
        The styles that `to_graphviz` takes.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> booster = xgb.train({}, xgb.DMatrix(X, y), 3)
    >>> ax = xgb.plot_tree(booster, rankdir="LR")  # doctest: +SKIP
    """
    from matplotlib import pyplot

    graph = to_graphviz(
        booster, fmap=fmap, num_trees=num_trees, rankdir=rankdir, with_stats=with_stats, tree_idx=tree_idx, **kwargs
    )
    picture = pyplot.imread(io.BytesIO(graph.pipe(format="png")))
    ax = pyplot.subplots()[1] if ax is None else ax
    ax.imshow(picture)
    ax.set_axis_off()
    return ax
