"""Find the largest sums of residuals over boxes, from two-dimensional histograms of fixed-point residuals.

A job crosses a family of stems with a feature. The family puts each row on a line of the job's table, and the feature
puts it in a cell, with cell 0 for missing values. Prefix or subset sums over the lines then make each line stand for
one stem, and the last for all rows.
"""

import numpy as np

from gpuboost.formulas.teams import add_to, team_range
from gpuboost.utils.jit import formula

JOB = np.dtype(
    [
        ("family", "i8"),
        ("feature", "i8"),
        ("n_lines", "i8"),
        ("n_cells", "i8"),
        ("start", "i8"),  # of its table
        ("first_line", "i8"),  # among the lines of all jobs
        ("has_subsets", "i8"),  # line s sums the lines of s's bits; else it sums the lines up to itself
        ("is_ordered", "i8"),  # the feature is numeric
    ]
)
# Formulas read the jobs as plain integers.
FAMILY, FEATURE, N_LINES, N_CELLS, START, FIRST_LINE, HAS_SUBSETS, IS_ORDERED, N_FIELDS = range(9)
SPAN_ROWS = 32
CLEAR, ADD_ROWS, SUM_LINES = 1, 2, 4  # the steps of filling a table


@formula
def fill_table(
    index: int,
    steps: int,
    jobs: np.ndarray,
    families: np.ndarray,
    cells: np.ndarray,
    n_rows: int,
    numbers: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Fill one job's table, by those of the steps CLEAR, ADD_ROWS and SUM_LINES whose bits are in `steps`.

    A team of several threads can take only one step in a call.
    """
    job = index * N_FIELDS
    start = jobs[job + START]
    n_lines = jobs[job + N_LINES]
    width = jobs[job + N_CELLS]
    family = jobs[job + FAMILY] * n_rows
    feature = jobs[job + FEATURE] * n_rows
    for cell in team_range(n_lines * width if steps & CLEAR else 0):
        tables[start + cell] = 0
    for row in team_range(n_rows if steps & ADD_ROWS else 0):
        add_to(tables, start + int(families[family + row]) * width + int(cells[feature + row]), numbers[row])
    for line in range(1, n_lines if steps & SUM_LINES else 0):
        earlier = line - 1
        added = line
        if jobs[job + HAS_SUBSETS]:
            earlier = line & (line - 1)
            added = line - earlier
        if added == line:
            for cell in team_range(width):
                tables[start + line * width + cell] += tables[start + earlier * width + cell]
        else:
            for cell in team_range(width):
                tables[start + line * width + cell] = (
                    tables[start + added * width + cell] + tables[start + earlier * width + cell]
                )


@formula
def scan_line(
    side: int,
    line: int,
    job_of_line: np.ndarray,
    jobs: np.ndarray,
    tables: np.ndarray,
    n_all_lines: int,
    correlations: np.ndarray,
) -> None:
    """Write the largest |correlation| that one condition on the feature gives a line's stem.

    On side 1 it is for the stem's complement: `& -side` then keeps the sums of all rows, and otherwise gives 0.
    """
    job = job_of_line[line] * N_FIELDS
    width = jobs[job + N_CELLS]
    start = jobs[job + START] + (line - jobs[job + FIRST_LINE]) * width
    last = jobs[job + START] + (jobs[job + N_LINES] - 1) * width
    high = 0
    low = 0
    if jobs[job + IS_ORDERED]:
        total = 0
        for cell in range(1, width):
            total += tables[start + cell] - (tables[last + cell] & -side)
            high = max(high, total)
            low = min(low, total)
        above = total - low
        low = min(low, total - high)
        high = max(high, above)
    else:
        for cell in range(1, width):
            value = tables[start + cell] - (tables[last + cell] & -side)
            high += max(value, 0)
            low += min(value, 0)
    missing = tables[start] - (tables[last] & -side)
    correlations[side * n_all_lines + line] = max(high + max(missing, 0), 0 - low - min(missing, 0))


@formula
def narrow_rule(
    rule: int,
    span: int,
    features: np.ndarray,
    starts: np.ndarray,
    passes: np.ndarray,
    cells: np.ndarray,
    n_rows: int,
    inside: np.ndarray,
) -> None:
    """Apply one more condition of each rule to a span of the rows."""
    start = starts[rule]
    column = features[rule] * n_rows
    for row in range(span * SPAN_ROWS, min((span + 1) * SPAN_ROWS, n_rows)):
        inside[rule * n_rows + row] &= passes[start + int(cells[column + row])]
