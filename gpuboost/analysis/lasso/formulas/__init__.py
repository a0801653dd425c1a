"""The kernels of the lasso, written once for both backends: `bitsets` for sets of rows, `pricing` for new rules."""
