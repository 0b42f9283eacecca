"""Sphinx's settings for the manual. Build it with `python3 run.py docs`."""

import sys
from importlib import import_module
from unittest.mock import MagicMock

import tubeloss

# These have no underscore because the plots, the reports or torch call them.
FOR_OTHER_MODULES = ["bounds_name", "clusters_in_words", "errors_in_words", "extra_repr"]
FOR_OTHER_MODULES += ["features_to_show", "most_uneven", "range_of", "weak_spots", "width_name"]
FOR_OTHER_MODULES += ["with_short_slices"]

project = "tubeloss"
release = tubeloss.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 3
smartquotes = False  # Quotes and dashes in settings must stay as they are typed.

html_theme = "furo"
html_static_path = html_css_files = ["wide.css"]
html_title = f"tubeloss {release}"
html_show_copyright = html_copy_source = False

default_role = "py:obj"
toc_object_entries_show_parents = "hide"
# autodoc lists the members, so numpydoc need not.
numpydoc_show_class_members = numpydoc_class_members_toctree = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    # Everything that is inherited, except from these classes of other libraries.
    "inherited-members": "BaseEstimator,RegressorMixin,_MetadataRequester,OSError,BaseException",
    "exclude-members": ",".join(FOR_OTHER_MODULES),
}


def skip_internals(app, what, name, member, skip, options):
    """Leave out bare fields, which their class's docstring describes, and metadata routing."""
    is_field = what != "module" and not (callable(member) or hasattr(member, "__get__"))
    return skip or is_field or name.endswith("_request")


def import_without_torch():
    """torch is large, and crashes beside LightGBM on macOS, so a stand-in takes its place.

    autodoc's own mocks fail on annotations such as `Tensor | None`.
    """
    sys.modules["torch"] = MagicMock(nn=MagicMock(Module=object))
    import_module("tubeloss.torch")
    del sys.modules["torch"]


def setup(app):
    import_without_torch()
    app.connect("autodoc-skip-member", skip_internals)
