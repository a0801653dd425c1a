"""Write pictures and tables as one HTML page.

Each picture is an SVG image of its own, so its ids and styles reach nothing else, and the browser sets its text in
whichever font has the letters. The style sheet applies only inside the page's one element.
"""

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from importlib import resources
from typing import Any

from matplotlib import style

from gpuboost.analysis.display import NO_MATH, Listing, escape
from gpuboost.plot.canvas import GREY, INK, SHEET_WIDTH, Sheet

STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    "font.size": 9.5,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuboost",  # or the ids would be random
}
# Text is measured in DejaVu Sans, which is wider than these, so it always fits.
FONTS = 'text{font-family:system-ui,"Segoe UI",Roboto,Helvetica,Arial,sans-serif!important}'
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
DOTS_PER_INCH = 144  # of the parts that are not vectors
_STYLING = threading.Lock()  # rcParams and warning filters are shared by all threads


def picture(title: str, caption: str, alt: str, draw: Callable[..., Any]) -> str:
    """Call `draw(ax=...)`, and return the result as an HTML figure with an embedded SVG image.

    A picture that is wider than a column gets a row of its own, which may scroll.
    """
    file = io.BytesIO()
    with _STYLING, style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support .* natively")
        sheet = Sheet(layout="constrained")
        draw(ax=sheet.add_subplot())
        sheet.savefig(file, format="svg", dpi=DOTS_PER_INCH, metadata=NO_METADATA)
    svg = file.getvalue().replace(b"</style>", f"{FONTS}</style>".encode(), 1)
    width, height = (round(96 * inches) for inches in sheet.get_size_inches())
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    image = f'<img alt="{escape(alt)}" width="{width}" height="{height}" src="{source}">'
    is_wide = sheet.get_figwidth() > SHEET_WIDTH
    opening, image = ('<figure class="gb-wide">', _scrolling(image)) if is_wide else ("<figure>", image)
    return f"{opening}<figcaption><h3>{escape(title)}</h3>{paragraph(caption)}</figcaption>{image}</figure>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def notice(title: str, text: str, mood: str) -> str:
    """Return a highlighted box, whose `mood` is "warning" or "plain"."""
    return f'<div class="gb-notice gb-{mood}"><strong>{escape(title)}</strong>{paragraph(text)}</div>'


def facts(values: Mapping[str, str]) -> str:
    entries = (f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in values.items())
    return f"<dl>{''.join(entries)}</dl>"


def table(title: str, listing: Listing) -> str:
    """Return a table that is folded until the reader opens it."""
    return f"<details><summary>{escape(title)}</summary>{_scrolling(listing.render('html'))}</details>"


def section(title: str, parts: Iterable[str]) -> str:
    body = "\n".join(parts)
    return f'<section><h2>{escape(title)}</h2><div class="gb-grid">\n{body}\n</div></section>' if body else ""


def _scrolling(content: str) -> str:
    return f'<div class="gb-scroll" tabindex="0">{content}</div>'


def fragment(title: str, parts: Iterable[str]) -> str:
    """Return the report as one element with its style sheet, which is what a notebook shows."""
    css = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    body = "\n".join(parts)
    return f'<div class="gpuboost-report {NO_MATH}"><style>\n{css}</style>\n<h1>{escape(title)}</h1>\n{body}\n</div>'


def document(title: str, body: str) -> str:
    """Wrap a fragment as a whole page, which may run no script and load nothing."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
</head>
<body style="margin: 0; background: #f5f7f9"><main>
{body}
</main></body>
</html>
"""
