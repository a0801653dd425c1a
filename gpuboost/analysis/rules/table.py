"""List a model's leaves as weighted rules: the public `Rule` and `Rules`."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.analysis.display import Displayed, Listing
from gpuboost.analysis.rules.boxes import Boxes, distinct_rows
from gpuboost.analysis.rules.conditions import MISSING_MARK, Condition, ConditionReader, join_conditions
from gpuboost.analysis.rules.paths import node_boxes
from gpuboost.model.model import Model
from gpuboost.trees.forest import Forest

SHOWN_RULES = 40
ENTRY = np.dtype([("box", "i8"), ("output", "i8"), ("weight", "f8"), ("share", "f8")])


@dataclass(frozen=True)
class Rule:
    """One term of a model: it adds `weight` to the margin of the rows that pass all of its conditions.

    Attributes
    ----------
    weight : float
        What it adds to the margin.
    conditions : tuple
        One for each feature, with the attributes ``feature``, ``low``, ``high``, ``categories`` and ``missing``. A
        number passes if ``low <= x < high``, where None is no bound, and a category if it is in ``categories``.
        ``missing`` tells whether missing values and unseen categories pass. Bounds on times are in microseconds.
    share : float
        The fraction of the training rows' cover that it holds; for squared error, of their weight.
    output : object
        The class, or else the index, of the output that it adds to.

    Examples
    --------
    >>> import gpuboost
    >>> data = gpuboost.Dataset([[0], [0], [0], [1]], [0, 0, 0, 4])
    >>> booster = gpuboost.train(data, n_estimators=1, learning_rate=1, reg_lambda=0, device="cpu")
    >>> rule = booster.rules()[0]
    >>> round(rule.weight, 3), rule.share, len(rule.conditions)
    (3.0, 0.25, 1)
    """

    weight: float
    conditions: tuple[Condition, ...]
    share: float
    output: Any

    @property
    def text(self) -> str:
        """The conditions as a str, joined by "and"."""
        return join_conditions(self.conditions)


@dataclass(frozen=True, repr=False, eq=False)
class Rules(Displayed, Sequence[Rule]):
    """A model as a sequence of `Rule`, with those that move the margin most first. `Booster.rules` returns it.

    A row's margin is `intercept` plus the weights of the rules that it passes. An index gives a `Rule`, and a slice
    gives `Rules`. Printing shows the first 40 as a table.

    Attributes
    ----------
    intercept : float, or array of shape (n_outputs,) for several outputs
        The margin of a row that passes no rule.
    outputs : tuple
        The class, or else the index, of each output.

    Examples
    --------
    >>> import gpuboost
    >>> data = gpuboost.Dataset([[0], [0], [0], [1]], [0, 0, 0, 4])
    >>> rules = gpuboost.train(data, n_estimators=1, learning_rate=1, reg_lambda=0, device="cpu").rules()
    >>> rules.intercept, [round(rule.weight, 3) for rule in rules]
    (1.0, [3.0, -1.0])
    """

    intercept: Any
    outputs: tuple[Any, ...]
    _entries: np.ndarray  # ENTRY; a model may have millions, so a `Rule` is made only when it is read
    _boxes: Boxes
    _reader: ConditionReader

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            return dataclasses.replace(self, _entries=self._entries[which])
        box, output, weight, share = self._entries[range(len(self))[which]].item()
        return Rule(weight, self._reader.read(self._boxes.members[box]), share, self.outputs[output])

    def to_dataframe(self) -> Any:
        """Return the rules as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each rule, with the columns rule (its text), weight, share and output.

        Examples
        --------
        >>> import gpuboost
        >>> booster = gpuboost.train(gpuboost.Dataset([[0], [1]], [0, 1]), n_estimators=1, device="cpu")
        >>> list(booster.rules().to_dataframe().columns)
        ['rule', 'weight', 'share', 'output']
        """
        import pandas as pd

        texts = pd.Series([rule.text for rule in self], dtype=object)  # pandas' own text type refuses lone surrogates
        outputs = pd.Series(self.outputs, dtype=object).to_numpy()[self._entries["output"]]
        numbers = {name: self._entries[name] for name in ("weight", "share")}
        return pd.DataFrame({"rule": texts, **numbers, "output": pd.Series(outputs, dtype=object)})

    def _parts(self) -> Sequence[str | Listing]:
        """Return a summary and a table of the first rules, for display."""
        first = 1 if len(self.outputs) == 1 else 0  # a single output needs no column
        shown = list(self[:SHOWN_RULES])
        rows = [
            [str(rule.output), rule.weight, round(rule.share, 4), join_conditions(rule.conditions, True)]
            for rule in shown
        ]
        intercepts = ", ".join(f"{value:.5g}" for value in np.atleast_1d(self.intercept))
        parts: list[str | Listing] = [
            f"{len(self):,} {'rule' if len(self) == 1 else 'rules'}. Intercept: {intercepts}."
        ]
        if rows:
            parts.append(Listing(["output", "weight", "share", "rule"][first:], [row[first:] for row in rows]))
        if any(condition.missing for rule in shown for condition in rule.conditions):
            parts.append(f"{MISSING_MARK} A missing value passes too.")
        if len(self) > SHOWN_RULES:
            parts.append(f"And {len(self) - SHOWN_RULES:,} more: take a slice, or call to_dataframe().")
        return parts


def rules(model: Model) -> Rules:
    """Merge the leaves that have the same box and output, and sort them by their effect's standard deviation."""
    forest = model.forest
    boxes, box_of_node = node_boxes(forest, model.categories)
    leaves, outputs, values = _nonzero_values(forest)
    roots = forest.offsets[forest.tree_of_node[leaves]]
    distinct, index = distinct_rows(np.column_stack([box_of_node[leaves], outputs]))
    weights, covers, root_covers = (
        np.bincount(index, terms, len(distinct))
        for terms in (values, forest.nodes["cover"][leaves], forest.nodes["cover"][roots])
    )
    fractions = np.clip(covers / np.where(root_covers > 0, root_covers, math.inf), 0, 1)
    entries = np.rec.fromarrays([*distinct.T, weights, fractions], dtype=ENTRY).view(ENTRY, np.ndarray)
    entries = entries[np.argsort(-np.abs(weights) * np.sqrt(fractions * (1 - fractions)), kind="stable")]
    constants = entries[entries["box"] == 0]
    intercept = forest.intercept + np.bincount(constants["output"], constants["weight"], forest.n_outputs)
    return Rules(
        float(intercept[0]) if len(intercept) == 1 else intercept,
        tuple(output_keys(model)),
        entries[(entries["box"] != 0) & (entries["weight"] != 0)],
        boxes,
        ConditionReader(boxes, model.schema),
    )


def _nonzero_values(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List what the leaves add, where that is not 0. Return each entry's node, output and value."""
    leaves = np.flatnonzero(forest.nodes["left"] < 0)
    if forest.leaf_vectors is not None:
        numbers, outputs = np.nonzero(forest.leaf_vectors)
        return leaves[numbers], outputs, forest.leaf_vectors[numbers, outputs]
    leaves = leaves[forest.nodes["value"][leaves] != 0]
    return leaves, forest.tree_of_node[leaves] % forest.n_outputs, forest.nodes["value"][leaves]


def output_keys(model: Model) -> list[Any]:
    """Return a multiclass model's classes, and otherwise the indices of the outputs."""
    n_outputs = model.forest.n_outputs
    is_per_class = model.classes is not None and len(model.classes) == n_outputs
    return model.classes.tolist() if model.classes is not None and is_per_class else list(range(n_outputs))
