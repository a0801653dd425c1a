"""Derived features as a list of steps, which one formula follows for each row. Prediction widens dense rows with it.

It is a shortcut that gives the bits of the features' own `compute`, which makes several passes over the rows for each
step.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.derived.features import Arithmetic, CategoryCount, CategoryPair, NumericTerm, Projection, Term
from gpuboost.data.input.schema import Schema
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula

# The kinds of step. A term adds to a running total, and each of the others writes the next feature.
NUMERIC_TERM, CATEGORY_TERM, TOTAL, PAIR, ADD, SUBTRACT, MULTIPLY, DIVIDE = range(8)
OPERATIONS = {"+": ADD, "-": SUBTRACT, "*": MULTIPLY, "/": DIVIDE}
STEP_FIELDS = 4


class Program(NamedTuple):
    """The steps that compute a schema's derived features.

    A step's numbers are a numeric term's center, weight, low and high; a category term's values; an operation's factor;
    or for a pair, the lengths of three lists and then those: each source's part of the key by code, and the keys.
    """

    steps: Array  # int64 (n_steps * STEP_FIELDS,): each one's kind, its two sources, and where its numbers start
    numbers: Array  # float64

    @classmethod
    def of(cls, schema: Schema) -> "Program":
        steps: list[tuple[int, int, int, np.ndarray]] = []
        for feature in schema.derived:
            match feature:
                case Arithmetic():
                    steps.append(
                        (OPERATIONS[feature.operator], feature.left, feature.right, np.array([feature.factor]))
                    )
                case Projection() | CategoryCount():
                    steps += [*map(_term_step, feature.terms), (TOTAL, 0, 0, np.empty(0))]
                case CategoryPair():
                    left, right = feature.codes_in_keys(schema.categories)
                    lists = left * (right[-1] + 1), right, feature.keys
                    steps.append((PAIR, feature.left, feature.right, np.concatenate([list(map(len, lists)), *lists])))
        starts = np.cumsum([0, *(len(step[-1]) for step in steps)])
        fields = [(*step[:-1], start) for step, start in zip(steps, starts, strict=False)]
        return cls(np.array(fields, np.int64).ravel(), np.concatenate([step[-1] for step in steps], dtype=np.float64))

    def widen(self, block: Array, n_features: int, backend: Backend) -> Array:
        """Return float64 rows of all features, given C-ordered ones of the inputs. All is on the backend's device."""
        n_rows, n_inputs = block.shape
        n_steps = len(self.steps) // STEP_FIELDS
        wide = backend.xp.empty((n_rows, n_features), np.float64)
        grid = Grid(n_rows, cost=n_inputs + n_steps)
        backend.each(widen_row, grid, block, n_inputs, self.steps, n_steps, self.numbers, wide, n_features)
        return wide


def _term_step(term: Term) -> tuple[int, int, int, np.ndarray]:
    if isinstance(term, NumericTerm):
        return NUMERIC_TERM, term.feature, 0, np.array([term.center, term.weight, term.low, term.high])
    return CATEGORY_TERM, term.feature, 0, term.values


@formula
def find_pair(left: float, right: float, numbers: np.ndarray, start: int) -> float:
    """Return the code of a pair of codes, or NaN. The pair's numbers begin at `start`."""
    left_parts = start + 3
    right_parts = left_parts + int(numbers[start])
    keys = right_parts + int(numbers[start + 1])
    left_place = right_parts - 1 if np.isnan(left) else left_parts + int(left)
    right_place = keys - 1 if np.isnan(right) else right_parts + int(right)
    key = numbers[left_place] + numbers[right_place]
    place = keys
    size = int(numbers[start + 2])
    while size > 1:
        half = size >> 1
        place += half if numbers[place + half] <= key else 0
        size -= half
    return float(place - keys) if numbers[place] == key else np.nan


@formula
def derive_row(steps: np.ndarray, n_steps: int, numbers: np.ndarray, wide: np.ndarray, first: int, target: int) -> None:
    """Compute the derived features of the row that begins at `wide[first]`, and write them from `wide[target]` on."""
    total = 0.0
    for step in range(n_steps):
        kind = steps[STEP_FIELDS * step]
        left = wide[first + steps[STEP_FIELDS * step + 1]]
        start = steps[STEP_FIELDS * step + 3]
        if kind == NUMERIC_TERM:
            clipped = min(max(left, numbers[start + 2]), numbers[start + 3])
            total += 0.0 if np.isnan(left) else numbers[start + 1] * (clipped - numbers[start])
        elif kind == CATEGORY_TERM:
            total += 0.0 if np.isnan(left) else numbers[start + int(left)]
        else:
            right = wide[first + steps[STEP_FIELDS * step + 2]]
            result = total
            if kind == PAIR:
                result = find_pair(left, right, numbers, start)
            elif kind == ADD:
                result = left + numbers[start] * right
            elif kind == SUBTRACT:
                result = left - numbers[start] * right
            elif kind == MULTIPLY:
                result = left * (numbers[start] * right)
            elif kind == DIVIDE:
                result = left / (numbers[start] * right)
            wide[target] = result if abs(result) < np.inf else np.nan
            target += 1
            total = 0.0


@formula
def widen_row(
    row: int,
    values: np.ndarray,
    n_inputs: int,
    steps: np.ndarray,
    n_steps: int,
    numbers: np.ndarray,
    wide: np.ndarray,
    n_features: int,
) -> None:
    """Copy a row of `values`, of shape (n_rows, n_inputs), to `wide`, of shape (n_rows, n_features), and fill it up."""
    first = row * n_features
    for feature in range(n_inputs):
        wide[first + feature] = values[row * n_inputs + feature]
    derive_row(steps, n_steps, numbers, wide, first, first + n_inputs)
