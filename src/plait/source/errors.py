"""The one error that this package raises."""


class SourceUnavailable(Exception):
    """A function has no syntax tree that can be trusted, so it must run as it is."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
