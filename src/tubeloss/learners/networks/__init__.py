"""Tube networks. Importing this package imports torch."""

from tubeloss.extras import needs_extra

with needs_extra("torch"):
    import torch  # noqa: F401
