"""The CPU backend, compiled with Numba and run on plain Python threads.

Start with `backend`, which implements the `Backend` protocol by calling the kernels in `binning`, `predict` and `shap`.
The other `predict_` modules serve the second, and `bin_search` serves both of the first two.
`grow` builds trees, `sparse` extends it to sparse columns, and `runtime` has the threads, pointers and vectors that all
of these use.
"""
