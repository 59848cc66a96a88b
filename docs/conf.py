"""Sphinx configuration. The source directory is the repository root, so that relative links resolve."""

import qhar

project = "qhar"
release = qhar.__version__
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/*.rst", "circuits/README.md", "features/README.md"]
exclude_patterns = [".*", "site"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "exclude-members": "set_fit_request, set_score_request"}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
napoleon_use_ivar = True
strip_signature_backslash = True  # or the underscore of `classes_` is lost
python_use_unqualified_type_names = True

html_theme = "furo"
html_show_copyright = False
