"""The manual: ``sphinx-build -W docs build/manual``, with treecore and its docs extra installed."""

import treecore

project = "treecore"
release = treecore.__version__
html_theme = "furo"
html_show_copyright = False

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["examples/*.rst"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"

autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
templates_path = ["templates"]

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "within_subsection_order": "FileNameSortKey",
}


def leave_unlinked(app, env, node, text):
    """Methods inherited from scikit-learn link to its manual, which a build should not need."""
    return text if node["reftarget"] in {"accuracy_score", "r2_score"} else None


def setup(app):
    app.connect("missing-reference", leave_unlinked)
