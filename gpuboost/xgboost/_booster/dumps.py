"""Prints trees in XGBoost's text, JSON and Graphviz notations. Nodes have the numbers that `apply` gives."""

import functools
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuboost.model.model import Model
from gpuboost.trees.forest import Forest
from gpuboost.xgboost_format.codes import assign_codes, read_listed
from gpuboost.xgboost_format.conventions import GAIN_FACTOR
from gpuboost.xgboost_format.thresholds import narrow, narrow_thresholds

FEATURE_TYPES = ("q", "float", "int", "i", "c")
MAX_SHOWN_VALUES = 3  # of a vector leaf, except in JSON
FeatureMap = str | os.PathLike[str]


class Node(NamedTuple):
    """One node, with its numbers already spelled as a dump shows them."""

    number: int
    left: int  # -1 in a leaf, whose condition is its value
    name: str
    kind: str
    condition: Any  # a number as text, the codes that go right, or None for an indicator
    yes: int
    no: int
    missing: int
    stats: dict[str, str]

    def describe(self) -> str:
        name = _quote(self.name)[1:-1]
        if self.kind == "c":
            return f"{name}:{{{','.join(map(str, self.condition))}}}"
        return name if self.condition is None else f"{name}<{self.condition}"

    def list_stats(self, separator: str) -> str:
        return "".join(f"{separator}{name}={value}" for name, value in self.stats.items())


def dump_trees(
    model: Model,
    dump_format: str = "text",
    with_stats: bool = False,
    fmap: FeatureMap = "",
    feature_types: Sequence[str] | None = None,
    categories: Any = None,
) -> list[str]:
    """Return a text for each tree. `dump_format` is text, json or dot, which may end in a colon and JSON options."""
    style, _, options = dump_format.partition(":")
    if style not in ("text", "json", "dot"):
        raise ValueError(f"dump_format must be 'text', 'json' or 'dot', not {dump_format!r}.")
    names, kinds = describe_features(model, fmap, feature_types)
    if style == "dot":  # which rounds no threshold
        kinds = [kind.replace("int", "q") for kind in kinds]
    trees = _list_nodes(model, names, kinds, with_stats, categories, is_abridged=style != "json")
    if style == "dot":
        return [_as_dot(nodes, json.loads(options or "{}")) for nodes in trees]
    return list(map(_as_text if style == "text" else _as_json, trees))


def write_dump(trees: list[str], target: Any, dump_format: str) -> None:
    """Join the texts of `dump_trees`, and write them to a path or an open file."""
    if dump_format == "json":
        text = "[\n" + ",\n".join(trees) + "\n]"
    else:
        text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
    if isinstance(target, str | os.PathLike):
        Path(target).expanduser().write_text(text, "utf-8")
    else:
        target.write(text)


