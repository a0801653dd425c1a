"""Print results as paragraphs and tables, in a terminal or a notebook. Users' text is escaped, never interpreted."""

import abc
import html
from collections.abc import Sequence
from typing import Any, NamedTuple

NO_MATH = "tex2jax_ignore mathjax_ignore"  # notebooks would typeset $x_1$ in an element without these classes
# Spaces and joiners that French, Japanese, Persian and emoji are written with.
SPELLING = "\xa0\u202f\u3000\u200c\u200d"


class Listing(NamedTuple):
    """A table of text and numbers. None is an empty cell."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def render(self, style: str) -> str:
        """Format the table in one of tabulate's styles, such as "simple" or "html"."""
        from tabulate import tabulate  # so that `import gpuboost` stays quick

        rows = [[printable(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]
        texts = {place for row in rows for place, cell in enumerate(row) if isinstance(cell, str)}
        header = [printable(name) for name in self.header]
        return str(tabulate(rows, header, style, ".5g", ",", disable_numparse=sorted(texts)))


class Displayed(abc.ABC):
    """Base of the results that print as paragraphs and tables. A dataclass that derives from it needs `repr=False`."""

    @abc.abstractmethod
    def _parts(self) -> Sequence[str | Listing]: ...

    def __repr__(self) -> str:
        parts = (printable(part) if isinstance(part, str) else part.render("simple") for part in self._parts())
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = (f"<p>{escape(part)}</p>" if isinstance(part, str) else part.render("html") for part in self._parts())
        return f'<div class="{NO_MATH}">{"".join(parts)}</div>'


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and lone surrogates, which no file can hold."""
    return "".join(char if char.isprintable() or char in SPELLING else ascii(char)[1:-1] for char in text)


def escape(text: str) -> str:
    """Make text safe to put into HTML."""
    return html.escape(printable(text))
