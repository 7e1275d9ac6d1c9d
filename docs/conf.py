"""The manual's site, which `scripts/manual` builds. Its source is the whole repository, for the model cards' sake."""

import re

project = "shapegym"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "exported/**.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]

html_theme = "furo"
html_title = "shapegym"
html_show_copyright = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]
myst_heading_anchors = 3  # links to headings work as they do on GitHub
smartquotes = False  # or --option would get a dash

default_role = "py:obj"  # `name` in a docstring is code, and a link if the name is documented
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
# Only return types are shown: one ArrayLike argument would be spelled out over three lines.
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
viewcode_follow_imported_members = True


def list_arguments(app, what, name, obj, options, lines):
    """Our docstrings describe arguments as `name: text`, one to a line. Set those as a list."""
    formatted, listing = [], False
    for line in lines:
        if match := re.match(r"([a-z_]+(?:, [a-z_]+)*): (.*)", line):
            formatted += ["", f"- **{match[1]}**: {match[2]}"]
            listing = True
        else:
            listing = listing and bool(line)
            formatted.append(f"  {line.strip()}" if listing else line)
    lines[:] = formatted


def setup(app):
    app.connect("autodoc-process-docstring", list_arguments)
