"""Writes long JSON lists of numbers by array operations, with the same bytes as Python's `json` would.

Each number becomes a *cell* of fixed width, which is a comma, the number and zero bytes for padding. The padding is
then deleted.
"""

import functools
from collections.abc import Iterator

import numpy as np

BLOCK = 1 << 14  # values to format at once, so that the temporary arrays stay in the cache
FOUR_DIGITS = (ord("0") + np.indices((10,) * 4, np.uint8).reshape(4, -1).T.copy()).view(np.uint32).ravel()
SMALL_INTEGERS = np.array([b",%d" % value for value in range(-1, 4096)])

N_DIGITS = 17  # always bring a float64 back exactly
EXPONENTS = range(-24, 17)  # in base 10; rarer floats are left to `repr`
CELL_BYTES, FIRST_DIGIT = 32, 7  # a float's digits begin after room for ",-0.000"
DOUBT = 1e-6  # in units of the last digit; far more than the error of `_scale`


def encode_list(values: np.ndarray) -> Iterator[bytes]:
    """Yield the pieces of a JSON list of finite float64 numbers, or of integers from -1 up."""
    yield b"["
    for start in range(0, len(values), BLOCK):
        block = np.ascontiguousarray(values[start : start + BLOCK])
        cells = _format_floats(block) if block.dtype.kind == "f" else format_integers(block)
        yield cells.tobytes().translate(None, b"\0")[start == 0 :]
    yield b"]"


def format_integers(values: np.ndarray) -> np.ndarray:
    """Return the cells of integers from -1 up. The small ones are looked up, and each other one is formatted once."""
    least, largest = int(values.min()), int(values.max())
    table = SMALL_INTEGERS[: largest + 2]
    places = np.add(values, 1, dtype=np.intp)
    if largest + 2 > len(table):
        others = np.flatnonzero(places >= len(table))
        distinct, ranks = np.unique(values[others], return_inverse=True)
        places[others] = len(table) + ranks
        table = np.append(table, [b",%d" % value for value in distinct.tolist()])
    return table.astype(f"S{1 + max(len(str(least)), len(str(largest)))}").take(places)


def _format_floats(values: np.ndarray) -> np.ndarray:
    """Return the cells of finite float64 numbers, as `repr` writes them."""
    others = np.flatnonzero(values.view(np.int64))
    if len(others) == len(values):
        return _format_nonzero(values)
    cells = np.full(len(values), b",0.0", f"S{CELL_BYTES}")  # every leaf has this gain and threshold
    cells.put(others, _format_nonzero(values[others]))
    return cells


