"""Collective operations among the workers of a fit, and the record of which worker holds which rows.

`row_layout.RowLayout` is what the rest of gpuboost uses, so start there. In one process its methods do next to nothing,
which lets one code path serve a process and a cluster. `communicator.Communicator` is the transport below it, which
`gpuboost.dask` implements.

The rule for collective calls: every worker must make the same ones, in the same order, even a worker that has no rows.
So never make one under a condition that depends on a worker's own rows. The fit would hang, or mix up two calls' data.
Where a branch depends on the data, agree on it first, as with `global_any`.

The name of a collective call starts with `all` or `global_`. Any other function that makes one says "Collective." in
its docstring.
"""
