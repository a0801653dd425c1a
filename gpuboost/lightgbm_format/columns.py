"""The names and the categories of a LightGBM model's features.

LightGBM sees only numbers. Its Python package replaces each pandas category column by its codes, and appends the lists
of categories to the file without saying which column each belongs to. That is read from the training frame if the user
gives it, and is otherwise inferred from the range of values that the file states for each feature.
"""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.data.input.categories import sort_listed, spells_numbers
from gpuboost.data.input.frames import as_frame
from gpuboost.data.input.names import Names, plain_name, spell
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.series import declared_categories
from gpuboost.data.input.tables import MAX_FEATURES
from gpuboost.data.input.traits import Trait
from gpuboost.lightgbm_format.text import Document
from gpuboost.model.fields import require

MAX_CODE = 2**31 - 1


class Columns(NamedTuple):
    """The schema of an imported model, and how its categories map to LightGBM's codes."""

    schema: Schema
    codes: dict[int, np.ndarray]  # by categorical feature, LightGBM's code for each of the schema's categories


class _Range(NamedTuple):
    """What the file says about the values of a feature in training."""

    is_categorical: bool
    codes: np.ndarray  # of a categorical feature, those that it met
    highest_code: float  # -1 for a constant feature, and infinite if the values cannot be codes


def read_columns(document: Document, split_codes: dict[int, np.ndarray], frame: Any) -> Columns:
    """Build the schema. `split_codes` has, for each feature with splits on categories, the codes that those list."""
    header = document.header
    lists = document.category_lists
    stored_names = header["feature_names"].split(" ")
    infos = header["feature_infos"].split(" ")
    n_features = int(header["max_feature_idx"]) + 1
    require(0 < n_features <= MAX_FEATURES, "max_feature_idx is out of range")
    require(len(stored_names) == len(infos) == n_features, "feature_names or feature_infos has the wrong length")
    declared = {*document.parameters.get("categorical_feature", "").split(","), *map(str, split_codes)}
    ranges = [_read_range(info, str(feature) in declared) for feature, info in enumerate(infos)]
    if frame is None:
        names = _read_names(stored_names)
        listed = _place_lists(lists or [], ranges, stored_names)
    else:
        names, listed = _read_frame(frame, stored_names, lists)

    categories: list[np.ndarray | None] = [None] * n_features
    codes = {}
    traits = {}
    guessed_lengths = [len(own) for own in listed.values() if frame is None and spells_numbers(np.array(own, object))]
    for feature, (is_categorical, met, highest_code) in enumerate(ranges):
        used = np.union1d(met, split_codes.get(feature, met))
        if feature in listed:
            name = repr(stored_names[feature])
            require((used < len(listed[feature])).all(), f"it uses more categories of {name} than are listed")
            known, codes[feature] = sort_listed(listed[feature], name)
            categories[feature] = known
            if not is_categorical:  # LightGBM splits an ordered category by thresholds on its codes
                traits[feature] = Trait(order=tuple(known[np.argsort(codes[feature])].tolist()))
        elif is_categorical:
            categories[feature] = used.astype(np.float64)
            codes[feature] = used
            if len(used):
                traits[feature] = Trait(takes_codes=True)
        elif highest_code < max(guessed_lengths, default=-1):
            # A list of numbers might belong here after all. A category column here shows that, so it is refused.
            traits[feature] = Trait(takes_codes=True)
    return Columns(Schema(names, categories, traits), codes)


def _read_range(info: str, is_declared: bool) -> _Range:
    """Parse an entry of feature_infos: "none", "[lowest:highest]", or a categorical feature's codes, "-1:2:0:1"."""
    no_codes = np.empty(0, np.int64)
    if info == "none":
        return _Range(is_declared, no_codes, -1)
    if info.startswith("["):
        lowest, highest = map(float, info.strip("[]").split(":"))
        could_be_codes = lowest >= 0 and lowest.is_integer() and highest.is_integer()
        return _Range(is_declared, no_codes, highest if could_be_codes else np.inf)
    codes = np.array(info.split(":"), np.int64)
    require((codes <= MAX_CODE).all(), "a category is out of range")
    return _Range(True, codes[codes >= 0], int(codes.max()))


