"""What `Backend.each` takes besides a plain count."""

import math
from typing import Self

TYPICAL_COST = 4


class Grid(int):
    """A count of indices that knows its shape and its cost.

    With a shape of (n_lines, width) the formula gets two indices, the line and the place in it. The CPU vectorises
    along a line, which a formula that divided one index into two would prevent. `cost` is about the nanoseconds that
    a core spends on an index; it decides how many threads are worth starting.

    A formula that uses `gpuboost.formulas.teams` needs `team_steps`, about the length of its longest `team_range`.
    From that a GPU decides how many threads share each index.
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