def _format_nonzero(values: np.ndarray) -> np.ndarray:
    digits, exponents, is_sure = _shortest_digits(np.abs(values))
    words = np.zeros((len(values) + 1, CELL_BYTES // 4), np.uint32)  # the first row is for `moved` to begin in
    lengths = np.zeros(len(values), np.int8)  # of the digits after the first, without trailing zeros
    for group in range(4, 0, -1):
        higher = digits // 10_000
        digits, four = higher, digits - 10_000 * higher
        words[1:, group + 1] = FOUR_DIGITS.take(four)
        np.maximum(lengths, _significant_lengths().take(four) + 4 * (group - 1), out=lengths)
    words[1:, 1] = FOUR_DIGITS.take(digits)
    text = words.view(np.uint8).ravel()
    keys = ((exponents - EXPONENTS.start) * N_DIGITS + lengths) * 2 + np.signbit(values)
    cells, before_point, after_point = (table.take(keys, axis=0).ravel() for table in _templates())
    unmoved, moved = text[CELL_BYTES:], text[CELL_BYTES - 1 : -1]
    cells |= (unmoved & before_point) | (moved & after_point)
    cells = cells.view(f"S{CELL_BYTES}")
    cells[~is_sure] = [b",%r" % value for value in values[~is_sure].tolist()]
    return cells


def _shortest_digits(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the shortest decimals that round to some floats, none of which is negative.

    Returns each one's 17 digits as an integer, its exponent in base 10, and whether these two can be trusted. The
    decimal is the nearest one of 15, 16 or 17 digits that is within half a step of the float. At most one of 15 digits
    can be, so any shorter one is that with its last zeros left out.
    """
    is_in_range = (sizes > 10.0**EXPONENTS.start) & (sizes < 10.0 ** (EXPONENTS.stop - 1))
    sizes = np.where(is_in_range, sizes, 1.0)
    exponents = np.floor(np.log10(sizes)).astype(np.intp).clip(EXPONENTS.start)
    whole, rest = _scale(sizes, exponents)
    hundreds = whole // 100 * 100
    rest += whole - hundreds
    power_of_two = (sizes.view(np.int64) >> 52 << 52).view(np.float64)
    half_step = power_of_two / sizes * whole * 2.0**-53
    ending = np.rint(rest)
    is_sure = is_in_range & (np.abs(rest - ending) < 0.5 - DOUBT)
    for unit in 10, 100:
        rounded = np.rint(rest * (1 / unit)) * unit
        distance = np.abs(rest - rounded)
        is_sure &= (np.abs(distance - half_step) > DOUBT) & (np.abs(distance - 5) > DOUBT)
        ending += (distance < half_step) * (rounded - ending)
    is_sure &= (sizes != power_of_two) | (distance < DOUBT)  # the step below a power of two is shorter
    digits = hundreds + ending.astype(np.int64)
    is_sure &= (whole >= 10 ** (N_DIGITS - 1)) & (digits >= 10 ** (N_DIGITS - 1)) & (digits < 10**N_DIGITS)
    return digits * is_sure, exponents, is_sure


def _scale(sizes: np.ndarray, exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `sizes * 10 ** (16 - exponents)` as an integer plus a small float, by Dekker's exact product."""
    power, power_rest = (table.take(exponents - EXPONENTS.start) for table in _powers())
    (high, low), (power_high, power_low) = _halves(sizes), _halves(power)
    product = sizes * power
    error = high * power_high - product + high * power_low + low * power_high + low * power_low
    return product.astype(np.int64), error + sizes * power_rest


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split floats into sums of two that have at most 26 bits each."""
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


@functools.cache
def _powers() -> tuple[np.ndarray, np.ndarray]:
    """Return `10 ** (16 - exponent)` for each of the `EXPONENTS`, as a sum of two floats."""
    powers = [10 ** (N_DIGITS - 1 - exponent) for exponent in EXPONENTS]
    return np.array(powers, float), np.array([power - int(float(power)) for power in powers], float)


@functools.cache
def _significant_lengths() -> np.ndarray:
    """Return for each group of four digits how many come before its trailing zeros, and far below 0 for "0000"."""
    lengths = 4 - sum(np.arange(10_000) % 10**count == 0 for count in (1, 2, 3))
    return np.where(np.arange(10_000), lengths, -N_DIGITS).astype(np.int8)


@functools.cache
def _templates() -> tuple[np.ndarray, ...]:
    """Return three tables of cells, by exponent, number of digits and sign.

    They are a float's fixed characters, a mask of its digits before any point among them, and a mask of those after it.
    """
    cells = []
    for exponent in EXPONENTS:
        for length in range(1, N_DIGITS + 1):
            if -4 <= exponent < 0:
                start, rest = "0." + "0" * (-1 - exponent), "<" * length
            elif 0 <= exponent < 16:
                start, rest = "", "<" * (exponent + 1) + "." + ">" * max(length - exponent - 1, 1)
            else:
                start, rest = "", ("<." + ">" * (length - 1)).rstrip(".") + f"e{exponent:+03}"
            cells += [(sign + start).ljust(FIRST_DIGIT, "\0") + rest for sign in (",", ",-")]
    text = np.array(cells, f"S{CELL_BYTES}").view(np.uint8).reshape(-1, CELL_BYTES)
    before, after = ((text == ord(mark)) * np.uint8(255) for mark in "<>")
    return text & ~(before | after), before, after