def describe_features(model: Model, fmap: FeatureMap, types: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Return the features' names and types. A feature map's lines of index, name and type override them."""
    names = list(model.names)
    kinds = list(types or ["q"] * model.n_features)
    if os.fspath(fmap):
        lines = [line.split() for line in Path(fmap).expanduser().read_text("utf-8").splitlines() if line.strip()]
        for feature, fields in enumerate(lines[: model.n_features]):
            if len(fields) < 3 or fields[0] != str(feature) or fields[-1] not in FEATURE_TYPES:
                raise ValueError(f"Line {feature + 1} of fmap must hold {feature}, a name and one of {FEATURE_TYPES}.")
            names[feature] = " ".join(fields[1:-1])
            kinds[feature] = fields[-1]
    return names, kinds


def _list_nodes(
    model: Model, names: list[str], kinds: list[str], with_stats: bool, categories: Any, is_abridged: bool
) -> Iterator[list[Node]]:
    """Yield the nodes of each tree."""
    forest = model.forest
    codes, _ = assign_codes(model, read_listed(categories, model.names))

    def describe(index: int, fields: tuple[Any, ...], leaf_number: int) -> Node:
        feature, left, default_left, chosen, threshold, value, gain, cover = fields
        stats = {"gain": _spell(gain), "cover": _spell(cover)} if with_stats else {}
        if left < 0:
            stats.pop("gain", None)
            vectors = forest.leaf_vectors
            text = _spell(value) if vectors is None else _spell_vector(vectors[leaf_number], is_abridged)
            return Node(index, left, "", "", text, -1, -1, -1, stats)
        name = names[feature]
        kind = kinds[feature]
        missing = left + 1 - default_left
        if chosen >= 0:
            listed = np.sort(codes[feature][forest.sets[chosen].members(len(codes[feature]))]).tolist()
            return Node(index, left, name, "c", listed, left + 1, left, missing, stats)
        if kind == "i":  # yes is where a present value goes
            return Node(index, left, name, kind, None, left + default_left, missing, missing, stats)
        condition = str(math.ceil(threshold)) if kind == "int" else _spell(threshold)
        return Node(index, left, name, "q", condition, left, left + 1, missing, stats)

    nodes = round_nodes(forest)
    leaf_numbers = forest.leaf_numbers
    for start, stop in itertools.pairwise(forest.offsets):
        yield list(map(describe, itertools.count(), nodes[start:stop].tolist(), leaf_numbers[start:stop].tolist()))


def round_nodes(forest: Forest) -> np.ndarray:
    """Return a copy of the nodes with the numbers that XGBoost would hold."""
    nodes = forest.nodes.copy()
    nodes["threshold"] = narrow_thresholds(nodes["threshold"])
    nodes["gain"] = narrow(GAIN_FACTOR * nodes["gain"])
    nodes["value"] = narrow(nodes["value"])
    nodes["cover"] = narrow(forest.leaf_size * nodes["cover"])
    return nodes


@functools.lru_cache(1024)
def _quote(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _spell(number: float) -> str:
    return f"{number:.9g}"


def _spell_vector(values: np.ndarray, is_abridged: bool) -> str:
    texts = list(map(_spell, narrow(values).tolist()))
    if is_abridged and len(texts) > MAX_SHOWN_VALUES:
        texts[MAX_SHOWN_VALUES - 1 : -1] = ["..."]
    return f"[{', '.join(texts)}]"


def _depth_first(nodes: list[Node]) -> Iterator[tuple[Node, int]]:
    stack = [(0, 0)]
    while stack:
        index, depth = stack.pop()
        yield (node := nodes[index]), depth
        if node.left >= 0:
            stack += [(node.left + 1, depth + 1), (node.left, depth + 1)]


def _as_text(nodes: list[Node]) -> str:
    """Write one tree in XGBoost's text notation, with a line for each node."""
    lines = []
    for node, depth in _depth_first(nodes):
        if node.left < 0:
            body = f"leaf={node.condition}"
        else:
            body = f"[{node.describe()}] yes={node.yes},no={node.no}"
            body += "" if node.kind == "i" else f",missing={node.missing}"
        indent = "" if node.kind == "i" else "\t" * depth  # as XGBoost has it
        lines.append(f"{indent}{node.number}:{body}{node.list_stats(',')}\n")
    return "".join(lines)


def _as_json(nodes: list[Node]) -> str:
    """Write one tree as nested JSON, with XGBoost's white space."""
    parts = []
    walk = list(_depth_first(nodes))
    for (node, depth), (_, next_depth) in zip(walk, [*walk[1:], (None, 0)], strict=True):
        stats = "".join(f', "{name}": {value}' for name, value in node.stats.items())
        parts.append("  " * (depth + 1) + f'{{ "nodeid": {node.number}, ')
        if node.left < 0:
            parts.append(f'"leaf": {node.condition} {stats}{" " if stats else ""}}}')
            parts += ["\n" + "  " * level + "]}" for level in range(depth, next_depth, -1)]
            parts.append(", \n" if next_depth else "")
        else:
            links = f'"yes": {node.yes}, "no": {node.no}'
            if node.kind != "i":
                links = f'"split_condition": {node.condition}, {links}, "missing": {node.missing}'
            name = _quote(node.name)
            parts.append(f'"depth": {depth}, "split": {name}, {links} {stats}, "children": [\n')
    return "".join(parts)


def _as_dot(nodes: list[Node], options: Mapping[str, Any]) -> str:
    """Write a tree for Graphviz. The options are those that XGBoost's `to_graphviz` sends."""
    colors = {"yes_color": "#0000FF", "no_color": "#FF0000"} | options.get("edge", {})
    head = f"    graph [ rankdir={options.get('rankdir', 'TB')} ]\n"
    head += "".join(f'    graph [ {name}="{value}" ]\n' for name, value in options.get("graph_attrs", {}).items())
    blocks = []
    for node, _ in _depth_first(nodes):
        label = f"leaf={node.condition}" if node.left < 0 else node.describe()
        looks = options.get("leaf_node_params" if node.left < 0 else "condition_node_params", {})
        stats = node.list_stats("\n")
        extras = "".join(f'{name}="{value}" ' for name, value in looks.items())
        block = f'    {node.number} [ label="{label}{stats}" {extras}]\n'
        for child in (node.left, node.left + 1) if node.left >= 0 else ():
            answer = ("yes" if (child == node.left) != (node.kind == "c") else "no") + (
                ", missing" if child == node.missing else ""
            )
            color = colors["yes_color" if child == node.missing else "no_color"]
            block += f'    {node.number} -> {child} [label="{answer}" color="{color}"]\n'
        blocks.append(block)
    return "digraph {\n" + "\n".join([head, *blocks]) + "}"
