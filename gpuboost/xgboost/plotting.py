"""XGBoost's plots."""

import io
import json
from typing import Any

from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._booster.dumps import FeatureMap
from gpuboost.xgboost._sklearn.base import XGBModel
from gpuboost.xgboost.interpret import as_booster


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
    """A bar for each feature of `get_score`, on matplotlib axes, which it returns. `kwargs` go to `barh`."""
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
    """One tree as a `graphviz.Source`. `num_trees` is the older name of `tree_idx`, and `kwargs` style the graph."""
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


def plot_tree(booster: Booster | XGBModel, *, ax: Any = None, **options: Any) -> Any:
    """The picture of `to_graphviz` on matplotlib axes, which it returns. It needs Graphviz's program `dot`."""
    from matplotlib import pyplot

    picture = pyplot.imread(io.BytesIO(to_graphviz(booster, **options).pipe(format="png")))
    ax = pyplot.subplots()[1] if ax is None else ax
    ax.imshow(picture)
    ax.set_axis_off()
    return ax
