"""The scalar arithmetic that decides a model's bits, written once for both devices.

A *formula* is a plain Python function marked `@formula`. Numba compiles it for the CPU, and
`gpuboost.backends.cuda.translate`, which lists what it may use, turns it into C++ for the GPU. Formulas use only
operations that IEEE 754 defines exactly, so both give the same result. They see every array as a flat pointer, which is
why they take sizes as arguments and compute their own indices.

Start with `tree_rules`, which says what a split gains and what a leaf holds, then `fixed_point` and `growth`. `records`
describes the records that they take. Formulas that serve only one subject, such as ranking, lie beside it.
"""
