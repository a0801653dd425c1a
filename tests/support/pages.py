"""Reads HTML as a browser would, without one."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

AWKWARD_NAMES = [
    "<script>a()</script>",
    "$x_1$",
    "$\\frac$",
    "]]> & -->",
    "\"a\" 'b' 5%",
    "_hidden",
    "a\x00\x1b\n\ud800",
    "年齢と体重",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self.css = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem == "style":
            self.css += data
        elif data.strip():
            self.texts.append(data.strip())

    @property
    def images(self):
        return [attributes for tag, attributes in self.elements if tag == "img"]

    @property
    def drawings(self):
        return [ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2])) for image in self.images]


def svg_texts(drawing):
    return [text.text for text in drawing.findall(".//{*}text")]
