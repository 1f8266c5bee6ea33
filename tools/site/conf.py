"""Sphinx's settings for the manual. `make docs` builds it, and any warning fails the build."""

import sys
from importlib.metadata import version as installed_version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

project = "moorlog"
release = installed_version("moorlog")
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "tools.site.attributes",
    "tools.site.folder_links",
    "tools.site.navigation",
    "tools.site.public_names",
    "tools.site.signatures",
]

# Headings get the anchors that a repository's viewer gives them, so a link works in both.
myst_heading_anchors = 6

# Neither is a broken link: a block in an unknown language stays plain, and the builtin `type` is also a field's name.
suppress_warnings = ["misc.highlighting_failure", "ref.python"]

# Docstrings mark code as Markdown does, with single backticks.
default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
add_module_names = False
toc_object_entries_show_parents = "hide"

# Furo uses the reader's own fonts, and search runs in the page, so the site asks no other host for anything.
html_theme = "furo"
html_title = "moorlog"
html_show_copyright = False
html_copy_source = False
# A page that is opened from disk may not fetch others, which summaries need.
html_show_search_summary = False
html_static_path = ["static"]
html_css_files = ["manual.css"]
