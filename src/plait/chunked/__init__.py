"""Runs a function on Dask arrays, and fuses what it does to them into one compiled task for each chunk.

The function runs once, in Python, on `Traced` arrays. `rules` records the operations that work chunk by chunk, and
`planner` turns them into tasks. Dask itself runs every other operation. Importing this package imports Dask.
"""

from plait.chunked.planner import Planner
from plait.chunked.stage import Compiler, Stage
from plait.chunked.traced import call_lazily, is_traceable

__all__ = ["Compiler", "Planner", "Stage", "call_lazily", "is_traceable"]
