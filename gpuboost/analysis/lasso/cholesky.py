"""Update a Cholesky factor as columns come and go. BLAS would give other bits on other machines and thread counts."""

import numpy as np

from gpuboost.utils.jit import entry, inlined


class Cholesky:
    """An upper triangle R such that R'R is a symmetric positive definite matrix."""

    def __init__(self) -> None:
        self.size = 0
        self._upper = np.zeros((0, 0))

    def append(self, lines: np.ndarray, min_pivots: np.ndarray) -> None:
        """Add the matrix's next rows, of shape (n_new, size + n_new). The array is overwritten."""
        old = self.size
        self.size = lines.shape[1]
        if self.size > len(self._upper):
            self._upper = np.pad(self._upper[:old, :old], (0, self.size * 5 // 4 + 8 - old))
        _append(self._upper, old, lines, min_pivots)

    def remove(self, place: int) -> None:
        """Delete one row and column of the matrix."""
        _remove(self._upper, self.size, place, np.empty(self.size))
        self.size -= 1

    def solve(self, target: np.ndarray) -> np.ndarray:
        """Return the x for which R'R x is `target`."""
        solution = target.copy()
        _solve(self._upper, solution)
        return solution


@inlined
def _subtract(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] -= factor * source[index]


@entry
def subtract_lines(target: np.ndarray, factors: np.ndarray, lines: np.ndarray) -> None:
    """Do `target -= factors @ lines`, in a fixed order."""
    for line in range(len(factors)):
        if factors[line] != 0:
            _subtract(target, factors[line], lines[line])


@entry
def _append(upper: np.ndarray, old: int, lines: np.ndarray, min_pivots: np.ndarray) -> None:
    """Continue the factorisation from `old` rows. Pivots are kept at `min_pivots` or above."""
    size = lines.shape[1]
    for row in range(size):
        if row >= old:
            upper[row, row] = np.sqrt(max(lines[row - old, row], min_pivots[row - old]))
        later = max(row + 1, old)
        for column in range(later, size):
            upper[row, column] = lines[column - old, row] / upper[row, row]
        for column in range(later, size):
            _subtract(lines[column - old, row + 1 : column + 1], upper[row, column], upper[row, row + 1 : column + 1])


@entry
def _remove(upper: np.ndarray, size: int, place: int, spare: np.ndarray) -> None:
    """Delete a column. Givens rotations fold its row into those below, which move up."""
    for row in range(place):
        for column in range(place + 1, size):
            upper[row, column - 1] = upper[row, column]
    for column in range(place + 1, size):
        spare[column] = upper[place, column]
    for row in range(place + 1, size):
        length = np.sqrt(upper[row, row] * upper[row, row] + spare[row] * spare[row])
        cosine, sine = upper[row, row] / length, spare[row] / length
        source, rest, target = upper[row, row:size], spare[row:size], upper[row - 1, row - 1 : size - 1]
        for index in range(len(source)):
            kept, other = source[index], rest[index]
            target[index], rest[index] = cosine * kept + sine * other, cosine * other - sine * kept


@entry
def _solve(upper: np.ndarray, values: np.ndarray) -> None:
    """Solve in place, by forward and then back substitution."""
    size = len(values)
    for row in range(size):
        values[row] /= upper[row, row]
        _subtract(values[row + 1 :], values[row], upper[row, row + 1 : size])
    for row in range(size - 1, -1, -1):
        values[row] = (values[row] - _dot(upper[row, row + 1 : size], values[row + 1 :])) / upper[row, row]


@inlined
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the dot product, in four sums so that an addition need not wait for the last."""
    first = second = third = fourth = 0.0
    for step in range(len(left) // 4):
        first += left[4 * step] * right[4 * step]
        second += left[4 * step + 1] * right[4 * step + 1]
        third += left[4 * step + 2] * right[4 * step + 2]
        fourth += left[4 * step + 3] * right[4 * step + 3]
    for index in range(len(left) // 4 * 4, len(left)):
        first += left[index] * right[index]
    return (first + second) + (third + fourth)
