"""What every framework's allocator has in common."""

import enum

__all__ = ["ReleasePolicy"]


class ReleasePolicy(enum.Enum):
    """What the end of a section does with its GPU."""

    RELEASE = enum.auto()
    NO_RELEASE = enum.auto()
