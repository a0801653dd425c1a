"""Refuses a text column that plainly holds numbers or dates which failed to parse. Codes such as postcodes pass.

As categories such values would lose their order, and each new value would count as missing.
"""

import itertools
import re

MIN_DAMAGED = 10  # distinct numbers; fewer serve as well as categories
MIN_CLEAN = 33  # the same where all are clean decimals, as versions and sizes may be, or dates
MAX_STRAYS = 3  # distinct words among the numbers
STRAY_FRACTION = 0.01
SHORTEST_CODE = 4  # digits, if all have as many
SHOWN = 5
AS_CODES = "If its values are codes, give it a category type or list it in categorical_features."

CLEAN = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]\d+)?\s*")
# Decimal commas, grouped thousands, currencies, percentages, limits and a typographic minus.
_DIGITS = r"(\d{1,3}([,.' \xa0\u202f]\d{3})+|\d+)([.,]\d+)?([eE][-+]\d+)?"
FORMATTED = re.compile(rf"\s*[-+\u2212<>]?[$€£¥]? ?-?{_DIGITS}[ \xa0]?[%$€£¥]?\s*")
BLANK = re.compile(r"\W*(|n\W?a|nan|n\W?d|null|none|nil|missing|unknown|inf|infinity|value|div/0|ref|num)\W*", re.I)
_YEAR = r"(1[89]|2[01])\d\d"
_DAY = r"[0-3]?\d"
_MONTH = r"(0?[1-9]|1[0-2]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DATES = (_YEAR, _MONTH, _DAY), (_DAY, _MONTH, _YEAR), (_MONTH, _DAY, _YEAR)
_DATE = "|".join([*map("[-/., ]{1,2}".join, _DATES), r"\d\d?/\d\d?/\d\d"])
DATE = re.compile(rf"\s*({_DATE})([T, ]+\d\d?:\d\d.*)?\s*", re.I)


def check_undamaged(texts: list[str], name: str) -> None:
    """Raise `ValueError` if `texts`, the distinct values of a text column, look like numbers or dates."""
    max_strays = max(MAX_STRAYS, STRAY_FRACTION * len(texts))
    _check_numbers(texts, max_strays, name)
    _check_dates(texts, max_strays, name)


def _check_dates(texts: list[str], max_strays: float, name: str) -> None:
    others = list(itertools.islice(itertools.filterfalse(DATE.fullmatch, texts), int(max_strays) + 1))
    if len(others) <= max_strays and len(texts) - len(others) >= MIN_CLEAN:
        raise ValueError(
            f"In X, {name} holds dates as text, such as {next(filter(DATE.fullmatch, texts))!r}. Convert it to times, "
            f"with pandas.to_datetime or with the parse_dates of read_csv. {AS_CODES}"
        )


def _check_numbers(texts: list[str], max_strays: float, name: str) -> None:
    """Raise `ValueError` if there are many numbers, and at most `max_strays` words that are neither numbers nor blanks.

    Text that is all clean integers passes, since it may well be codes.
    """
    wholes = list(filter(str.isdecimal, texts))
    decimals, formatted, blanks, strays = (list[str]() for _ in range(4))
    for text in itertools.filterfalse(str.isdecimal, texts):
        if CLEAN.fullmatch(text):
            decimals.append(text)
        elif FORMATTED.fullmatch(text):
            formatted.append(text)
        elif BLANK.fullmatch(text):
            blanks.append(text)
        else:
            strays.append(text)
            if len(strays) > max_strays:
                return
    odd = strays + blanks + formatted
    numbers = wholes + decimals + formatted
    if len(numbers) < (MIN_CLEAN if strays or not odd else MIN_DAMAGED) or _are_codes(numbers):
        return
    if odd or any("." in text for text in decimals):
        examples = ", ".join(map(repr, (odd or decimals)[:SHOWN]))
        found = f"but some are damaged, such as {examples}" if odd else f"as text, such as {examples}"
        raise ValueError(
            f"In X, {name} holds numbers, {found}. Convert it to numbers, with pandas.to_numeric or with the na_values "
            f"and decimal of read_csv. {AS_CODES}"
        )


def _are_codes(numbers: list[str]) -> bool:
    """Return whether numerals look like identifiers: some have a leading zero, or all have as many digits."""
    if any(text[:1] == "0" and text[:2].isdecimal() and len(text) > 1 for text in numbers):
        return True
    return len(set(map(len, numbers))) == 1 and len(numbers[0]) >= SHORTEST_CODE and all(map(str.isdecimal, numbers))
