"""What the CPU kernels need and Numba lacks. Nothing here knows about trees.

`threads` runs compiled code in parallel, and `each` implements `Backend.each` with it. `memory` and `simd` are small
LLVM intrinsics for pointers, atomics and vectors.
"""
