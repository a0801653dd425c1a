"""Kernels on sets of rows, stored as bits in 64-bit words.

`bits` is int64 of shape (n_sets, n_words), and `line` picks a set. Sums are of integers, or in the order of the sets,
so they are the same on every device.
"""

import numpy as np

from gpuboost.formulas.teams import add_to, team_range
from gpuboost.utils.jit import formula

WORD = 64
PAIRS = np.uint64(0x5555555555555555)
NIBBLES = np.uint64(0x3333333333333333)
BYTES = np.uint64(0x0F0F0F0F0F0F0F0F)
EACH_BYTE = np.uint64(0x0101010101010101)


@formula
def count_bits(word: np.uint64) -> int:
    """Return the population count, in the form that compilers turn into one instruction."""
    twos = word - ((word >> np.uint64(1)) & PAIRS)
    fours = (twos & NIBBLES) + ((twos >> np.uint64(2)) & NIBBLES)
    return int(np.int64((((fours + (fours >> np.uint64(4))) & BYTES) * EACH_BYTE) >> np.uint64(56)))


@formula
def pack_word(
    line: int, word: int, inside: np.ndarray, n_rows: int, rows: np.ndarray, n_words: int, bits: np.ndarray
) -> None:
    """Pack one word of a set from the bools `inside`. Bit b stands for row `rows[b]`, or for none if that is -1."""
    packed = 0
    for bit in range(WORD):
        row = rows[word * WORD + bit]
        packed |= (int(inside[line * n_rows + max(row, 0)]) & int(row >= 0)) << bit
    bits[line * n_words + word] = packed


@formula
def weigh_overlap(
    line: int,
    other: int,
    bits: np.ndarray,
    n_words: int,
    word_weights: np.ndarray,
    first: int,
    n_lines: int,
    overlaps: np.ndarray,
) -> None:
    """Add the weight of the rows that set `line` shares with set `first + other` to `overlaps`."""
    total = 0
    for word in team_range(n_words):
        shared = np.uint64(bits[line * n_words + word] & bits[(first + other) * n_words + word])
        total += count_bits(shared) * int(word_weights[word])
    add_to(overlaps, other * n_lines + line, total)


@formula
def sum_members(line: int, bits: np.ndarray, n_words: int, numbers: np.ndarray, sums: np.ndarray) -> None:
    """Add the `numbers` of a set's rows to `sums[line]`."""
    total = 0
    for word in team_range(n_words):
        members = bits[line * n_words + word]
        if members != 0:
            for bit in range(WORD):
                total += numbers[word * WORD + bit] & -((members >> bit) & 1)  # a mask of all ones or none
    add_to(sums, line, total)


@formula
def add_to_members(
    word: int, bits: np.ndarray, n_words: int, values: np.ndarray, n_lines: int, totals: np.ndarray
) -> None:
    """Add each set's value to the `totals` of its rows in one word."""
    for line in range(n_lines):
        members = bits[line * n_words + word]
        value = values[line]
        if members != 0 and value != 0.0:
            for bit in team_range(WORD):
                totals[word * WORD + bit] += value if (members >> bit) & 1 else 0.0


@formula
def sum_by_leaf(
    tree: int,
    shard: int,
    leaves: np.ndarray,
    n_rows: int,
    n_shards: int,
    numbers: np.ndarray,
    starts: np.ndarray,
    n_leaves: int,
    sums: np.ndarray,
) -> None:
    """Add one shard of the rows' `numbers` to their leaves of one tree, in `sums` of shape (n_shards, n_leaves)."""
    first = shard * n_leaves + starts[tree]
    for row in team_range(n_rows * shard // n_shards, n_rows * (shard + 1) // n_shards):
        add_to(sums, first + int(leaves[tree * n_rows + row]), numbers[row])
