"""Results shown as text and as HTML, whatever characters their names hold."""

import dataclasses

import pytest

from gpuboost.analysis.display import Displayed, Listing, printable
from tests.support.pages import AWKWARD_NAMES, Page


@dataclasses.dataclass(repr=False)
class Result(Displayed):
    parts: list

    def _parts(self):
        return self.parts


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_text_stays_text_in_paragraphs_headers_and_cells(name):
    result = Result([name, Listing([name], [[name]])])

    page = Page(result._repr_html_())

    assert {tag for tag, _ in page.elements} == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert page.texts == [printable(name)] * 3
    assert {"tex2jax_ignore", "mathjax_ignore"} <= set(page.elements[0][1]["class"].split())
    assert repr(result).count(printable(name)) == 3


def test_control_characters_are_spelt_out_and_scripts_are_not():
    assert printable("a\x1b[2J\n\u202e\ud800") == "a\\x1b[2J\\n\\u202e\\ud800"
    assert printable("年齢\u3000می\u200cشود") == "年齢\u3000می\u200cشود"


def test_text_that_looks_like_a_number_is_not_formatted_as_one():
    listing = Listing(["name", "count", "share"], [["007", 12345, 0.123456789], ["1e3", 1, None]])

    assert Page(listing.render("html")).texts[3:] == ["007", "12,345", "0.12346", "1e3", "1"]


@pytest.mark.parametrize("style", ["simple", "html"])
def test_a_table_without_rows_prints(style):
    assert "None" not in Listing(["name", "count"], []).render(style)
