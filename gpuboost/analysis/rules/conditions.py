"""Turn the conditions of boxes into plain data and readable text."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.analysis.rules.boxes import Boxes
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.times import NUMBER, as_time, time_text
from gpuboost.utils.arrays import round_up
from gpuboost.utils.rounding import is_edge, nearest_singles, nominal

NEAR = 1e-3  # a shortened threshold moves at most this fraction of the way to the feature's next one
SECOND = 1e6
COARSE_TIME = 2**23 * SECOND  # beyond it, a float32 step is about a second or more
BRIEF_CATEGORIES = 8
MISSING_MARK = "*"


@dataclass(frozen=True)
class Condition:
    """What a rule asks of one feature.

    Attributes
    ----------
    feature : str
        The feature's name.
    low, high : float or None
        A number passes if ``low <= x < high``, where None is no bound. Bounds on times are in microseconds.
    categories : tuple or None
        The categories that pass, for a categorical feature.
    missing : bool
        Whether missing values and unseen categories pass.
    """

    feature: str
    low: float | None
    high: float | None
    categories: tuple[Any, ...] | None
    missing: bool
    _bounds: tuple[str, ...] = field(default=(), repr=False, compare=False)  # as they are printed
    _others: tuple[Any, ...] = field(default=(), repr=False, compare=False)  # the categories that fail

    def __str__(self) -> str:
        return self.describe()

    def describe(self, is_brief: bool = False) -> str:
        """Return the condition as text. The brief form, for tables, lists few categories and marks missing values."""
        name = self.feature
        max_listed = BRIEF_CATEGORIES if is_brief else None
        if self.high == -math.inf or self.categories == ():
            return f"{name} is missing" if self.missing else f"{name} has no possible value"
        if self.low == -math.inf or (self.categories and not self._others):
            return f"{name} is anything" if self.missing else f"{name} is not missing"
        if self.categories is None:
            between = f" <= {name} < ".join(self._bounds)
            text = between if len(self._bounds) == 2 else f"{name} {'>=' if self.high is None else '<'} {between}"
        elif len(self.categories) <= len(self._others) + 2:
            text = f"{name} in {_list_categories(self.categories, max_listed)}"
        else:
            known = "" if self.missing or is_brief else "is known and "
            text = f"{name} {known}not in {_list_categories(self._others, max_listed)}"
        if self.missing:
            text += MISSING_MARK if is_brief else " or missing"
        return text


def join_conditions(conditions: Sequence[Condition], is_brief: bool = False) -> str:
    texts = [condition.describe(is_brief) for condition in conditions]
    return " and ".join(f"({text})" if len(texts) > 1 and text.endswith(" or missing") else text for text in texts)


def _list_categories(categories: Sequence[Any], max_listed: int | None) -> str:
    shown = [
        repr(category) if isinstance(category, str) else time_text(category) for category in categories[:max_listed]
    ]
    if len(shown) < len(categories):
        shown.append(f"and {len(categories) - len(shown):,} more")
    return "{" + ", ".join(shown) + "}"


class ConditionReader:
    """Turns the boxes that `node_boxes` makes into one `Condition` for each feature, and caches those."""

    def __init__(self, boxes: Boxes, schema: Schema) -> None:
        self.boxes = boxes
        self.names = schema.shown_names
        self.schema = schema
        self.features = boxes.conditions["feature"].tolist()
        self.known: dict[tuple[int, ...], Condition] = {}
        self.shortened = _shorten_thresholds(boxes.conditions).tolist()

    def read(self, members: np.ndarray) -> tuple[Condition, ...]:
        """Return the conditions of the box with these members, in the order of their features."""
        indices = sorted(members[members >= 0].tolist(), key=self.features.__getitem__)
        groups = [tuple(group) for _, group in itertools.groupby(indices, self.features.__getitem__)]
        return tuple(self.known.get(group) or self.known.setdefault(group, self._make(group)) for group in groups)

    def _make(self, indices: tuple[int, ...]) -> Condition:
        """Build one `Condition` from a feature's conditions in `boxes`: its bounds, or its set of categories."""
        sides = self.boxes.conditions[list(indices)].tolist()
        feature, chosen, _, _, missing = sides[0]
        if (categories := self.schema.categories[feature]) is None:
            bounds = {is_right: threshold for _, _, threshold, is_right, _ in sides}
            texts = tuple(self._spell(index, self.schema.kind(feature)) for index in indices)
            return Condition(self.names[feature], bounds.get(True), bounds.get(False), None, missing, texts)
        passes = self.boxes.sets[chosen].members(len(categories))
        inside, outside = (tuple(self.schema.show(feature, categories[which])) for which in (passes, ~passes))
        return Condition(self.names[feature], None, None, inside, missing, (), outside)

    def _spell(self, index: int, kind: str) -> str:
        if kind == NUMBER:
            return repr(self.shortened[index]).removesuffix(".0")
        return threshold_text(float(self.boxes.conditions["threshold"][index]), kind)


def threshold_text(threshold: float, kind: str) -> str:
    """Format a threshold for people to read. The edge of a float32 number's cell has more digits than matter."""
    value = float(nominal(np.array(threshold)))
    if kind == NUMBER:
        return f"{value:.7g}"
    if abs(value) > COARSE_TIME and is_edge(np.array(threshold)):
        value = math.ceil(value / SECOND) * SECOND
    return time_text(as_time(value, kind))


def _shorten_thresholds(conditions: np.ndarray) -> np.ndarray:
    """Round each threshold to the fewest digits that leave every float32, integer and other threshold on its side."""
    cuts, index = np.unique(conditions[["feature", "threshold"]], return_inverse=True)
    exact = nominal(cuts["threshold"])
    single = np.dtype(np.float32)
    on_edge = is_edge(cuts["threshold"])
    with np.errstate(over="ignore"):
        gaps = np.full(len(cuts) + 1, np.inf)
        inner = np.flatnonzero(np.diff(cuts["feature"]) == 0) + 1
        gaps[inner] = exact[inner] - exact[inner - 1]
    leeway = NEAR * np.minimum(gaps[:-1], gaps[1:])
    shortened = exact.copy()
    pending = np.flatnonzero(np.floor(exact) != exact)
    for digits in range(1, 17):
        wanted = exact[pending]
        short = np.array([float(f"{value:.{digits}g}") for value in wanted.tolist()])
        is_nearest = nearest_singles(short) == nearest_singles(wanted)
        fits = np.where(on_edge[pending], is_nearest, round_up(short, single) == round_up(wanted, single))
        fits &= np.abs(short - wanted) <= leeway[pending]
        fits &= (np.ceil(short) == np.ceil(wanted)) & (np.floor(short) == np.floor(wanted))
        shortened[pending[fits]] = short[fits]
        pending = pending[~fits]
    return shortened[index]