def _read_names(stored: list[str]) -> Names | None:
    """Return the names, or what stands for none: LightGBM makes names up for an array, and spells pandas' numbers."""
    if stored == [f"Column_{feature}" for feature in range(len(stored))]:
        return None
    return list(range(len(stored))) if stored == list(map(str, range(len(stored)))) else list(stored)


def _read_frame(frame: Any, stored: list[str], lists: list[list[Any]] | None) -> tuple[Names, dict[int, list[Any]]]:
    """Return the training frame's names, and the list of categories for each of its category columns."""
    table = as_frame(frame)
    if table is None:
        raise ValueError(f"frame must be the data frame that it was trained on, not {type(frame).__name__}")
    names = list(map(plain_name, table.columns))
    require(len(names) == len(stored), f"it has {len(stored)} features, but frame has {len(names)} columns")
    for name, stored_name in zip(names, stored, strict=True) if _read_names(stored) else ():
        require(spell(name).replace(" ", "_") == stored_name, f"it has {stored_name!r} where frame has {name!r}")
    columns = {
        feature: column
        for feature, column in enumerate(map(table.get_column, table.columns))
        if column.dtype in (nw.Categorical, nw.Enum)
    }
    if not lists:
        lists = list(map(declared_categories, columns.values()))
    require(len(lists) == len(columns), f"it had {len(lists)} category columns, but frame has {len(columns)}")
    return names, dict(zip(columns, lists, strict=True))


def _place_lists(lists: list[list[Any]], ranges: list[_Range], names: list[str]) -> dict[int, list[Any]]:
    """Infer the feature of each list of categories, or refuse if that is in doubt.

    The lists are in the order of the features, and a feature's codes must lie within its list. The best guess gives
    lists to categorical features, and then to features with just as many codes as the list has categories.

    A wrong guess about text makes `predict` refuse the rows, but one about numbers would misread them. So a list of
    numbers must have no other place, unless each categorical feature got one list and nothing fits more exactly.
    """
    if not lists:
        return {}
    is_categorical = np.array([values.is_categorical for values in ranges])
    n_codes = np.array([values.highest_code + 1 for values in ranges])
    sizes = np.array([[len(categories)] for categories in lists])
    fits = n_codes <= sizes
    is_exact = n_codes == sizes
    scores = np.where(fits, (len(lists) + 1) * is_categorical + is_exact, -np.inf)
    guess = _align(scores)

    is_one_each = guess == np.flatnonzero(is_categorical).tolist()
    strict_scores = np.where(fits, is_categorical + 2 * is_exact if is_one_each else 0, -np.inf)
    for index, categories in enumerate(lists):
        if not spells_numbers(np.array(categories, object)):
            strict_scores[index, np.arange(len(ranges)) != guess[index]] = -np.inf
    for rival in (_align_from_right(scores), _align(strict_scores), _align_from_right(strict_scores)):
        for categories, feature, other in zip(lists, guess, rival, strict=True):
            require(
                feature == other,
                f"it does not say whether the categories {categories[:3]} belong to {names[feature]!r} or "
                f"{names[other]!r}; pass the training frame as frame",
            )
    return dict(zip(guess, lists, strict=True))


def _align_from_right(scores: np.ndarray) -> list[int]:
    """Like `_align`, but ties go right."""
    return [scores.shape[1] - 1 - column for column in reversed(_align(scores[::-1, ::-1]))]


def _align(scores: np.ndarray) -> list[int]:
    """Pick a column for each row, ascending, with the highest total score, by dynamic programming. Ties go left."""
    totals = scores.copy()  # the best total of the rows so far, if this row takes this column
    for row in range(1, len(totals)):
        totals[row] += np.append(-np.inf, np.maximum.accumulate(totals[row - 1])[:-1])
    require(np.isfinite(totals[-1]).any(), "its pandas_categorical does not match its features")
    picks = [totals.shape[1]]
    for row_totals in totals[::-1]:
        picks.append(int(row_totals[: picks[-1]].argmax()))
    return picks[:0:-1]
