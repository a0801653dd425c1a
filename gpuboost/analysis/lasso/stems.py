"""Views: the ways to choose all of a rule's conditions but the last, which `gpuboost.analysis.lasso.formulas.pricing` finds."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.lasso.cells import CellRule, Cells
from gpuboost.utils.arrays import Array

FEW_CATEGORIES = 11  # counting missing as one: every subset of so many is always tried
MAX_SUBSET_CELLS = 1 << 22  # of more, if the subsets times any feature's categories are no more than this
SEED_LINES = 32


class View(NamedTuple):
    """Sets of a feature's cells, one for each line. Their complements count too."""

    feature: int
    lines: np.ndarray  # int32: the line of each cell
    has_subsets: bool = False
    is_exact: bool = True  # with the feature's other views, it has every condition

    @property
    def n_lines(self) -> int:
        return 2 * int(self.lines.max()) if self.has_subsets else int(self.lines.max()) + 1

    def rule(self, cells: Cells, line: int, is_outside: bool) -> CellRule:
        passes = self.lines & line > 0 if self.has_subsets else self.lines <= line
        return cells.narrowed((), self.feature, passes != is_outside)


class Stem(NamedTuple):
    """One rule, on line 0, to which a condition may be added. Its complement is no box."""

    stem: CellRule
    n_lines: int = 2
    has_subsets: bool = False

    def rule(self, cells: Cells, line: int, is_outside: bool) -> CellRule:
        return self.stem


def lines_of_rows(cells: Cells, views: Sequence[Any]) -> Array:
    """Each row's line in some views or some stems: int32 (n_views, n_rows), on the device."""
    if isinstance(views[0], Stem):
        return (~cells.mark([view.stem for view in views])).astype(np.int32)
    return cells.backend.xp.stack([cells.backend.put(view.lines)[cells.index[view.feature]] for view in views])


def pair_views(cells: Cells, depth: int) -> tuple[list[View], np.ndarray]:
    """Views, and the pairs of a view's index and a feature that hold the boxes of one or two conditions."""
    features, constant = np.flatnonzero(cells.n_filled > 1).tolist(), len(cells.sizes) - 1
    own = {feature: _views_of(cells, feature) for feature in [*features, constant]}
    starts = dict(zip(own, itertools.accumulate(map(len, own.values()), initial=0), strict=False))
    costs = {f: (not views[0].is_exact, len(views) * views[0].n_lines / cells.sizes[f]) for f, views in own.items()}
    pairs = [(feature, constant) if cells.is_ordered[feature] else (constant, feature) for feature in features]
    if depth > 1:
        pairs += [(feature, feature) for feature in features if cells.is_ordered[feature]]
        pairs += itertools.combinations(sorted(features, key=costs.__getitem__), 2)
    jobs = [(starts[first] + place, second) for first, second in pairs for place in range(len(own[first]))]
    return [view for views in own.values() for view in views], np.array(jobs, np.int64).reshape(-1, 2)


def _views_of(cells: Cells, feature: int) -> list[View]:
    lines = np.arange(cells.sizes[feature], dtype=np.int32)
    if cells.is_ordered[feature]:  # missing values come first, and then last
        return [View(feature, lines), View(feature, np.roll(lines, 1))][: 1 + cells.has_missing[feature]]
    n_filled, widest = int(cells.n_filled[feature]), int(cells.sizes[~cells.is_ordered].max()) - 1
    if n_filled > FEW_CATEGORIES and widest << n_filled > MAX_SUBSET_CELLS:
        return [View(feature, lines % SEED_LINES, is_exact=False)]
    return [View(feature, 1 << (lines if cells.has_missing[feature] else np.maximum(lines - 1, 0)), True)]


def stems_of(cells: Cells, rule: CellRule, depth: int) -> list[CellRule]:
    """The rule without each of its conditions, and with all of them if there is room for one more."""
    sides, stems = cells.sides(rule), []
    for left_out in range(len(sides) + (len(sides) < depth)):
        stem: CellRule = ()
        for feature, passes in sides[:left_out] + sides[left_out + 1 :]:
            stem = cells.narrowed(stem, feature, passes)
        stems.append(stem)
    return stems
