"""Reads CSV and LIBSVM text. An error names the line and its likely cause."""

import array
import bz2
import csv
import gzip
import io
import lzma
import math
import os
import re
from typing import IO, Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from gpuboost.xgboost.config import XGBoostError

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".lzma": lzma.open}
MISSING = frozenset(["", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "none", "\\n", "?"])  # in lower case
COMMENT = re.compile("(?<!:)#")  # after a colon it starts a value, such as #N/A
SEPARATORS = {";": ";", "\t": "%09", "|": "|", ",": ",", " ": "%20"}  # and how a URI spells each


def read_csv(path: str, options: dict[str, str]) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the features, and the label and weight columns. It removes the options that it knows from `options`."""
    delimiter = options.pop("delimiter", ",")
    if len(delimiter) != 1:
        raise XGBoostError(f"The delimiter must be one character, not {delimiter!r}. Write a tab as %09.")
    places = {name: int(options.pop(f"{name}_column", -1)) for name in ("label", "weight")}
    places = {name: place for name, place in places.items() if place >= 0}
    table, lines = _read_table(path, delimiter, keeps_empty_rows=not places)
    for name, place in places.items():
        if place >= table.shape[1]:
            raise XGBoostError(f"{name}_column is {place}, but the columns of {path} are 0 to {table.shape[1] - 1}.")
        if len(absent := np.flatnonzero(np.isnan(table[:, place]))):
            raise _fault(path, lines[absent[0]], f"the {name} is missing.")
    return np.delete(table, list(places.values()), axis=1), {name: table[:, place] for name, place in places.items()}


def read_libsvm(path: str, options: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    """Return the features, the labels and the queries. It removes the options that it knows from `options`."""
    zero_based = {"0": True, "1": False}.get(options.pop("indexing_mode", "0"), "auto")
    text = io.BytesIO()
    with _open(path) as file:
        text.writelines(_plain_libsvm_line(path, number, line) for number, line in enumerate(file, 1))
    text.seek(0)
    try:
        X, y, qid = load_svmlight_file(text, dtype=np.float32, zero_based=zero_based, query_id=True)
    except (ValueError, OverflowError) as error:
        read = text.getvalue()[: text.tell()].splitlines()  # the parser stops after the line at fault
        cause = "If the file is a table, use ?format=csv." if b":" not in read[-1] else ""
        problem = f"expected `label index:value ...` with each index once ({error}). {cause}"
        raise _fault(path, len(read), problem.rstrip()) from error
    return X, {"label": y, "qid": qid if len(qid) else None}


def _open(path: str) -> IO[str]:
    opener = OPENERS.get(os.path.splitext(path)[1], open)
    return opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="")


def _fault(path: str, line: int, problem: str) -> XGBoostError:
    return XGBoostError(f"{path}, line {line}: {problem}")


def _read_table(path: str, delimiter: str, keeps_empty_rows: bool) -> tuple[np.ndarray, list[int]]:
    """Return the float32 table, without the columns that only trailing delimiters make, and each row's line number."""
    values = array.array("f")
    lines = list[int]()
    n_fields = []
    n_filled = []
    with _open(path) as file:
        texts = (text if text.strip(" \r\n") else "" for text in file)  # spaces would pass for ""
        reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for fields in reader:
                filled = len(fields)
                while filled and not fields[filled - 1].strip():
                    filled -= 1
                # Delimiters alone are a row of missing values, and so is "". With no label it is no row.
                if filled or (keeps_empty_rows and (len(fields) > 1 or fields == [""])):
                    values.extend(_numbers(fields[:filled], delimiter, is_first=not lines))
                    lines.append(line)
                    n_fields.append(len(fields))
                    n_filled.append(filled)
                line = reader.line_num + 1
        except csv.Error as error:
            raise _fault(path, line, f"{error}. A quote may be left open.") from error
        except ValueError as error:
            raise _fault(path, line, str(error)) from None
    if not lines:
        raise XGBoostError(f"{path} has no rows.")
    widest = int(np.argmax(n_filled))
    shortest = int(np.argmin(n_fields))
    if n_fields[shortest] < n_filled[widest]:
        (first, n_first), (later, n_later) = sorted((lines[row], n_fields[row]) for row in (widest, shortest))
        problem = f"it has {n_later} fields, but line {first} has {n_first}."
        raise _fault(path, later, f"{problem} A line may be cut short, or a number may hold a {delimiter!r}.")
    table = np.full((len(lines), n_filled[widest]), np.nan, np.float32)
    table[np.arange(table.shape[1]) < np.array(n_filled)[:, None]] = values
    return table, lines


def _numbers(fields: list[str], delimiter: str, is_first: bool) -> list[float]:
    """Parse the fields of one line, with NaN for any spelling of a missing value."""
    numbers = []
    for field in fields:
        try:
            numbers.append(float(field.replace("_", "?")))  # Python alone reads 1_0 as 10
        except ValueError:
            if field.strip().lower() not in MISSING:
                cause = _likely_cause(field.strip(), len(fields), delimiter, is_first and all(map(math.isnan, numbers)))
                raise ValueError(f"field {len(numbers) + 1} is {field[:40]!r}, which is no number. {cause}") from None
            numbers.append(math.nan)
    return numbers


def _likely_cause(field: str, n_fields: int, delimiter: str, starts_the_file: bool) -> str:
    """Guess why a field is no number, and say what to do."""
    if "\0" in field:
        return "The file seems to be UTF-16 or binary. Save it as UTF-8."
    if starts_the_file and field.lstrip("#").lstrip()[:1].isalpha():
        return "If this line is a header or a title, remove it: the file must hold only numbers."
    if n_fields == 1 and " " in field and ":" in field:
        return "If the file is LIBSVM text, use ?format=libsvm."
    if n_fields > 1 and "," in field:
        return "Write numbers with a decimal point, and with no separator of thousands."
    for separator, spelling in SEPARATORS.items():
        if separator != delimiter and separator in field and (n_fields == 1 or separator != " "):
            return f"If the file's separator is {separator!r}, add &delimiter={spelling} to its path."
    return "Write it like -1234.5, or leave it empty if it is missing. For text or dates, pass a data frame."


def _plain_libsvm_line(path: str, number: int, line: str) -> bytes:
    """Rewrite a line as scikit-learn's parser needs it: with ascending indices, and `nan` for a missing value."""
    words = line.split()
    if words and words[0].lower() in MISSING:  # #N/A would pass for a comment
        raise _fault(path, number, "the label is missing.")
    words = COMMENT.split(line)[0].split()
    entries = sorted((word.partition(":") for word in words[1:]), key=lambda entry: _place(entry[0]))
    plain = (
        f"{index}{colon}{'nan' if value and value.lower() in MISSING else value}" for index, colon, value in entries
    )
    return f"{' '.join([*words[:1], *plain])}\n".encode()


def _place(index: str) -> int:
    """Return an entry's sort key, by which `qid` comes first."""
    return int(index) if index.isdecimal() else -1
