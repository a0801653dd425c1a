"""Converts times and wide integers to float64, and warns if that makes distinct values equal.

A time counts microseconds: since 1970 in UTC, since midnight, or of its duration. A number is *wide* if it is 2**53 or
more in size, where float64 no longer has every integer.
"""

import datetime as dt
import numbers
import re
import warnings
from decimal import Decimal
from typing import Any

import numpy as np

from gpuboost.data.input.times import DURATION, EPOCH, NUMBER, PLURALS, TIME, TIME_OF_DAY, kind_of
from gpuboost.utils.arrays import Array, to_host

QUANTITIES = (float, int, np.bool_, Decimal, dt.date, dt.time, dt.timedelta, np.datetime64, numbers.Real)
EXACT_INTEGERS = 2.0**53
SAMPLE_ROWS = 4096  # far more than a feature has bins, so merges that a sample lacks would share a bin anyway
HARMLESS_MERGES = 0.01  # as a fraction of the distinct values
MICROSECOND = np.timedelta64(1, "us")
UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)

ISO_EXAMPLES = {TIME: "2024-06-01T09:30:00Z", DURATION: "P1DT2H30M", TIME_OF_DAY: "09:30:00"}
NANOSECONDS = re.compile(r"[.,][0-9]{6}([0-9]{1,3})")  # the digits that Python's own parsers drop
# Years and months have no fixed length. Some libraries put a minus sign before the P, and others before a number.
_PART = r"(?:(-?[0-9]{1,20}(?:[.,][0-9]{1,20})?)%s)?"
ISO_DURATION = re.compile(rf"([-+]?)P(?!$){_PART % 'W'}{_PART % 'D'}(?:T(?!$){_PART % 'H'}{_PART % 'M'}{_PART % 'S'})?")
PART_SECONDS = 604_800, 86_400, 3_600, 60, 1


def read_times(times: np.ndarray, name: str) -> np.ndarray:
    """Convert datetime64 or timedelta64 of any unit to float64 microseconds, with NaN for NaT."""
    if times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in ("Y", "M"):  # these vary in length
        times = times.astype("M8[D]")
    unit, count = np.datetime_data(times.dtype)
    if unit in ("Y", "M", "generic"):
        raise ValueError(f"In X, {name} has type {times.dtype}, whose unit has no fixed length.")
    values = scale_ticks(times.astype(np.int64), np.timedelta64(count, unit), name)  # type: ignore[call-overload]
    values[np.isnat(times)] = np.nan
    return values


def scale_ticks(ticks: Array, tick: np.timedelta64, name: str) -> Array:
    """Convert int64 counts of `tick` to float64 microseconds.

    Whole microseconds are split off first, so that every unit rounds alike.
    """
    if tick >= MICROSECOND:
        return ticks.astype(np.float64) * float(tick / MICROSECOND)
    per_microsecond = int(MICROSECOND // tick)
    whole = ticks // per_microsecond
    values = whole + (ticks - whole * per_microsecond) / per_microsecond
    warn_of_merges(ticks, values, name)
    return values


def find_kind(found: list[Any], name: str) -> str:
    """Return the kind (number, time, ...) that all of these `QUANTITIES` have, or raise `ValueError` for a mix."""
    kinds = sorted(set(map(kind_of, set(map(type, found))))) or [NUMBER]
    if len(kinds) > 1:
        raise ValueError(f"In X, {name} mixes {' and '.join(map(PLURALS.__getitem__, kinds))}.")
    return kinds[0]


def read_quantities(found: list[Any], name: str) -> np.ndarray:
    """Convert Python objects of the types in `QUANTITIES` to a float64 array."""
    try:
        values = np.array([read_quantity(value, name) for value in found], np.float64) + 0.0
    except OverflowError as error:
        raise ValueError(f"In X, {name} holds a number too large for float64.") from error
    if has_wide_values(values):
        warn_of_merges(np.array(found, object), values, name)
    return values


def read_quantity(value: Any, name: str) -> Any:
    """Return a time or duration as microseconds, and a number as it is."""
    if isinstance(value, float | int):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return read_times(np.array([value]), name)[0]
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value)
    if isinstance(value, dt.datetime):
        value = _since_epoch(value)
    elif isinstance(value, dt.date):
        value = value - EPOCH.date()
    if isinstance(value, dt.timedelta):  # pandas' subclass also has nanoseconds
        return _whole_microseconds(value) + getattr(value, "nanoseconds", 0) / 1000
    return value


def _since_epoch(moment: dt.datetime) -> dt.timedelta:
    return moment - (EPOCH if moment.utcoffset() is None else UTC_EPOCH)


def _whole_microseconds(span: dt.timedelta) -> int:
    return (span.days * 86_400 + span.seconds) * 1_000_000 + span.microseconds


def parse_time(text: str, kind: str) -> float:
    """Convert ISO 8601 text to microseconds, as `read_quantity` would the time or duration that it spells.

    Other text raises `ValueError`.
    """
    if kind == DURATION:
        if (match := ISO_DURATION.fullmatch(text)) is None:
            raise ValueError(f"{text!r} is not a duration")
        sign, *parts = match.groups("0")
        seconds = sum(Decimal(part.replace(",", ".")) * unit for part, unit in zip(parts, PART_SECONDS, strict=True))
        whole, nanoseconds = divmod(int(seconds * (-(10**9) if sign == "-" else 10**9)), 1000)
        return whole + nanoseconds / 1000
    moment = (
        dt.datetime.fromisoformat(text) if kind == TIME else dt.datetime.combine(EPOCH, dt.time.fromisoformat(text))
    )
    match = NANOSECONDS.search(text)
    return _whole_microseconds(_since_epoch(moment)) + (int(match[1].ljust(3, "0")) / 1000 if match else 0.0)


def is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def has_wide_values(values: Array) -> bool:
    """Return whether a sample of the rows has a wide value."""
    return any_wide(_sample(values))


def any_wide(values: Array) -> bool:
    """Return whether any row has a wide value."""
    return bool(is_wide(values).any())


def is_wide(values: Array) -> Array:
    return (values >= EXACT_INTEGERS) | (values <= -EXACT_INTEGERS)


def warn_of_merges(given: Array, rounded: Array, name: str) -> None:
    """Warn if rounding has made more than a few distinct values equal.

    It is no error, since a batch to predict must not fail for holding two close values.
    """
    n_given, n_rounded = (len(set(to_host(_sample(values)).tolist())) for values in (given, rounded))
    if n_rounded < (1 - HARMLESS_MERGES) * n_given:
        warnings.warn(
            f"In X, {name} holds values that differ but are equal as float64, so no split can part them. "
            "Subtract an offset, or list IDs in categorical_features.",
            stacklevel=2,
        )


def _sample(values: Array) -> Array:
    return values[:: len(values) // SAMPLE_ROWS + 1]
