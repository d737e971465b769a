"""What can go wrong with a GPU."""


class DeviceError(RuntimeError):
    """The GPU or its driver is missing or has failed, or the arrays of a call are on different devices."""


class Unsupported(Exception):
    """The region holds something that no kernel can do."""
