"""Put users' text on a figure. It is never read as TeX or math, nor so long that it crowds out the picture."""

import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.transforms import ScaledTranslation

from gpuboost.analysis.display import printable

NAME_WIDTH, LEGEND_WIDTH = 24, 52  # in narrow characters
# matplotlib's own font lacks the scripts of East and South Asia. These come with the common systems.
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Noto Sans Devanagari"),
    *("Noto Sans Thai", "Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)


def plain(*texts: str) -> dict[str, Any]:
    """Return the matplotlib properties with which the texts show as they are, whatever the user's rcParams."""
    installed = set() if "".join(texts).isascii() else set(font_manager.get_font_names())
    families = [*rcParams["font.family"], *(name for name in FALLBACK_FONTS if name in installed)]
    return {"usetex": False, "parse_math": False, "fontfamily": families}


def shorten(text: str, width: int = NAME_WIDTH) -> str:
    """Fit text into `width` narrow characters by cutting out its middle, since long names tend to differ at one end."""
    text = printable(text)
    widths = [2 if unicodedata.east_asian_width(char) in "WF" else 1.4 if char.isupper() else 1 for char in text]
    if sum(widths) <= width:
        return text
    head, tail = (sum(total < width / 2 for total in itertools.accumulate(side)) for side in (widths, widths[::-1]))
    return f"{text[:head]}…{text[len(text) - tail :]}"


def shorten_all(names: Sequence[str], width: int = NAME_WIDTH) -> list[str]:
    """Shorten names, and number those that would become equal."""
    short = [shorten(name, width) for name in names]
    return [
        f"{name} [{short[: index + 1].count(name)}]" if short.count(name) > 1 else name
        for index, name in enumerate(short)
    ]


def number(value: float, sign: str = "-") -> str:
    """Format a number with at least four digits, and no exponent below a billion."""
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:{sign}.4g}"


def label(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    if x:
        ax.set_xlabel(x, **plain(x))
    if y:
        ax.set_ylabel(y, **plain(y))
    if title:
        ax.set_title(title, loc="left", fontsize="medium", **plain(title))


def name_ticks(axis: Axis, names: Sequence[str], places: Any = None, **style: Any) -> None:
    axis.set_ticks(range(len(names)) if places is None else places, shorten_all(names), **plain(*names), **style)
    axis.set_tick_params(length=0)


def legend(ax: Axes, marks: Sequence[Artist], names: Sequence[str]) -> None:
    """Add a legend: under the Axes, where it hides nothing, if the figure makes room for it."""
    names = shorten_all(names, LEGEND_WIDTH - 12)
    place: dict[str, Any] = {"loc": "best"}
    if ax.figure.get_constrained_layout():
        below = ax.transAxes + ScaledTranslation(0, -3.5 * rcParams["font.size"] / 72, ax.figure.dpi_scale_trans)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "borderpad": 0}
        place["ncols"] = max(LEGEND_WIDTH // (max(map(len, names)) + 6), 1)
    box = ax.legend(marks, ["?"] * len(marks), fontsize="small", edgecolor="none", **place)
    for text, name in zip(box.get_texts(), names, strict=True):  # `Axes.legend` drops names that begin with "_"
        text.set(text=name, **plain(name))


def say(ax: Axes, message: str) -> Axes:
    """Write a message in place of a picture that would be empty."""
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes, **plain(message))
    ax.set_axis_off()
    return ax
