"""Finds the boxes whose residuals pull hardest: exactly up to two conditions, and beyond that by local search."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from gpuboost.analysis.lasso.cells import CellRule, Cells
from gpuboost.analysis.lasso.formulas.pricing import ADD_ROWS, CLEAR, JOB, SUM_LINES, fill_table, scan_line
from gpuboost.analysis.lasso.row_sets import whole_numbers
from gpuboost.analysis.lasso.solver import Lasso, Offer
from gpuboost.analysis.lasso.stems import Stem, View, lines_of_rows, pair_views, stems_of
from gpuboost.utils.arrays import Array, on_gpu, to_host
from gpuboost.utils.grid import Grid

BATCH_CELLS = 1 << 21  # in the tables of one batch of jobs
BATCH_ROWS = 1 << 25  # in its views
MAX_TABLE_CELLS = 1 << 25
PEAK_WIDTH = 9  # of so many neighbouring thresholds only the best is offered
FULL_SCANS = 5  # every so many rounds, no pair is passed over
CLEARLY = 1.002  # a pull this far above the limit shows that the fit has not converged
STEP_RULES = 48  # whose neighbours are searched at once


class Find(NamedTuple):
    pull: float
    view: View | Stem
    line: int
    is_outside: bool
    feature: int
    sums: np.ndarray  # of the view's rows, in each of the feature's cells


class Pricing:
    """A `Price` for a `Lasso` on the cells. Call it inside `backend.active()`."""

    def __init__(self, cells: Cells, depth: int, lasso: Lasso) -> None:
        self.cells, self.depth, self.lasso = cells, depth, lasso
        self.views, self.jobs = pair_views(cells, depth)
        self.sizes = np.array([view.n_lines for view in self.views])[self.jobs[:, 0]] * cells.sizes[self.jobs[:, 1]]
        if (largest := self.sizes.max(initial=0)) > MAX_TABLE_CELLS:
            raise ValueError(
                f"A pair of features has {largest:,} pairs of bins or categories; the limit is {MAX_TABLE_CELLS:,}. "
                "Lower max_bin, or use max_depth=1."
            )
        rough = np.array(
            [(self.views[view].feature, other) for view, other in self.jobs if not self.views[view].is_exact]
        )
        self.is_exact = depth <= 2 and not len(rough)
        self._local = (
            np.flatnonzero(cells.n_filled > 1) if depth > 2 else np.unique(rough)
        )  # what pairs leave unsearched
        self.last_pulls, self.n_calls, self.rng = np.zeros(len(self.jobs)), 0, np.random.default_rng(0)

    def __call__(self, residuals: Array, limit: float, welcome: int) -> Offer:
        numbers, unit = whole_numbers(residuals, self.cells.backend)
        finds, largest = self._scan_pairs(numbers, limit / unit, welcome)
        if not self.is_exact:
            finds += self._scan_neighbours(numbers, limit / unit, welcome)
        finds = sorted(finds, key=lambda find: -find.pull)[:welcome]
        rules = sorted(dict.fromkeys(map(self._complete, finds)), key=len)  # of equal columns, the first enters
        largest = max([largest, *(find.pull for find in finds)]) * unit
        # A bound from too small a pull would end the search as soon as deeper rules had beaten it.
        return Offer(rules, largest if self.is_exact or largest <= CLEARLY * limit else math.inf)

    def _scan_pairs(self, numbers: Array, limit: float, welcome: int) -> tuple[list[Find], float]:
        """Pairs that pulled little last time wait while others pull clearly. The largest pull is then not known."""
        finds, largest, is_full = list[Find](), 0.0, self.n_calls % FULL_SCANS == 0
        self.n_calls += 1
        order = np.argsort(-self.last_pulls, kind="stable")
        quota = 2 + 2 * welcome // max(int((self.last_pulls > 1).sum()), 1)
        for batch in self._batches(order, self.sizes[order]):
            if not is_full and largest > CLEARLY * limit and self.last_pulls[batch[0]] < (1 + largest / limit) / 2:
                return finds, math.inf
            pulls, found = self._scan(self.views, self.jobs[batch], numbers, limit, quota, welcome)
            self.last_pulls[batch] = pulls / limit
            finds, largest = sorted(finds + found, key=lambda find: -find.pull)[:welcome], max(largest, pulls.max())
        return finds, largest

    def _scan_neighbours(self, numbers: Array, limit: float, welcome: int) -> list[Find]:
        """Add or replace one condition in the rules held, until enough of the results pull clearly."""
        cells, finds, seen = self.cells, list[Find](), set[CellRule]([()])
        features, order = self._local, self.rng.permutation(len(self.lasso.rules))
        for first in range(0, len(order), STEP_RULES):
            near = (stems_of(cells, self.lasso.rules[index], self.depth) for index in order[first : first + STEP_RULES])
            fresh = (stem for stem in dict.fromkeys(itertools.chain(*near)) if stem not in seen)
            stems = [Stem(stem) for stem in fresh if self.depth > 2 or stem[0][0] in features]
            seen.update(stem.stem for stem in stems)
            jobs = np.column_stack([np.arange(len(stems)).repeat(len(features)), np.tile(features, len(stems))])
            for batch in self._batches(jobs, 2 * cells.sizes[jobs[:, 1]]):
                finds += self._scan(stems, batch, numbers, limit, 1, welcome)[1]
            if sum(find.pull > CLEARLY * limit for find in finds) >= welcome:
                break
        return finds

    def _batches(self, items: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
        loads = np.maximum(sizes / BATCH_CELLS, len(self.cells.weights) / BATCH_ROWS)
        yield from filter(len, np.split(items, np.flatnonzero(np.diff(loads.cumsum() // 1)) + 1))

    def _scan(
        self, views: Sequence[View | Stem], pairs: np.ndarray, numbers: Array, limit: float, quota: int, welcome: int
    ) -> tuple[np.ndarray, list[Find]]:
        """Each job's largest pull, and up to `quota` of its peaks above the limit."""
        used, index = np.unique(pairs[:, 0], return_inverse=True)
        views = [views[view] for view in used]
        jobs = _lay_out(self.cells, views, index, pairs[:, 1])
        job_of_line = np.arange(len(jobs)).repeat(jobs["n_lines"])
        tables, pulls = _run(self.cells, views, jobs, job_of_line, numbers)
        if isinstance(views[0], Stem):
            pulls[1] = pulls[0, 1::2] = 0
            is_peak = pulls > limit
        else:
            is_peak = _peaks(pulls, job_of_line) & (pulls > limit)
        sides, lines = np.nonzero(is_peak)
        order = np.lexsort([-pulls[sides, lines], job_of_line[lines]])
        owners = job_of_line[lines[order]]
        order = order[np.arange(len(order)) - np.searchsorted(owners, owners) < quota]
        order = order[np.argsort(-pulls[sides[order], lines[order]], kind="stable")[:welcome]]
        sides, lines = sides[order], lines[order]
        chosen = jobs[job_of_line[lines]]
        places = lines - chosen["first_line"]
        own, last = (_read_lines(self.cells, tables, chosen, at) for at in (places, chosen["n_lines"] - 1))
        sums = np.split(own - last * sides.repeat(chosen["n_cells"]), chosen["n_cells"].cumsum())
        fields = pulls[sides, lines], [views[view] for view in chosen["view"]], places, sides > 0, chosen["feature"]
        return np.maximum.reduceat(pulls.max(axis=0), jobs["first_line"]), list(map(Find, *fields, sums))

    def _complete(self, find: Find) -> CellRule:
        """The view's rule, with the condition on the feature that gives the pull."""
        sums = find.sums
        if self.cells.is_ordered[find.feature]:
            below = np.append(0, sums[1:].cumsum())
            options = np.array([below[-1] - below, below])
            missing, side, cut = np.unravel_index(np.abs([options, options + sums[0]]).argmax(), (2, *options.shape))
            passes = (np.arange(len(sums)) <= cut) == side
            passes[0] = missing
        else:
            passes = sums > 0 if sums.sum() >= 0 else sums < 0
        return self.cells.narrowed(find.view.rule(self.cells, find.line, find.is_outside), int(find.feature), passes)


