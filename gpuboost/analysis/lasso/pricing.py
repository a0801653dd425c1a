"""Find the boxes that correlate most with the residuals: exactly up to two conditions, and beyond by local search.

`stems` describes the jobs, and `formulas.pricing` runs them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from gpuboost.analysis.lasso.cells import CellRule, Cells
from gpuboost.analysis.lasso.formulas.pricing import ADD_ROWS, CLEAR, JOB, SUM_LINES, fill_table, scan_line
from gpuboost.analysis.lasso.row_sets import to_fixed_point
from gpuboost.analysis.lasso.solver import Lasso, Offer
from gpuboost.analysis.lasso.stems import RuleStem, StemFamily, lines_of_rows, plan_jobs, stems_of
from gpuboost.utils.arrays import Array, on_gpu, to_host
from gpuboost.utils.grid import Grid

BATCH_CELLS = 1 << 21  # in the tables of one batch of jobs
BATCH_ROWS = 1 << 25  # in its stem families
MAX_TABLE_CELLS = 1 << 25
PEAK_WIDTH = 9  # of so many neighbouring thresholds only the best is offered
FULL_SCANS = 5  # every so many rounds, no pair is passed over
CLEARLY = 1.002  # a correlation this far above the limit shows that the fit has not converged
STEP_RULES = 48  # whose neighbours are searched at once


class Candidate(NamedTuple):
    """A stem, given as a line of a family or its complement, and the feature for the rule's last condition."""

    correlation: float
    family: StemFamily | RuleStem
    line: int
    is_outside: bool
    feature: int
    sums: np.ndarray  # of the stem's rows, in each of the feature's cells


