"""The multi-threaded Numba backend."""