def _lay_out(cells: Cells, views: Sequence[View | Stem], index: np.ndarray, features: np.ndarray) -> np.ndarray:
    jobs = np.zeros(len(index), JOB)
    jobs["view"], jobs["feature"] = index, features
    jobs["n_lines"], jobs["has_subsets"] = np.array([(view.n_lines, view.has_subsets) for view in views])[index].T
    jobs["n_cells"], jobs["is_ordered"] = cells.sizes[features], cells.is_ordered[features]
    jobs["start"][1:] = (jobs["n_lines"] * jobs["n_cells"]).cumsum()[:-1]
    jobs["first_line"][1:] = jobs["n_lines"].cumsum()[:-1]
    return jobs


def _run(
    cells: Cells, views: Sequence[View | Stem], jobs: np.ndarray, job_of_line: np.ndarray, numbers: Array
) -> tuple[Array, np.ndarray]:
    """The jobs' tables, on the device, and the pulls of each side and line."""
    backend, n_rows, n_lines = cells.backend, len(numbers), len(job_of_line)
    size, placed = int((jobs["n_lines"] * jobs["n_cells"]).sum()), backend.put(jobs.view(np.int64))
    rows, tables = lines_of_rows(cells, views), backend.xp.empty(size, np.int64)
    # The CPU finishes a table while it is in the cache. A GPU's threads wait for each other between launches.
    in_turn = {CLEAR: size // len(jobs), ADD_ROWS: n_rows, SUM_LINES: 8 * int(jobs["n_cells"].max())}
    for steps, team_steps in (in_turn if on_gpu(tables) else {sum(in_turn): n_rows}).items():
        grid = Grid(len(jobs), cost=n_rows + size // len(jobs), team_steps=team_steps)
        backend.each(fill_table, grid, steps, placed, rows, cells.index, n_rows, numbers, tables)
    pulls, grid = backend.xp.empty((2, n_lines), np.int64), Grid(2, n_lines, cost=size // n_lines)
    backend.each(scan_line, grid, backend.put(job_of_line), placed, tables, n_lines, pulls)
    return tables, to_host(pulls).astype(np.float64)


def _peaks(pulls: np.ndarray, job_of_line: np.ndarray) -> np.ndarray:
    """Where a pull rises to the largest of its neighbours in the job."""
    places = np.arange(len(job_of_line)) + PEAK_WIDTH * (job_of_line + 1)
    spaced = np.zeros((2, places[-1] + 1))
    spaced[:, places] = pulls
    return (pulls == maximum_filter1d(spaced, PEAK_WIDTH)[:, places]) & (pulls > spaced[:, places - 1])


def _read_lines(cells: Cells, tables: Array, jobs: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """One line of each job's table, end to end."""
    widths = jobs["n_cells"]
    shifts = jobs["start"] + lines * widths - (widths.cumsum() - widths)
    return to_host(tables[cells.backend.put(np.arange(widths.sum()) + shifts.repeat(widths))])
