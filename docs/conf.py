"""Sphinx's settings, for the pages that docs/gather.py lays out."""

import re
from pathlib import Path

from docutils import nodes

import ecmem

project = html_title = "ecmem"
release = ecmem.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
nb_execution_mode = "off"  # the tutorial is stored with its output

default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = True
napoleon_use_ivar = True

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_search_scorer = str(Path(__file__).with_name("scorer.js"))
html_show_copyright = html_show_sourcelink = False


def literal_blocks(app, what, name, thing, options, lines):
    """A docstring sets code and formulas apart by indenting them after an empty line."""
    text = "\n".join(lines)
    marked = re.sub(r"(?m)^(\S.*?):?\n\n(?=    \S)", r"\1\n\n::\n\n", text)
    lines[:] = marked.split("\n")


def mark_prose_tables(app, doctree):
    """On a phone, site.css gives a last column of sentences a line of its own."""
    for table in doctree.findall(nodes.table):
        if any(len(row[-1].astext()) > 60 for row in table.findall(nodes.row)):
            table["classes"].append("prose")


def setup(app):
    app.connect("doctree-read", mark_prose_tables)
    app.connect("autodoc-process-docstring", literal_blocks, priority=1)
