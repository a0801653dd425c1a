"""Scalar arithmetic that decides a model's bits, written once.

Numba compiles these functions for the CPU and `gpuboost.backends.cuda.translate` turns them into C++ for the GPU.
They use only operations that IEEE 754 defines exactly, so both give the same result.
"""
