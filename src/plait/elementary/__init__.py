"""Defines every elementwise function in terms of a few primitives, once for all targets.

Operations that NumPy computes exactly are exact here. The others are within 4 ULP; docs/accuracy.md has the figures.
"""

from plait.elementary.definitions import cost, expand, supports

__all__ = ["cost", "expand", "supports"]
