"""Pauses between tries."""

import random
from collections.abc import Iterator

_LONGEST = 5.0


def pauses() -> Iterator[float]:
    """Doubling, with jitter, so that many clients do not all return at once."""
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, _LONGEST)
