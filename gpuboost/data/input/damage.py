"""Tells text that is plainly damaged numbers, or dates, from codes such as postcodes.

As categories such values would lose their order, and each new value would count as missing.
"""

import itertools
import re

MIN_DAMAGED = 10  # distinct numbers; fewer serve as well as categories
MIN_CLEAN = 33  # the same where all are clean decimals, as versions and sizes may be, or dates
MAX_STRAYS, STRAY_FRACTION = 3, 0.01  # distinct words among the numbers
SHORTEST_CODE = 4  # digits, if all have as many
SHOWN = 5
AS_CODES = "If its values are codes, give it a category type or list it in categorical_features."

CLEAN = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]\d+)?\s*")
# Decimal commas, grouped thousands, currencies, percentages, limits and a typographic minus.
_DIGITS = r"(\d{1,3}([,.' \xa0\u202f]\d{3})+|\d+)([.,]\d+)?([eE][-+]\d+)?"
FORMATTED = re.compile(rf"\s*[-+\u2212<>]?[$€£¥]? ?-?{_DIGITS}[ \xa0]?[%$€£¥]?\s*")
BLANK = re.compile(r"\W*(|n\W?a|nan|n\W?d|null|none|nil|missing|unknown|inf|infinity|value|div/0|ref|num)\W*", re.I)
_YEAR, _DAY = r"(1[89]|2[01])\d\d", r"[0-3]?\d"
_MONTH = r"(0?[1-9]|1[0-2]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATES = (_YEAR, _MONTH, _DAY), (_DAY, _MONTH, _YEAR), (_MONTH, _DAY, _YEAR)
_DATE = "|".join([*map("[-/., ]{1,2}".join, _DATES), r"\d\d?/\d\d?/\d\d"])
DATE = re.compile(rf"\s*({_DATE})([T, ]+\d\d?:\d\d.*)?\s*", re.I)


def check_undamaged(labels: list[str], name: str) -> None:
    """`labels` are the distinct values of a text column."""
    max_strays = max(MAX_STRAYS, STRAY_FRACTION * len(labels))
    _check_numbers(labels, max_strays, name)
    _check_dates(labels, max_strays, name)


def _check_dates(labels: list[str], max_strays: float, name: str) -> None:
    others = list(itertools.islice(itertools.filterfalse(DATE.fullmatch, labels), int(max_strays) + 1))
    if len(others) <= max_strays and len(labels) - len(others) >= MIN_CLEAN:
        raise ValueError(
            f"In X, {name} holds dates as text, such as {next(filter(DATE.fullmatch, labels))!r}. Convert it to times, "
            f"with pandas.to_datetime or with the parse_dates of read_csv. {AS_CODES}"
        )


def _check_numbers(labels: list[str], max_strays: float, name: str) -> None:
    wholes = list(filter(str.isdecimal, labels))
    decimals, formatted, blanks, strays = (list[str]() for _ in range(4))
    for label in labels if len(wholes) < len(labels) else ():
        if not label.isdecimal():
            patterns = (CLEAN, decimals), (FORMATTED, formatted), (BLANK, blanks)
            next((found for pattern, found in patterns if pattern.fullmatch(label)), strays).append(label)
            if len(strays) > max_strays:
                return
    odd, numbers = strays + blanks + formatted, wholes + decimals + formatted
    if len(numbers) < (MIN_CLEAN if strays or not odd else MIN_DAMAGED) or _are_codes(numbers):
        return
    if odd or any("." in label for label in decimals):
        examples = ", ".join(map(repr, (odd or decimals)[:SHOWN]))
        found = f"but some are damaged, such as {examples}" if odd else f"as text, such as {examples}"
        raise ValueError(
            f"In X, {name} holds numbers, {found}. Convert it to numbers, with pandas.to_numeric or with the na_values "
            f"and decimal of read_csv. {AS_CODES}"
        )


def _are_codes(numbers: list[str]) -> bool:
    if any(label[:1] == "0" and label[:2].isdecimal() and len(label) > 1 for label in numbers):
        return True
    return len(set(map(len, numbers))) == 1 and len(numbers[0]) >= SHORTEST_CODE and all(map(str.isdecimal, numbers))
