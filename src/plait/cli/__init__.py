"""The `plait` command."""

from plait.cli.commands import main

__all__ = ["main"]
