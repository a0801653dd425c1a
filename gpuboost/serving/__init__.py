"""Answers small requests, such as one record, in microseconds, and from the first moment of a process.

The batch kernels repay their set-up only over many rows, and need Numba. This package is a second route to the same
bits. `row_reader` turns a request into numbers, and `row_predictor` walks the trees of `layout` with them: at first in
NumPy, and by the compiled `kernel` once `background` has it ready. Between the two, `row_widener` appends any derived
features. Start with `row_predictor`.

Only `kernel` imports Numba, and nothing here imports SciPy, scikit-learn or a data frame library.
"""
