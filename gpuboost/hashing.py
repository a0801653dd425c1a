"""Counter-based random numbers: a draw depends on its coordinates, not on what was drawn before."""

import numpy as np
from numpy.typing import ArrayLike


def random_bits(*coordinates: ArrayLike) -> np.ndarray:
    """64 random bits for each broadcast tuple of non-negative integers, by SplitMix64's mixing function."""
    state = np.zeros(1, np.uint64)
    for coordinate in coordinates:
        state = (state ^ np.asarray(coordinate, np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state
