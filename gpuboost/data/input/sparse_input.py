"""Reads SciPy's and CuPy's sparse matrices of any format as checked CSR rows."""

import sys
from typing import Any

from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.input.quantities import is_wide, is_wide_integer
from gpuboost.data.input.schema import find_marked
from gpuboost.utils.arrays import as_numbers, device_of, float_type, to_host


def is_sparse(X: Any) -> bool:
    """Return whether X is a sparse matrix of SciPy or CuPy, without importing either."""
    # A module that another thread is importing has no `issparse` yet, and nobody holds one of its matrices.
    tests = [getattr(sys.modules.get(name), "issparse", None) for name in ("scipy.sparse", "cupyx.scipy.sparse")]
    return any(issparse(X) for issparse in tests if issparse is not None)


def read_sparse(X: Any, marked: Any = None) -> SparseMatrix:
    """Return X as CSR rows of floats, with sorted indices and no duplicates.

    They share X's memory if it has that form already. `marked` is a fit's checked `categorical_features`.
    """
    with device_of(getattr(X, "data", None)):
        if X.format in ("csr", "csc"):
            _check_structure(X)
        rows = X.tocsr()
        as_numbers(rows.data, "X")
        # A new object, since X's own note that it is canonical may be out of date.
        rows = type(rows)((rows.data, rows.indices, rows.indptr), shape=rows.shape)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        if marked and is_wide_integer(rows.dtype):
            _check_ids(rows, find_marked(marked, None, rows.shape[1]))
        return SparseMatrix.of(rows).moved(lambda array: array, float_type(rows.dtype))


def _check_ids(rows: Any, features: set[int]) -> None:
    """Raise `ValueError` if one of these categorical features holds integers that float64 would round."""
    if wide := features.intersection(to_host(rows.indices[is_wide(rows.data)]).tolist()):
        raise ValueError(
            f"In X, column {min(wide)} holds IDs beyond 2**53, which stay exact only in a dense array or a data frame. "
            "For a sparse matrix, number them from 0."
        )


def _check_structure(X: Any) -> None:
    """Raise `ValueError` if the index arrays of a CSR or CSC matrix are inconsistent.

    Neither library's constructor looks at the indices, and kernels would follow them out of bounds.
    """
    n_lines, width = X.shape if X.format == "csr" else X.shape[::-1]
    starts = X.indptr
    n_entries = min(len(X.indices), len(X.data))
    is_framed = len(starts) == n_lines + 1 and int(starts[0]) == 0 and int(starts[-1]) <= n_entries
    if not is_framed or bool((starts[1:] < starts[:-1]).any()):
        raise ValueError(f"X is a damaged sparse matrix: its indptr does not rise from 0 to its {n_entries} entries.")
    indices = X.indices[: int(starts[-1])]
    if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < width:
        raise ValueError(f"X is a damaged sparse matrix: it has indices outside its shape, {X.shape}.")
