"""Which lanes the timeline shows, and in what order."""

from collections.abc import Collection, Mapping

from streamprof.timeline.marks import PYTHON, STREAM, Lane
from streamprof.timeline.threads import ThreadKey, Threads


def _thread_of(lane: Lane) -> ThreadKey:
    return ThreadKey(lane.pid, lane.major, lane.minor)


def _background(lanes: Collection[Lane]) -> set[Lane]:
    """Returns the lanes of host samples, except those of main threads and of threads that have calls or ranges."""
    using_cuda = {ThreadKey(lane.pid, lane.major, -1) for lane in lanes if lane.sort not in (STREAM, PYTHON)}
    threads = {lane: _thread_of(lane) for lane in lanes if lane.sort == PYTHON}
    return {lane for lane, thread in threads.items() if not thread.is_main and thread not in using_cuda}


def waiting_lanes(lanes: Collection[Lane], threads: Threads) -> set[Lane]:
    """Returns the lanes of the background threads that have done nothing but wait."""
    return {lane for lane in _background(lanes) if threads.only_waits(_thread_of(lane))}


def in_display_order(lanes: Collection[Lane], ranks: Mapping[int, int]) -> list[Lane]:
    """A process's streams come first, and then each thread's host samples, ranges and calls.

    A launcher, which has no rank, follows the ranks. Background threads, and then workers, follow the last process.
    So none of those pushes a GPU off the screen.
    """
    background = _background(lanes)

    def position(lane: Lane) -> tuple[int, ...]:
        rank = ranks.get(lane.pid, -1)
        process = lane in background, rank < 0, rank, lane.pid
        if lane.sort == PYTHON:
            return *process, True, lane.minor, lane.major, -1
        return *process, lane.sort != STREAM, -1, lane.major, lane.sort, lane.minor

    return sorted(lanes, key=position)
