"""Sphinx's settings. Build the site with `sphinx-build -W docs build/site`."""

import re
from typing import Any

from sphinx.application import Sphinx

import gpuboost

project = "gpuboost"
release = gpuboost.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 4
default_role = "py:obj"  # `name` in a docstring links to that name, if it is public
autosummary_ignore_module_all = False
autodoc_typehints = "none"  # the docstrings give the types
numpydoc_show_class_members = False


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the sidebar from the index's sections and links, so that the index stays plain Markdown."""
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            title, pages = section.partition("\n")[0], "\n".join(re.findall(r"\]\(([\w/-]+)\.md\)", section))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n{pages}\n```\n"


def skip_foreign_member(app: Sphinx, kind: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    """Leave out methods that come from scikit-learn or from Python itself, and the fields of named tuples."""
    if (member.__doc__ or "").startswith("Alias for field number"):  # the section Attributes describes it
        return True
    module = getattr(member, "__module__", None) or ""
    return True if callable(member) and not module.startswith("gpuboost") else None


def keep_absolute_values(app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """In a docstring, |x| is an absolute value. Unescaped, reStructuredText would read it as a substitution."""
    lines[:] = [re.sub(r"(?<!\S)\|(?=\w[\w -]*\|)", r"\|", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", keep_absolute_values)
    app.connect("autodoc-skip-member", skip_foreign_member)
