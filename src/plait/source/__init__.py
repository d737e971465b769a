"""Python source for the compiler: verified syntax trees and liveness. It knows nothing of NumPy."""

from plait.source.definition import definition_of
from plait.source.errors import SourceUnavailable
from plait.source.liveness import Liveness
from plait.source.names import assigned_names
from plait.source.trees import lambda_definition

__all__ = ["Liveness", "SourceUnavailable", "assigned_names", "definition_of", "lambda_definition"]
