"""The index space over which `Backend.each` runs a formula in parallel."""

import math
from typing import Self

TYPICAL_COST = 4
BLOCK_ROWS = 1024
THREAD_STEPS = 8  # of `Grid.team_steps`, that a GPU gives to each thread of a team


class Grid(int):
    """A count of indices that also has a shape and a cost. `Backend.each` takes it in place of a plain count.

    Attributes
    ----------
    shape : tuple of int
        With (n_lines, width) the formula gets two indices: the line, and the position in it. The CPU vectorises along a
        line, which a formula that divided one index into two would prevent.
    cost : int
        About the nanoseconds that a core spends on one index. It decides how many threads are worth starting.
    team_steps : int or None
        For a formula that uses `gpuboost.formulas.teams`, about the length of its longest `team_range`. From that a GPU
        decides how many threads work on each index together.
    """

    shape: tuple[int, ...]
    cost: int
    team_steps: int | None

    def __new__(cls, *shape: int, cost: int = TYPICAL_COST, team_steps: int | None = None) -> Self:
        grid = super().__new__(cls, math.prod(shape))
        grid.shape, grid.cost, grid.team_steps = shape, cost, team_steps
        return grid


def as_grid(count: int) -> Grid:
    return count if isinstance(count, Grid) else Grid(count)


def row_blocks(n_outputs: int, n_rows: int, cost: int) -> tuple[Grid, int]:
    """Return the grid of a formula whose teams take a block of rows through all outputs, and the rows in a block.

    `cost` is for one output of one row.
    """
    team_steps = BLOCK_ROWS * min(n_outputs, THREAD_STEPS)
    return Grid(math.ceil(n_rows / BLOCK_ROWS), cost=cost * n_outputs * BLOCK_ROWS, team_steps=team_steps), BLOCK_ROWS
