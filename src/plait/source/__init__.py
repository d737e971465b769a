"""Python source for the compiler: verified syntax trees, liveness and split functions. It knows nothing of NumPy."""

from plait.source.definition import definition_of, remember_definition
from plait.source.errors import SourceUnavailable
from plait.source.lifting import is_temporary
from plait.source.liveness import Liveness
from plait.source.names import assigned_names
from plait.source.protocol import BREAK, CONTINUE, PYTHON, RETIRE, RETURN, UNBOUND, Position, Site
from plait.source.splitting import Sites, SplitFunction
from plait.source.trees import lambda_definition

__all__ = [
    "BREAK",
    "CONTINUE",
    "PYTHON",
    "RETIRE",
    "RETURN",
    "UNBOUND",
    "Liveness",
    "Position",
    "Site",
    "Sites",
    "SourceUnavailable",
    "SplitFunction",
    "assigned_names",
    "definition_of",
    "is_temporary",
    "lambda_definition",
    "remember_definition",
]
