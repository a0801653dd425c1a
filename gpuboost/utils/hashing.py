"""Counter-based random numbers: a draw depends on its coordinates, not on what was drawn before."""

import numpy as np

from gpuboost.utils.arrays import Array, on_gpu


def random_bits(*coordinates: Array) -> Array:
    """Return 64 random bits, as uint64, for each broadcast tuple of non-negative integers.

    Each coordinate is mixed in by SplitMix64's finaliser. The last coordinate may be on a GPU if the others are single
    numbers.
    """
    state: Array = np.zeros(1, np.uint64)
    for coordinate in coordinates:
        state = coordinate.astype(np.uint64) ^ state[0] if on_gpu(coordinate) else state ^ np.asarray(coordinate, "u8")
        state += np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state
