"""The permission to write, as the rest of the operator sees it."""

import math
from collections.abc import Callable
from typing import Protocol


class Leadership(Protocol):
    def remaining(self) -> float:
        """The seconds of write permission that are left. Zero on a standby."""

    def subscribe(self, listener: Callable[[bool], None]) -> None:
        """Have `listener` called with True on every gain and False on every loss."""


class SoleLeader:
    """The leadership of a process that holds no election."""

    def remaining(self) -> float:
        return math.inf

    def subscribe(self, listener: Callable[[bool], None]) -> None:
        """Nothing ever changes, so there is nothing to tell."""
