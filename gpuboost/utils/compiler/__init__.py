"""A shorter way through Numba's compiler, for the package's own code. `gpuboost.utils.jit` is its only user.

Numba optimises each function and makes machine code for it, and does both again in every function above it in the call
graph. Here that happens once, and on other threads. The types and the arithmetic remain Numba's, and the code that
other libraries compile is not affected.

A *kernel* is a function that Python or a function pointer calls, and a *part* is one that a kernel calls. Read
`pipeline` first, and then its stages: `single_assignment`, `inference`, `lowering` with `target`, `linking` and
`machine_code`. `cache` keeps kernels on disk. These modules extend classes that are internal to Numba, which is why
pyproject.toml names its minor version.
"""
