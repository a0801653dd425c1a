"""Counter-based hashing, from which formulas take all their random numbers.

A draw is a hash of its coordinates (seed, round, tree, row and so on) and keeps no state. It is therefore the same on
every device and in any order of work. A change to any function here changes the models.
"""

import numpy as np

from gpuboost.utils.jit import formula

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 divided by the golden ratio


@formula
def scramble(bits: int) -> np.uint64:
    """Hash 64 bits by two rounds of xorshift and multiplication. No two inputs have the same hash."""
    mixed = np.uint64(bits)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * GOLDEN
    return (mixed ^ (mixed >> np.uint64(32))) * GOLDEN


@formula
def mix(key: int, coordinate: int) -> int:
    """Derive a new key of 63 bits from a key and one more coordinate."""
    bits = scramble(np.int64(scramble(key) >> np.uint64(1)) ^ coordinate)
    return int(np.int64((bits ^ (bits >> np.uint64(29))) >> np.uint64(1)))


@formula
def stir(index: int, bits: int, key: int) -> int:
    """Apply the permutation that `key` selects to a number of `bits` bits, at most 20.

    Each of three rounds multiplies by an odd number, adds and xorshifts. All three steps can be inverted.
    """
    mask = (1 << bits) - 1
    for turn in range(3):
        multiplier = ((key >> (7 * turn)) & mask) | 1
        increment = (key >> (7 * turn + 21)) & mask
        index = (index * multiplier + increment) & mask
        index = index ^ (index >> ((bits + 1) >> 1))
    return index


@formula
def shuffle(index: int, count: int, key: int) -> int:
    """Return where the random permutation of `range(count)` that `key` selects puts `index`.

    It uses cycle walking: `stir` is repeated until the result is in range. A random rotation then makes every place
    equally likely.
    """
    bits = int(np.float64(count).view(np.int64) >> 52) - 1022  # the bit length of `count`
    index = stir(index, bits, key)
    while index >= count:
        index = stir(index, bits, key)
    index += ((key >> 39) * count) >> 24  # the key's top 24 bits, as a fraction of `count`
    return index - count if index >= count else index
