"""Waits for a condition rather than for a fixed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None], what: str = "", timeout: float = 60, interval: float = 0.1
) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            subject = what or getattr(condition, "__qualname__", "a condition")
            raise TimeoutError(f"waited {timeout:g} s for {subject}; last saw {result!r}")
        time.sleep(interval)
    return result
