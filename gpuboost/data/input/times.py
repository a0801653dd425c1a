"""The kinds of quantity that a column can hold, and the conversion of microseconds back to times for display."""

import datetime as dt
import math
from typing import Any

import numpy as np

NUMBER, TIME, DURATION, TIME_OF_DAY = KINDS = "number", "time", "duration", "time of day"
PLURALS = dict(zip(KINDS, ("numbers", "times", "durations", "times of day"), strict=True))
EPOCH = dt.datetime(1970, 1, 1)


def kind_of(value_type: type) -> str:
    """Return which of `KINDS` a Python or NumPy type is."""
    if issubclass(value_type, dt.date | np.datetime64):
        return TIME
    if issubclass(value_type, dt.timedelta | np.timedelta64):
        return DURATION
    return TIME_OF_DAY if issubclass(value_type, dt.time) else NUMBER


def as_time(value: float, kind: str) -> Any:
    """Convert microseconds to Python's `datetime` in UTC, `timedelta` or `time`. What these cannot hold stays a number.

    A fraction rounds up, so a threshold splits whole microseconds as before.
    """
    if kind == NUMBER or not math.isfinite(value):
        return value
    try:
        span = dt.timedelta(microseconds=math.ceil(value))
        if kind == DURATION:
            return span
        return EPOCH + span if kind == TIME else (EPOCH + span).time()
    except OverflowError:
        return value


def time_text(time: Any) -> str:
    """Return `str(time)`, but with no " 00:00:00", and with a minus sign for a negative duration."""
    if isinstance(time, dt.timedelta) and time.days < 0:
        return f"-{-time}"
    return str(time).removesuffix(" 00:00:00")
