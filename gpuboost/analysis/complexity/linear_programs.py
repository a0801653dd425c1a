"""Compute a function's complexity exactly, as a linear program for the minimum L1 norm (basis pursuit)."""

import math

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from gpuboost.analysis.complexity.corners import NONE, Corners, Products, hash_cuts

MAX_BOXES = 200_000
MAX_TERMS = 700_000
MAX_WORK = 2e10  # simplex steps, times terms, times terms a box: some seconds. A clock would make results vary.
OUT_OF_STEPS = 1  # linprog's status at its iteration limit
LARGEST_BITS = 14  # HiGHS's tolerances are absolute, so a program's numbers are scaled to below 2 to this power


def shift_for(values: np.ndarray) -> int:
    """Return the exponent of the power of two that scales the values for the solver."""
    return LARGEST_BITS - math.frexp(np.abs(values).max())[1]


def min_weight_at_depth_2(corners: Corners) -> float:
    """Return the complexity at depth 2 of a function whose corners have one or two steps.

    A corner of two steps needs its four quadrants. On one feature, a box pays for a rise and a fall at once, so steps
    cost half their sizes plus half the size of their sum, and no interval needs a column.
    """
    assert corners.listed is not None
    n_cuts = len(corners.features)
    singles = corners.listed[corners.listed["order"] == 1]
    doubles = corners.listed[corners.listed["order"] == 2]
    hashes = hash_cuts(n_cuts)[:-1]
    by_hash = np.argsort(hashes)
    second_cuts = by_hash[np.searchsorted(hashes[by_hash], doubles["key"] - hashes[doubles["first_cut"]])]
    first, second = _one_hot(doubles["first_cut"], n_cuts), _one_hot(second_cuts, n_cuts)
    features, feature_of_cut = np.unique(corners.features, return_inverse=True)
    both, steps, sums = (sparse.eye_array(size) for size in (len(doubles), n_cuts, len(features)))
    blocks = [
        [both, -both, -both, both, None, None],
        [None, first, second, -first - second, steps, None],
        [None, None, None, None, _one_hot(feature_of_cut, len(features)), -sums],
    ]
    wanted = [doubles["coefficient"], np.bincount(singles["first_cut"], singles["coefficient"], n_cuts), 0 * features]
    prices = np.repeat([1, 0.5], [4 * len(doubles), n_cuts + len(features)])
    minimum = _min_weight(sparse.block_array(blocks), np.concatenate(wanted), prices)
    assert minimum is not None
    return minimum


def min_weight_of_all_boxes(corners: Corners, depth: int) -> float | None:
    """Return the complexity from a program over every box on the cuts, or None if that is too much work."""
    groups = np.split(np.arange(len(corners.features)), np.flatnonzero(np.diff(corners.features)) + 1)
    if corners.listed is None:
        return None
    boxes = _all_boxes(groups, depth)
    if boxes is None or boxes.n_terms.sum() > MAX_TERMS:
        return None
    keys, orders, signs, columns = boxes.expand(hash_cuts(len(corners.features)))
    is_step = orders > 0  # the constant is free
    distinct, rows = np.unique(keys[is_step], return_inverse=True)
    wanted = np.zeros(len(distinct))
    wanted[np.searchsorted(distinct, corners.listed["key"])] = corners.listed["coefficient"]
    matrix = sparse.csc_array((signs[is_step].astype(float), (rows, columns[is_step])))
    max_steps = int(min(MAX_WORK * matrix.shape[1] / matrix.nnz**2, 1e6))
    return _min_weight(matrix, wanted, np.ones(matrix.shape[1]), maxiter=max_steps, presolve=False)


def _all_boxes(groups: list[np.ndarray], depth: int) -> Products | None:
    """Return every box of at most `depth` conditions, or None if they are too many. A group is one feature's cuts."""
    boxes = np.zeros((2, 1, 0), np.int32)
    sizes = np.zeros(1, np.int64)
    for cuts in groups:
        n_new = 2 * len(cuts) * int((sizes < depth).sum()) + math.comb(len(cuts), 2) * int((sizes < depth - 1).sum())
        if len(sizes) + n_new > MAX_BOXES:
            return None
        none = np.full_like(cuts, NONE)
        factors = np.hstack(
            [[[NONE], [NONE]], [cuts, none], [none, cuts], cuts[np.array(np.triu_indices(len(cuts), 1))]]
        )
        added = (factors != NONE).sum(axis=0)
        open_rows = np.flatnonzero(sizes < depth)
        rows, chosen = np.nonzero(sizes[open_rows, None] + added[1:] <= depth)
        rows = np.append(np.arange(len(sizes)), open_rows[rows])
        chosen = np.append(np.zeros_like(sizes), chosen + 1)
        boxes = np.concatenate([boxes[:, rows], factors[:, chosen, None].astype(np.int32)], axis=2)
        sizes = sizes[rows] + added[chosen]
    return Products(*boxes)


def _one_hot(rows: np.ndarray, n_rows: int) -> sparse.csc_array:
    return sparse.csc_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (n_rows, len(rows)))


def _min_weight(matrix: sparse.sparray, wanted: np.ndarray, prices: np.ndarray, **options: int) -> float | None:
    """Minimise `prices @ abs(w)` subject to `matrix @ w == wanted`. Return None if `maxiter` steps are too few."""
    shift = shift_for(wanted)
    both_signs = sparse.hstack([matrix, -matrix])
    result = linprog(np.tile(prices, 2), A_eq=both_signs, b_eq=np.ldexp(wanted, shift), options=options)
    if result.status == OUT_OF_STEPS:
        return None
    if not result.success:
        raise RuntimeError(f"The linear program for the complexity failed: {result.message}")
    return math.ldexp(result.fun, -shift)
