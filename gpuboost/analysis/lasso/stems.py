"""List the stems of candidate rules. A stem is a rule without its last condition, which pricing chooses."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.lasso.cells import CellRule, Cells
from gpuboost.utils.arrays import Array

FEW_CATEGORIES = 11  # counting missing as one: every subset of so many is always tried
MAX_SUBSET_CELLS = 1 << 22  # of more, if the subsets times any feature's categories are no more than this
SEED_LINES = 32


class StemFamily(NamedTuple):
    """Stems of one condition on a feature, one for each line of a pricing table, and their complements.

    Line k stands for the cells whose `lines` entry is at most k, or with `has_subsets`, shares a bit with k.
    """

    feature: int
    lines: np.ndarray  # int32: the line of each cell
    has_subsets: bool = False
    is_exact: bool = True  # with the feature's other families, it has every condition

    @property
    def n_lines(self) -> int:
        return 2 * int(self.lines.max()) if self.has_subsets else int(self.lines.max()) + 1

    def rule(self, cells: Cells, line: int, is_outside: bool) -> CellRule:
        passes = (self.lines & line) > 0 if self.has_subsets else self.lines <= line
        return cells.narrowed((), self.feature, passes != is_outside)


class RuleStem(NamedTuple):
    """A family of one stem, on line 0, for local search. Its complement is no box."""

    stem: CellRule
    n_lines: int = 2
    has_subsets: bool = False

    def rule(self, cells: Cells, line: int, is_outside: bool) -> CellRule:
        return self.stem


def lines_of_rows(cells: Cells, families: Sequence[Any]) -> Array:
    """Return each row's line in some families of one kind: int32 of shape (n_families, n_rows), on the device."""
    if isinstance(families[0], RuleStem):
        return (~cells.mark([family.stem for family in families])).astype(np.int32)
    return cells.backend.xp.stack([cells.backend.put(family.lines)[cells.index[family.feature]] for family in families])


def plan_jobs(cells: Cells, depth: int) -> tuple[list[StemFamily], np.ndarray]:
    """Return stem families, and the jobs that cover the boxes of one or two conditions.

    A job is a family's index and the feature of the last condition: int64 of shape (n_jobs, 2).
    """
    features = np.flatnonzero(cells.n_filled > 1).tolist()
    constant = len(cells.sizes) - 1
    by_feature = {feature: _families_of(cells, feature) for feature in [*features, constant]}
    starts = dict(zip(by_feature, itertools.accumulate(map(len, by_feature.values()), initial=0), strict=False))
    costs = {
        f: (not families[0].is_exact, len(families) * families[0].n_lines / cells.sizes[f])
        for f, families in by_feature.items()
    }
    crossed = [(feature, constant) if cells.is_ordered[feature] else (constant, feature) for feature in features]
    if depth > 1:
        crossed += [(feature, feature) for feature in features if cells.is_ordered[feature]]
        crossed += itertools.combinations(sorted(features, key=costs.__getitem__), 2)
    jobs = [(starts[first] + place, second) for first, second in crossed for place in range(len(by_feature[first]))]
    return [family for families in by_feature.values() for family in families], np.array(jobs, np.int64).reshape(-1, 2)


def _families_of(cells: Cells, feature: int) -> list[StemFamily]:
    """Return the families that hold every condition on a feature, or only some seeds if it has many categories."""
    lines = np.arange(cells.sizes[feature], dtype=np.int32)
    if cells.is_ordered[feature]:  # missing values come first, and then last
        missing_first = StemFamily(feature, lines)
        if cells.has_missing[feature]:
            return [missing_first, StemFamily(feature, np.roll(lines, 1))]
        return [missing_first]
    n_filled = int(cells.n_filled[feature])
    widest = int(cells.sizes[~cells.is_ordered].max()) - 1
    if n_filled > FEW_CATEGORIES and (widest << n_filled) > MAX_SUBSET_CELLS:
        return [StemFamily(feature, lines % SEED_LINES, is_exact=False)]
    return [
        StemFamily(feature, 1 << (lines if cells.has_missing[feature] else np.maximum(lines - 1, 0)), has_subsets=True)
    ]


def stems_of(cells: Cells, rule: CellRule, depth: int) -> list[CellRule]:
    """Return the rule without each of its conditions in turn, and whole if there is room for one more."""
    sides = cells.sides(rule)
    stems = []
    for left_out in range(len(sides) + 1 if len(sides) < depth else len(sides)):
        stem: CellRule = ()
        for feature, passes in sides[:left_out] + sides[left_out + 1 :]:
            stem = cells.narrowed(stem, feature, passes)
        stems.append(stem)
    return stems