class Pricing:
    """The pricing step for a `Lasso` on cells; see `Price`. Call it inside `backend.active()`.

    Attributes
    ----------
    is_exact : bool
        Whether every box of this depth is searched, so that the duality gap is certified.
    n_calls : int
        The number of pricing rounds so far.
    """

    def __init__(self, cells: Cells, depth: int, lasso: Lasso) -> None:
        self.cells = cells
        self.depth = depth
        self.lasso = lasso
        self.families, self.jobs = plan_jobs(cells, depth)
        self.sizes = (
            np.array([family.n_lines for family in self.families])[self.jobs[:, 0]] * cells.sizes[self.jobs[:, 1]]
        )
        if (largest := self.sizes.max(initial=0)) > MAX_TABLE_CELLS:
            raise ValueError(
                f"A pair of features has {largest:,} pairs of bins or categories; the limit is {MAX_TABLE_CELLS:,}. "
                "Lower max_bin, or use max_depth=1."
            )
        rough = np.array(
            [
                (self.families[family].feature, other)
                for family, other in self.jobs
                if not self.families[family].is_exact
            ]
        )
        self.is_exact = depth <= 2 and not len(rough)
        # The features that the jobs leave to local search.
        self._local = np.flatnonzero(cells.n_filled > 1) if depth > 2 else np.unique(rough)
        self.last_correlations = np.zeros(len(self.jobs))  # each job's largest, as a multiple of the limit
        self.n_calls = 0
        self.rng = np.random.default_rng(0)

    def __call__(self, residuals: Array, limit: float, n_wanted: int) -> Offer:
        """Offer up to `n_wanted` rules whose correlation with the residuals exceeds `limit`."""
        numbers, unit = to_fixed_point(residuals, self.cells.backend)
        candidates, largest = self._scan_pairs(numbers, limit / unit, n_wanted)
        if not self.is_exact:
            candidates += self._scan_neighbours(numbers, limit / unit, n_wanted)
        candidates = _strongest(candidates, n_wanted)
        rules = sorted(dict.fromkeys(map(self._complete, candidates)), key=len)  # of equal columns, the first enters
        largest = max([largest, *(candidate.correlation for candidate in candidates)]) * unit
        # A bound from too small a correlation would end the search as soon as deeper rules had beaten it.
        return Offer(rules, largest if self.is_exact or largest <= CLEARLY * limit else math.inf)

    def _scan_pairs(self, numbers: Array, limit: float, n_wanted: int) -> tuple[list[Candidate], float]:
        """Search the boxes of one or two conditions. Return the best candidates and the largest correlation.

        Jobs that found little last time are skipped while others clearly find more. The largest is then given as inf.
        """
        candidates: list[Candidate] = []
        largest = 0.0
        is_full = self.n_calls % FULL_SCANS == 0
        self.n_calls += 1
        order = np.argsort(-self.last_correlations, kind="stable")
        quota = 2 + 2 * n_wanted // max(int((self.last_correlations > 1).sum()), 1)
        for batch in self._batches(order, self.sizes[order]):
            if (
                not is_full
                and largest > CLEARLY * limit
                and self.last_correlations[batch[0]] < (1 + largest / limit) / 2
            ):
                return candidates, math.inf
            correlations, found = self._scan(self.families, self.jobs[batch], numbers, limit, quota, n_wanted)
            self.last_correlations[batch] = correlations / limit
            candidates = _strongest(candidates + found, n_wanted)
            largest = max(largest, correlations.max())
        return candidates, largest

    def _scan_neighbours(self, numbers: Array, limit: float, n_wanted: int) -> list[Candidate]:
        """Add or replace one condition in the rules held, until enough results clearly exceed the limit."""
        cells = self.cells
        features = self._local
        candidates: list[Candidate] = []
        seen: set[CellRule] = {()}
        order = self.rng.permutation(len(self.lasso.rules))
        for first in range(0, len(order), STEP_RULES):
            near = (stems_of(cells, self.lasso.rules[index], self.depth) for index in order[first : first + STEP_RULES])
            fresh = (stem for stem in dict.fromkeys(itertools.chain(*near)) if stem not in seen)
            stems = [RuleStem(stem) for stem in fresh if self.depth > 2 or stem[0][0] in features]
            seen.update(stem.stem for stem in stems)
            jobs = np.column_stack([np.arange(len(stems)).repeat(len(features)), np.tile(features, len(stems))])
            for batch in self._batches(jobs, 2 * cells.sizes[jobs[:, 1]]):
                candidates += self._scan(stems, batch, numbers, limit, 1, n_wanted)[1]
            if sum(candidate.correlation > CLEARLY * limit for candidate in candidates) >= n_wanted:
                break
        return candidates

    def _batches(self, items: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
        """Split jobs into batches whose tables, of `sizes` cells, and rows fit in the budgets."""
        loads = np.maximum(sizes / BATCH_CELLS, len(self.cells.weights) / BATCH_ROWS)
        yield from filter(len, np.split(items, np.flatnonzero(np.diff(loads.cumsum() // 1)) + 1))

    def _scan(
        self,
        families: Sequence[StemFamily | RuleStem],
        chosen_jobs: np.ndarray,
        numbers: Array,
        limit: float,
        quota: int,
        n_wanted: int,
    ) -> tuple[np.ndarray, list[Candidate]]:
        """Run some jobs, each a family's index and a feature, and return their largest correlations and the candidates.

        The candidates are the local maxima above the limit: at most `quota` for a job, and `n_wanted` in all.
        """
        used, index = np.unique(chosen_jobs[:, 0], return_inverse=True)
        families = [families[family] for family in used]
        jobs = _lay_out(self.cells, families, index, chosen_jobs[:, 1])
        job_of_line = np.arange(len(jobs)).repeat(jobs["n_lines"])
        tables, correlations = _run(self.cells, families, jobs, job_of_line, numbers)
        if isinstance(families[0], RuleStem):
            correlations[1] = 0  # neither a rule's complement
            correlations[0, 1::2] = 0  # nor the line of all rows extends that rule
            is_peak = correlations > limit
        else:
            is_peak = _peaks(correlations, job_of_line) & (correlations > limit)
        sides, lines = np.nonzero(is_peak)
        order = np.lexsort([-correlations[sides, lines], job_of_line[lines]])
        owners = job_of_line[lines[order]]
        order = order[np.arange(len(order)) - np.searchsorted(owners, owners) < quota]
        order = order[np.argsort(-correlations[sides[order], lines[order]], kind="stable")[:n_wanted]]
        sides = sides[order]
        lines = lines[order]
        chosen = jobs[job_of_line[lines]]
        places = lines - chosen["first_line"]
        inside, last = (_read_lines(self.cells, tables, chosen, line) for line in (places, chosen["n_lines"] - 1))
        sums = np.split(inside - last * sides.repeat(chosen["n_cells"]), chosen["n_cells"].cumsum())
        fields = (
            correlations[sides, lines],
            [families[family] for family in chosen["family"]],
            places,
            sides > 0,
            chosen["feature"],
        )
        return np.maximum.reduceat(correlations.max(axis=0), jobs["first_line"]), list(map(Candidate, *fields, sums))

    def _complete(self, candidate: Candidate) -> CellRule:
        """Return the candidate's stem, with the condition on its feature that gives its correlation."""
        sums = candidate.sums
        if self.cells.is_ordered[candidate.feature]:
            below = np.append(0, sums[1:].cumsum())
            options = np.array([below[-1] - below, below])
            missing, side, cut = np.unravel_index(np.abs([options, options + sums[0]]).argmax(), (2, *options.shape))
            passes = (np.arange(len(sums)) <= cut) == side
            passes[0] = missing
        else:
            passes = sums > 0 if sums.sum() >= 0 else sums < 0
        return self.cells.narrowed(
            candidate.family.rule(self.cells, candidate.line, candidate.is_outside), int(candidate.feature), passes
        )


def _strongest(candidates: list[Candidate], count: int) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.correlation)[:count]


def _lay_out(
    cells: Cells, families: Sequence[StemFamily | RuleStem], index: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Return a JOB record for each family in `index` and its feature, with their tables end to end."""
    jobs = np.zeros(len(index), JOB)
    jobs["family"] = index
    jobs["feature"] = features
    jobs["n_lines"], jobs["has_subsets"] = np.array([(family.n_lines, family.has_subsets) for family in families])[
        index
    ].T
    jobs["n_cells"] = cells.sizes[features]
    jobs["is_ordered"] = cells.is_ordered[features]
    jobs["start"][1:] = (jobs["n_lines"] * jobs["n_cells"]).cumsum()[:-1]
    jobs["first_line"][1:] = jobs["n_lines"].cumsum()[:-1]
    return jobs


def _run(
    cells: Cells, families: Sequence[StemFamily | RuleStem], jobs: np.ndarray, job_of_line: np.ndarray, numbers: Array
) -> tuple[Array, np.ndarray]:
    """Return the jobs' tables, on the device, and the best correlations: float64 of shape (2 sides, n_lines)."""
    backend = cells.backend
    n_rows = len(numbers)
    n_lines = len(job_of_line)
    size = int((jobs["n_lines"] * jobs["n_cells"]).sum())
    placed = backend.put(jobs.view(np.int64))
    rows = lines_of_rows(cells, families)
    tables = backend.xp.empty(size, np.int64)
    # The CPU finishes a table while it is in the cache. A GPU's threads wait for each other between launches.
    in_turn = {CLEAR: size // len(jobs), ADD_ROWS: n_rows, SUM_LINES: 8 * int(jobs["n_cells"].max())}
    for steps, team_steps in (in_turn if on_gpu(tables) else {sum(in_turn): n_rows}).items():
        grid = Grid(len(jobs), cost=n_rows + size // len(jobs), team_steps=team_steps)
        backend.each(fill_table, grid, steps, placed, rows, cells.index, n_rows, numbers, tables)
    correlations = backend.xp.empty((2, n_lines), np.int64)
    grid = Grid(2, n_lines, cost=size // n_lines)
    backend.each(scan_line, grid, backend.put(job_of_line), placed, tables, n_lines, correlations)
    return tables, to_host(correlations).astype(np.float64)


def _peaks(correlations: np.ndarray, job_of_line: np.ndarray) -> np.ndarray:
    """Return where a correlation rises to the largest among its neighbours in the same job."""
    places = np.arange(len(job_of_line)) + PEAK_WIDTH * (job_of_line + 1)
    spaced = np.zeros((2, places[-1] + 1))
    spaced[:, places] = correlations
    return (correlations == maximum_filter1d(spaced, PEAK_WIDTH)[:, places]) & (correlations > spaced[:, places - 1])


def _read_lines(cells: Cells, tables: Array, jobs: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Return one line of each job's table, end to end."""
    widths = jobs["n_cells"]
    shifts = jobs["start"] + lines * widths - (widths.cumsum() - widths)
    return to_host(tables[cells.backend.put(np.arange(widths.sum()) + shifts.repeat(widths))])
