"""How long to wait before trying again."""

import random
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """The wait after this many failures in a row: doubling, less up to a quarter of jitter."""
        delay = min(self.first * 2.0 ** min(failures - 1, 32), self.longest)
        return delay * random.uniform(0.75, 1.0)
