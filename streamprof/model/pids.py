"""Processes on different hosts, or in different containers, may have the same pid."""

from collections.abc import Hashable

# Above any pid that Linux gives out.
_FIRST_SPARE = 1 << 23


class DistinctPids:
    """The first to have a pid keeps it. The others get new ones."""

    def __init__(self) -> None:
        self._owners: dict[int, Hashable] = {}
        self._spares: dict[tuple[int, Hashable], int] = {}

    def of(self, pid: int, owner: Hashable) -> int:
        if pid < 0 or self._owners.setdefault(pid, owner) == owner:
            return pid
        return self._spares.setdefault((pid, owner), _FIRST_SPARE + len(self._spares))
